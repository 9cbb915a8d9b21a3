"""Runs what tvm_compiler.py compiled: on TVM's virtual machine natively, and through libtvm_ffi's C ABI in guests.

All arithmetic happens in TVM's kernels. `Machine` only does the virtual machine's housekeeping between them: it
allocates tensors, tracks symbolic sizes and follows branches.
"""

from __future__ import annotations

import ctypes
import importlib.util
import json
import math
import os
import re
import uuid
import weakref
from collections.abc import Callable, Mapping, Sequence
from ctypes import CFUNCTYPE, POINTER, byref, c_int, c_int32, c_int64, c_long, c_size_t, c_uint64, c_void_p
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from archdiff.harness.guest.adapter import Job, Needs, Runtime, Unsupported

ARCHS = ("x86_64", "s390x", "aarch64", "ppc64le", "riscv64")


class TVM(Runtime):
    name = "tvm"
    formats = ("onnx",)
    modules = ("tvm",)
    extra = "tvm"
    has_optimizer = reusable = True
    fork_safe = True

    @classmethod
    def needs(cls, arch: str) -> Needs:
        if arch not in ARCHS:
            return Needs(missing=f"archdiff cross-compiles with TVM only for {', '.join(ARCHS)}")
        return Needs(debian=("libtvm-ffi0",))

    @classmethod
    def prepared_by(cls, format: str, arch: str) -> str | None:
        return "tvm-compiler"

    @classmethod
    def usage(cls, job: Job) -> str:
        pipeline = "relax.get_default_pipeline(target)" if job.optimize else 'relax.get_pipeline("default")'
        return (
            "import tvm\nfrom tvm import relax\nfrom tvm.relax.frontend.onnx import from_onnx\n\n"
            f'target = tvm.target.Target({{"kind": "llvm", "opt-level": {3 if job.optimize else 0}}})\n'
            f"module = from_onnx(onnx.load({next(iter(job.files))!a}))\n"
            f"with target:\n    module = {pipeline}(relax.transform.DecomposeOpsForInference()(module))\n"
            "machine = relax.VirtualMachine(relax.build(module, target, relax_pipeline=None), tvm.cpu())\n"
            'result = machine["main"](*map(tvm.runtime.tensor, inputs.values()))\n'
            f"outputs = {'[each.numpy() for each in result]' if len(job.outputs) > 1 else '[result.numpy()]'}"
        )

    def start(self) -> str:
        if importlib.util.find_spec("tvm"):
            os.environ["TVM_NUM_THREADS"] = "1"
            import tvm
            import tvm_ffi

            self.tvm, self.load_module = tvm, tvm_ffi.load_module
            self.ffi = ctypes.CDLL(None)  # TVM has put libtvm_ffi among the global symbols
            return str(tvm.__version__)
        # Kernels are linked against nothing, and find these libraries' symbols only if they are global.
        ctypes.CDLL("libm.so.6", ctypes.RTLD_GLOBAL)
        ctypes.CDLL("libgcc_s.so.1", ctypes.RTLD_GLOBAL)
        self.ffi = ctypes.CDLL("libtvm_ffi.so.0", ctypes.RTLD_GLOBAL)
        version = (ctypes.c_uint32 * 3)()
        self.ffi.TVMFFIGetVersion(version)
        return "tvm-ffi " + ".".join(map(str, version))

    def load(self, job: Job) -> Any:
        if "plan.json" in job.files:
            return Machine(self.ffi, job.files)
        # The loader knows a library by its path, and would hand back an earlier model that had the same one.
        library = job.path().rename(job.scratch / f"{uuid.uuid4().hex}.so")
        # By default a library stays loaded for ever, and a night of them would use up the process's mappings.
        module = self.load_module(library, keep_module_alive=False)
        return self.tvm.relax.VirtualMachine(module, self.tvm.cpu(), memory_cfg="naive")

    def run(self, loaded: Any, job: Job) -> Sequence[np.ndarray]:
        names = json.loads(job.files["signature.json"])
        inputs = [job.inputs[name] for name in names["inputs"]]
        result = loaded.run(inputs) if isinstance(loaded, Machine) else self._run_natively(loaded, inputs)
        outputs = dict(zip(names["outputs"], result if len(names["outputs"]) > 1 else [result], strict=True))
        return [_array(outputs[name]) for name in job.outputs or outputs]

    def _run_natively(self, machine: Any, inputs: Sequence[np.ndarray]) -> Any:
        try:
            return machine["main"](*(self.tvm.runtime.tensor(np.asarray(data, order="C")) for data in inputs))
        except Exception as error:
            if re.search(r"Unsupported \w+ dtype", str(error)):
                raise Unsupported(str(error)) from error
            raise


