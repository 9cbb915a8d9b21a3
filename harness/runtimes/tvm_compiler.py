"""TVM's compiler: ONNX in, a shared library for the reader's architecture out.

For `native` the library holds TVM's whole executable, which TVM's own virtual machine runs. Debian has no such
machine, only libtvm_ffi. So a guest gets the kernels alone, with the machine's program as a plan (see tvm.py).
"""

from __future__ import annotations

import json
import os
import platform
import re
import shutil
import subprocess
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from archdiff.harness.guest.adapter import Converter, Job, Unsupported

# Each architecture's baseline, so that one library runs on every CPU model. The triple also names the linker.
TARGETS: dict[str, dict[str, Any]] = {
    "x86_64": {"mtriple": "x86_64-linux-gnu"},
    "s390x": {"mtriple": "s390x-linux-gnu", "mcpu": "z196", "vector-width": 128},
    "aarch64": {"mtriple": "aarch64-linux-gnu"},
    "ppc64le": {"mtriple": "powerpc64le-linux-gnu"},
    "riscv64": {
        "mtriple": "riscv64-linux-gnu",
        "mcpu": "generic-rv64",
        "mabi": "lp64d",
        "mattr": ["+64bit", "+m", "+a", "+f", "+d", "+c"],
    },
}

# The importer has no one exception for what it lacks: it also says so in ValueErrors and assertions.
_LACKS = re.compile(
    r"\bnot (yet |currently )?(supported|implemented)|\bunsupported\b|\bonly\b.*\bsupport(s|ed)?\b|\bsupported only\b"
    r"|cannot handle ShapeExpr|requires the input \w+ to have \w+ dtype"
    r"|unknown dtype `object`|datatype should be one of|mask index should be in shape of|only statically known"
    r"|only applies to",
    re.IGNORECASE,
)


class _FoldingKernels:
    """Constant folding compiles a kernel for each node that it folds, and most have been met in earlier models."""

    KEPT = 512

    def __init__(self, tvm: Any) -> None:
        import tvm_ffi

        self._ffi, self._build = tvm_ffi, tvm.tirx.build
        self._kernels: dict[tuple[int, str], tuple[Any, Any]] = {}
        """The least recently used comes first."""
        tvm.register_global_func("tirx.build", self.build, override=True)

    def build(self, function: Any, target: Any) -> Any:
        key = self._ffi.structural_hash(function), str(target)
        earlier, kernel = self._kernels.pop(key, (None, None))
        if kernel is None or not self._ffi.structural_equal(earlier, function):
            kernel = self._build(function, target)
        self._kernels[key] = function, kernel
        if len(self._kernels) > self.KEPT:
            del self._kernels[next(iter(self._kernels))]
        return kernel


class TVMCompiler(Converter):
    name = "tvm-compiler"
    modules = ("tvm", "onnx")
    extra = "tvm"
    fork_safe = True
    slow = True

    @classmethod
    def host_packages(cls, arch: str) -> tuple[str, ...]:
        """The Debian package of the linker. `native` takes the host's own, if there is one."""
        if arch == "native" and _host_linker():
            return ()
        return (f"binutils-{_triple(arch).replace('_', '-')}",)

    def start(self) -> str:
        os.environ["TVM_NUM_THREADS"] = "1"
        warnings.simplefilter("ignore")
        import onnx
        import tvm
        from tvm.relax.frontend.onnx import from_onnx

        self.onnx, self.tvm, self.from_onnx = onnx, tvm, from_onnx
        self.folding_kernels = _FoldingKernels(tvm)
        return str(tvm.__version__)

    def convert(self, job: Job) -> Mapping[str, bytes]:
        arch = job.options["arch"]
        machine = {} if arch == "native" else TARGETS[arch]
        target = self.tvm.target.Target({"kind": "llvm", "opt-level": 3 if job.optimize else 0, **machine})
        model = self.onnx.load(job.path()) if len(job.files) > 1 else self.onnx.load_from_string(job.data)
        try:
            module = self._lower(self.from_onnx(model), target, job.optimize)
        except Exception as error:
            if "type: SPARSE_TENSOR" in str(error):
                raise Unsupported("TVM cannot parse a sparse tensor") from error
            if isinstance(error, NotImplementedError) or _LACKS.search(str(error)):
                raise Unsupported(str(error) or type(error).__name__) from error
            raise
        job.scratch.mkdir(parents=True, exist_ok=True)
        kernels = {name: body for name, body in module.functions.items() if isinstance(body, self.tvm.tirx.PrimFunc)}
        if arch == "native" and kernels:  # TVM exports an executable with no kernel only through a C compiler
            files = {"executable.so": self._executable(module, target, job)}
        else:
            files = self._plan_and_kernels(module, kernels, target, job)
        return {**files, "signature.json": _signature(model.graph)}

    def _plan_and_kernels(self, module: Any, kernels: Mapping[Any, Any], target: Any, job: Job) -> dict[str, bytes]:
        plan = _Plan(self.tvm, module["main"])
        files = {"plan.json": json.dumps(plan.document).encode(), "constants.bin": bytes(plan.constants)}
        if kernels:
            compiled = self.tvm.tirx.build(self.tvm.IRModule(kernels, attrs=module.attrs), target=target)
            compiled.write_to_file(str(job.scratch / "kernels.o"))
            files["kernels.so"] = _link([job.scratch / "kernels.o"], job.scratch / "kernels.so", job)
        return files

    def _lower(self, module: Any, target: Any, optimize: bool) -> Any:
        """Optimized is TVM's CPU pipeline, which folds constants and fuses. Plain is that of `tvm.compile`."""
        relax = self.tvm.relax
        pipeline = relax.get_default_pipeline(target) if optimize else relax.get_pipeline("default")
        with target:
            return pipeline(relax.transform.DecomposeOpsForInference()(module))

    def _executable(self, module: Any, target: Any, job: Job) -> bytes:
        library = job.scratch / "executable.so"
        try:
            executable = self.tvm.relax.build(module, target, relax_pipeline=None)
        except Exception as error:
            if call := re.search(r"CodeGenVM cannot emit.*Offending call:\s*R\.([\w.]+)", str(error), re.S):
                raise _unlowered(f"relax.{call[1]}") from error
            raise
        executable.export_library(
            str(library), fcompile=lambda _, objects, **options: _link(objects, library, job), workspace_dir=job.scratch
        )
        return library.read_bytes()