def _array(value: Any) -> Any:
    """Relax answers with a shape or a plain number where ONNX has a tensor of sizes. A tuple may be a sequence."""
    if hasattr(value, "numpy"):
        return value.numpy()
    if isinstance(value, Sequence) and any(hasattr(each, "numpy") for each in value):
        return list(map(_array, value))
    return np.array(value, np.int64 if isinstance(value, tuple) or type(value) is int else None)


# From here on, names and numbers are those of dlpack.h, tvm/ffi/c_api.h and tvm/runtime/vm/builtin.h.
_KINDS = {0: "i", 1: "u", 2: "f", 6: "b"}
_INT, _BOOL, _FLOAT, _TENSOR_POINTER = 1, 2, 3, 7
_CPU = 1
_ALIGNMENT = 64
_EQUALS_NUMBER, _STORE, _EQUALS_STORED = 0, 1, 3
_USE_NUMBER = 0
# Fills new memory, so that an output that a kernel never writes is wrong every time.
_UNWRITTEN = 0x5A


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Value(ctypes.Union):
    _fields_ = (("integer", c_int64), ("real", ctypes.c_double), ("tensor", POINTER(_DLTensor)))


class _Any(ctypes.Structure):
    _fields_ = (("type_index", c_int32), ("padding", c_int32), ("value", _Value))


class _Error(ctypes.Structure):
    _fields_ = (
        ("header", c_uint64 * 3),
        ("kind", c_void_p),
        ("kind_size", c_size_t),
        ("message", c_void_p),
        ("message_size", c_size_t),
    )


class _ParallelGroup(ctypes.Structure):
    _fields_ = (("sync_handle", c_void_p), ("tasks", c_int32))


def _allocate(size: int) -> np.ndarray:
    block = np.full(size + _ALIGNMENT, _UNWRITTEN, np.uint8)
    return block[-block.ctypes.data % _ALIGNMENT :]


@dataclass(frozen=True)
class Tensor:
    memory: np.ndarray
    shape: Sequence[int]
    dtype: Sequence[int]
    """DLPack's code and bits, since kernels also pass on types that numpy lacks."""

    @classmethod
    def of(cls, data: np.ndarray, dtype: Sequence[int] | None = None) -> Tensor:
        """An aligned copy in this machine's byte order."""
        codes = {kind: code for code, kind in _KINDS.items()}
        if data.dtype.kind not in codes:
            raise Unsupported(f"DLPack has no {data.dtype}")
        memory = _allocate(data.nbytes)
        memory[: data.nbytes].view(data.dtype.newbyteorder("="))[:] = data.ravel()
        return cls(memory, data.shape, dtype or (codes[data.dtype.kind], data.itemsize * 8))

    def numpy(self) -> np.ndarray:
        """A view of the tensor's memory."""
        code, bits = self.dtype
        if code not in _KINDS or bits < 8:
            raise Unsupported(f"numpy has no dtype for DLPack's code {code} with {bits} bits")
        return np.ndarray(self.shape, f"={_KINDS[code]}{bits // 8}", self.memory)

    def described(self) -> _DLTensor:
        sizes, rank = c_int64 * len(self.shape), len(self.shape)
        strides = sizes(*(math.prod(self.shape[axis + 1 :]) for axis in range(rank)))
        return _DLTensor(self.memory.ctypes.data, _CPU, 0, rank, *self.dtype, 1, sizes(*self.shape), strides, 0)


_workspaces: dict[int, np.ndarray] = {}


def _allocate_workspace(device_type: int, device: int, size: int, code: int, bits: int) -> int | None:
    try:
        memory = _allocate(size)
    except (MemoryError, ValueError):
        return None  # the kernel checks for that, and fails
    _workspaces[memory.ctypes.data] = memory
    return memory.ctypes.data


def _free_workspace(device_type: int, device: int, address: int) -> int:
    return -1 if _workspaces.pop(address, None) is None else 0


# What libtvm_runtime gives to kernels. They return a long, so that every ABI finds its whole register set.
_Task = CFUNCTYPE(c_int, c_int, POINTER(_ParallelGroup), c_void_p)
_SERVICES = {
    "__TVMBackendAllocWorkspace": CFUNCTYPE(c_void_p, c_int, c_int, c_uint64, c_int, c_int)(_allocate_workspace),
    "__TVMBackendFreeWorkspace": CFUNCTYPE(c_long, c_int, c_int, c_void_p)(_free_workspace),
    "__TVMBackendParallelLaunch": CFUNCTYPE(c_long, _Task, c_void_p, c_int)(
        lambda task, data, tasks: task(0, byref(_ParallelGroup(None, 1)), data)
    ),
    "__TVMBackendParallelBarrier": CFUNCTYPE(c_long, c_int, c_void_p)(lambda task, group: 0),
    # A kernel looks up one of libtvm_runtime's own functions, such as its sort. It then fails with no error raised.
    "__TVMFFIEnvModLookupFromImports": CFUNCTYPE(c_long)(lambda: -1),
    "__TVMFFIHandleInitOnce": CFUNCTYPE(c_long)(lambda: -1),
}


def _match(sizes: Sequence[int], heap: Tensor | None, rules: Sequence[int], context: str) -> None:
    """Each size has a rule and an operand: it is stored in the heap of symbolic sizes, or checked."""
    if 2 * len(sizes) != len(rules):
        raise RuntimeError(f"{context} match_cast shape size mismatch")
    stored: Any = heap.numpy() if heap else None
    for size, rule, operand in zip(sizes, rules[::2], rules[1::2], strict=True):
        if rule == _STORE:
            stored[operand] = size
        elif (rule == _EQUALS_NUMBER and size != operand) or (rule == _EQUALS_STORED and size != stored[operand]):
            raise RuntimeError(f"{context} match_cast error, shape mismatch")


def _size(heap: Tensor, rule: int, operand: int) -> int:
    return operand if rule == _USE_NUMBER else int(heap.numpy()[operand])


def _check_tensor(tensor: Any, rank: int, *rest: Any) -> None:
    *dtype, context = rest
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{context} expect a Tensor")
    if rank not in (-1, len(tensor.shape)) or (dtype and dtype[0] and list(tensor.dtype) != dtype[0]):
        raise ValueError(f"{context} expect a Tensor of another rank or dtype")


def _check_length(value: Any, length: int, context: str) -> None:
    if not isinstance(value, tuple) or length not in (-1, len(value)):
        raise ValueError(f"{context} expect a Shape or Tuple with {length} elements")