class _Plan:
    """A lowered Relax function as JSON. Its constants go to one buffer, little-endian on every host."""

    def __init__(self, tvm: Any, function: Any) -> None:
        self.ir, self.relax, self.dtype = tvm.ir, tvm.relax, tvm.DataType
        self.constants = bytearray()
        self.registers: dict[Any, int] = {}
        self.document = {
            "plan": 1,
            "parameters": [self._register(parameter) for parameter in function.params],
            "body": self._expression(function.body),
        }

    def _register(self, variable: Any) -> int:
        return self.registers.setdefault(variable, len(self.registers))

    def _expression(self, node: Any) -> list[Any]:
        ir, relax, each = self.ir, self.relax, self._expressions
        if isinstance(node, ir.Var):
            return ["register", self._register(node)]
        if isinstance(node, relax.SeqExpr):
            bindings = [binding for block in node.blocks for binding in block.bindings]
            steps = [[self._register(binding.var), self._expression(binding.value)] for binding in bindings]
            return ["sequence", steps, self._expression(node.body)]
        if isinstance(node, ir.Call):
            return self._call(node)
        if isinstance(node, ir.GenericConst):
            return self._constant(node.value)
        if isinstance(node, relax.Tuple):
            return ["tuple", each(node.fields)]
        if isinstance(node, relax.ShapeExpr):
            return ["tuple", each(node.values)]
        if isinstance(node, relax.TupleGetItem):
            return ["item", self._expression(node.tuple_value), node.index]
        if isinstance(node, relax.If):
            return ["if", *each([node.cond, node.true_branch, node.false_branch])]
        if isinstance(getattr(node, "value", None), int | float | str):
            return ["value", node.value]
        raise Unsupported(f"only TVM's virtual machine, which Debian lacks, can run a {type(node).__name__}")

    def _expressions(self, nodes: Sequence[Any]) -> list[Any]:
        return [self._expression(node) for node in nodes]

    def _call(self, call: Any) -> list[Any]:
        callee, arguments = call.op, list(call.args)
        if isinstance(callee, self.ir.GlobalVar):
            return ["kernel", callee.name_hint, self._expressions(arguments)]
        if isinstance(callee, self.relax.ExternFunc):
            return ["builtin", callee.global_symbol, self._expressions(arguments)]
        if callee.name == "relax.call_builtin_with_ctx":
            return ["builtin", arguments[0].global_symbol, self._expressions(arguments[1].fields)]
        if not callee.name.startswith("relax.vm.") and callee.name != "relax.null_value":
            raise _unlowered(callee.name)
        return ["builtin", callee.name, self._expressions(arguments)]

    def _constant(self, value: Any) -> list[Any]:
        if not hasattr(value, "numpy"):
            return ["value", self._dtype(value)]
        data = np.ascontiguousarray(value.numpy())
        start = len(self.constants)
        self.constants += data.view(f"u{data.itemsize}").astype(f"<u{data.itemsize}").tobytes()
        return ["constant", start, list(value.shape), self._dtype(value.dtype)]

    def _dtype(self, name: Any) -> list[int]:
        """As in DLPack: the kind of number, and its bits."""
        dtype = self.dtype(name)
        return [int(dtype.type_code), dtype.bits]


def _unlowered(op: str) -> Exception:
    """A plan and TVM's own code generator give up at the same point. One wording makes that one finding."""
    return RuntimeError(f"TVM's pipeline left the op {op} unlowered")


def _signature(graph: Any) -> bytes:
    """The compiled function takes and gives tensors by position. An input with a default is compiled in."""
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [value.name for value in graph.input if value.name not in constants]
    return json.dumps({"inputs": inputs, "outputs": [value.name for value in graph.output]}).encode()


def _triple(arch: str) -> str:
    return TARGETS[platform.machine() if arch == "native" else arch]["mtriple"]


def _host_linker() -> str | None:
    """Looks in the system's folders only, so that archdiff and its worker agree whatever their PATHs are."""
    return shutil.which("ld", path=os.defpath)


def _link(objects: Sequence[Path | str], library: Path, job: Job) -> bytes:
    """Leaves libm's, libgcc's and libtvm_ffi's symbols to the reader's loader, so it needs no foreign library."""
    arch, tools = job.options["arch"], job.options.get("host_tools")
    if tools:
        linker = [*tools["launcher"], str(Path(tools["root"], "usr/bin", f"{_triple(arch)}-ld.bfd"))]
    else:
        linker = [_host_linker() or "ld"]
    command = [*linker, "-shared", "-z", "noexecstack", "-o", str(library), *map(str, objects)]
    linked = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if linked.returncode:
        raise RuntimeError(f"TVM's object file does not link: {linked.stderr.strip()}")
    return library.read_bytes()