def _view(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    if math.prod(shape) > math.prod(tensor.shape):
        raise ValueError(f"a view of shape {shape} exceeds its tensor of shape {tensor.shape}")
    return replace(tensor, shape=shape)


_BUILTINS: dict[str, Callable[..., Any]] = {
    "relax.null_value": lambda: None,
    "relax.run.shape_to_tensor": lambda shape: Tensor.of(np.array(shape, np.int64)),
    "relax.vm.alloc_storage": lambda shape, device, dtype, scope: _allocate(math.prod(shape) * _width(dtype)),
    "relax.vm.alloc_tensor": lambda storage, offset, shape, dtype, *_: Tensor(storage[offset:], shape, dtype),
    "vm.builtin.alloc_shape_heap": lambda size: Tensor.of(np.zeros(size, np.int64)),
    "vm.builtin.check_shape_info": _check_length,
    "vm.builtin.check_tensor_info": _check_tensor,
    "vm.builtin.check_tuple_info": _check_length,
    "vm.builtin.copy": lambda value: value,
    "vm.builtin.make_prim_value": _size,
    "vm.builtin.make_shape": lambda heap, rank, *rules: tuple(map(_size, [heap] * rank, rules[::2], rules[1::2])),
    "vm.builtin.match_prim_value": lambda size, heap, *rest: _match([size], heap, rest[:-1], rest[-1]),
    "vm.builtin.match_shape": lambda value, heap, rank, *rest: _match(
        getattr(value, "shape", value), heap, rest[:-1], rest[-1]
    ),
    "vm.builtin.reshape": _view,
    "vm.builtin.shape_of": lambda tensor: tuple(tensor.shape),
    "vm.builtin.tensor_to_shape": lambda tensor: tuple(tensor.numpy().tolist()),
}


def _width(dtype: Sequence[int]) -> int:
    return (dtype[1] + 7) // 8


class Machine:
    """Follows a plan: a tree of lists, each of which starts with its kind."""

    def __init__(self, ffi: ctypes.CDLL, files: Mapping[str, bytes]) -> None:
        self.ffi = ffi
        self.plan = json.loads(files["plan.json"])
        self.constants = files["constants.bin"]
        self.registers: dict[int, Any] = {}
        if "kernels.so" in files:
            self._open(files["kernels.so"])

    def run(self, inputs: Sequence[np.ndarray]) -> Any:
        self.registers = dict(zip(self.plan["parameters"], map(Tensor.of, inputs), strict=True))
        try:
            return self._evaluate(self.plan["body"])
        finally:
            _workspaces.clear()  # a kernel that fails does not free them

    def _open(self, library: bytes) -> None:
        # From memory, since a container's scratch folder may forbid executable files.
        descriptor = os.memfd_create("kernels.so")
        try:
            with os.fdopen(descriptor, "wb", closefd=False) as file:
                file.write(library)
            self.kernels = ctypes.CDLL(f"/proc/self/fd/{descriptor}")
        except OSError as error:
            os.close(descriptor)
            if str(error).endswith("__truncdfhf2"):  # on architectures whose libgcc has none
                raise _lacking("__truncdfhf2") from None
            raise OSError(str(error).replace(f"/proc/self/fd/{descriptor}", "kernels.so")) from None
        weakref.finalize(self, _close, self.kernels._handle, descriptor)
        self.callees = sorted({name.decode() for name in re.findall(rb"tvm\.contrib\.[\w.]+", library)})
        for name, service in _SERVICES.items():
            if hasattr(self.kernels, name):
                c_void_p.in_dll(self.kernels, name).value = ctypes.cast(service, c_void_p).value

    def _evaluate(self, node: Sequence[Any]) -> Any:
        match node:
            case ["value", value]:
                return value
            case ["register", number]:
                return self.registers[number]
            case ["builtin", "relax.vm.kill_object", [["register", number]]]:
                self.registers.pop(number, None)
                return None
            case ["builtin", name, arguments]:
                if name not in _BUILTINS:
                    raise _lacking(name)
                return _BUILTINS[name](*map(self._evaluate, arguments))
            case ["kernel", name, arguments]:
                return self._call(name, [self._evaluate(argument) for argument in arguments])
            case ["constant", start, shape, dtype]:
                data = np.frombuffer(self.constants, f"<u{_width(dtype)}", math.prod(shape), start)
                return Tensor.of(data.reshape(shape), dtype)
            case ["tuple", items]:
                return tuple(map(self._evaluate, items))
            case ["item", whole, index]:
                return self._evaluate(whole)[index]
            case ["if", condition, then, otherwise]:
                return self._evaluate(then if _array(self._evaluate(condition)).flat[0] else otherwise)
            case ["sequence", steps, result]:
                for number, step in steps:
                    self.registers[number] = self._evaluate(step)
                return self._evaluate(result)
        raise ValueError(f"a plan cannot hold {node[0]!r}")

    def _call(self, name: str, arguments: Sequence[Any]) -> int | float | None:
        packed, result = (_Any * len(arguments))(), _Any()
        described = [argument.described() if isinstance(argument, Tensor) else argument for argument in arguments]
        for slot, argument in zip(packed, described, strict=True):
            if isinstance(argument, _DLTensor):
                slot.type_index, slot.value.tensor = _TENSOR_POINTER, ctypes.pointer(argument)
            elif isinstance(argument, float):
                slot.type_index, slot.value.real = _FLOAT, argument
            else:
                slot.type_index, slot.value.integer = _INT, argument
        if self.kernels[f"__tvm_ffi_{name}"](None, packed, len(arguments), byref(result)):
            message = self._raised()
            if self.callees and not message:
                raise _lacking(", ".join(self.callees))
            raise RuntimeError(message or f"the kernel {name} failed")
        numbers = {_INT: result.value.integer, _BOOL: bool(result.value.integer), _FLOAT: result.value.real}
        return numbers.get(result.type_index)

    def _raised(self) -> str:
        handle = POINTER(_Error)()
        self.ffi.TVMFFIErrorMoveFromRaised(byref(handle))
        if not handle:
            return ""
        error = handle.contents
        parts = (ctypes.string_at(error.kind, error.kind_size), ctypes.string_at(error.message, error.message_size))
        self.ffi.TVMFFIObjectDecRef(handle)
        return b": ".join(parts).decode(errors="replace")


def _lacking(functions: str) -> Unsupported:
    return Unsupported(f"the model needs {functions} from TVM's full runtime, and Debian has only libtvm_ffi")


def _close(handle: int, descriptor: int) -> None:
    """The descriptor stays open until now, so that no other model's library can get the same path."""
    ctypes.CDLL(None).dlclose(c_void_p(handle))
    os.close(descriptor)
