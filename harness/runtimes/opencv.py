"""OpenCV's DNN module on its own backend: on the CPU, or with OpenCL."""

from __future__ import annotations

import ctypes
import itertools
import mmap
import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from archdiff.harness.guest.adapter import Declined, Job, Miss, Needs, Placement, Runtime, Unsupported

LACKS = re.compile(
    r"\(-213:|\(-210:|Can't create layer|[Uu]nsupported|not (yet )?supported|(is|are)n't supported|not implemented"
    r"|(does not|doesn't) support|[Oo]nly .{1,60} supported|supports? only|supported only|only supports?"
    r"|layout is expected|Unknown layer type|Only .{1,60} are allowed|out of OpenCV 32S range"
)
ON_IMAGES = ("ResizeBilinear", "ResizeNearestNeighbor", "LRN")
"""They have no data_format, since they know only NHWC."""
REARRANGING = ("Reshape", "Transpose", "Squeeze", "ExpandDims", "Pack")
"""What is known of their input's layout says nothing about their output's."""
READERS = {"onnx": "ONNX", "graphdef": "Tensorflow", "caffe": "Caffe", "tflite": "TFLite"}
IMAGES_LAST = ("graphdef", "tflite")
WINOGRAD = "Winograd"
MAX_CONVENTIONS = 15
LONG_VECTOR = 10_000
"""Its square in float32 is 400 MB."""
TARGETS = {"opencl": "DNN_TARGET_OPENCL", "opencl-fp16": "DNN_TARGET_OPENCL_FP16"}
# Without these it takes only Intel's GPUs, and goes back to the CPU for any other device.
OPENCL_SETTINGS = {"OPENCV_OPENCL_DEVICE": ":GPU|ACCELERATOR|CPU:", "OPENCV_DNN_OPENCL_ALLOW_ALL_DEVICES": "1"}


@contextmanager
def _honest_refusals() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if LACKS.search(str(error)):
            raise Unsupported(str(error)) from error
        raise


@contextmanager
def _parser_complaints() -> Iterator[None]:
    """Protobuf tells which field of a prototxt it does not know only on standard error."""
    stderr, notes = os.dup(2), os.memfd_create("stderr")
    os.dup2(notes, 2)
    try:
        yield
    except Exception as error:
        if unknown := re.search(
            r'Message type .* has no field named "\w+"', os.pread(notes, 4096, 0).decode("latin-1")
        ):
            raise Unsupported(unknown[0]) from error
        raise
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
        os.close(notes)


class KernelCounter:
    """Counts OpenCL's launches, since a layer that is set to the device may still run its code for the CPU.

    It takes the place of clEnqueueNDRangeKernel in each driver's table of functions, whose order cl_icd.h fixes.
    """

    LAUNCH_ENTRY, KERNEL_NAME = 59, 0x1190
    TAGS_OF_VERSION_2 = (0x4F50454E434C3331, 0x434C3331)
    ONLY_MOVE_DATA = (b"convert", b"set", b"copyToMask")
    Launch = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, *[ctypes.c_void_p] * 6)

    def __init__(self) -> None:
        self.count, self._callbacks, self._opencl = 0, list[Any](), ctypes.CDLL("libOpenCL.so.1")
        platforms, found = (ctypes.POINTER(ctypes.c_void_p) * 16)(), ctypes.c_uint()
        self._opencl.clGetPlatformIDs(len(platforms), platforms, ctypes.byref(found))
        for table in set(map(self._table, platforms[: found.value])):
            self._wrap(table + self.LAUNCH_ENTRY * ctypes.sizeof(ctypes.c_void_p))

    def _table(self, platform: Any) -> int:
        """With version 2 of cl_khr_icd, the driver's table starts with a tag, and the loader's own is the one used."""
        first = ctypes.c_void_p.from_address(platform[0]).value
        return int(platform[1] if first in self.TAGS_OF_VERSION_2 else platform[0])

    def _wrap(self, address: int) -> None:
        entry = ctypes.c_void_p.from_address(address)
        launch = self.Launch(entry.value or 0)

        def counted(queue: int, kernel: int, *rest: Any) -> int:
            name, size = ctypes.create_string_buffer(512), ctypes.c_size_t(512)
            self._opencl.clGetKernelInfo(ctypes.c_void_p(kernel), self.KERNEL_NAME, size, name, None)
            status = launch(queue, kernel, *rest)
            self.count += status == 0 and not name.value.startswith(self.ONLY_MOVE_DATA)
            return int(status)

        self._callbacks.append(self.Launch(counted))
        page = ctypes.c_void_p(address - address % mmap.PAGESIZE)
        if ctypes.CDLL(None).mprotect(page, ctypes.c_size_t(mmap.PAGESIZE), mmap.PROT_READ | mmap.PROT_WRITE):
            raise Declined("archdiff cannot count the kernels of this OpenCL driver")
        entry.value = ctypes.cast(self._callbacks[-1], ctypes.c_void_p).value


class Blob(np.ndarray):
    """cv2.Mat, which Debian leaves out. The bindings would read the last of a plain array's three axes as channels."""

    wrap_channels = False


class OpenCV(Runtime):
    name = "opencv"
    formats = ("onnx", "graphdef", "caffe", "tflite")
    formats_on_request = ("tflite",)
    passes = (WINOGRAD,)
    modules = ("cv2",)
    extra = "opencv"
    fork_safe = True
    has_optimizer = reusable = True
    axes = ("threads", "device")
    listing_device = "opencl"
    by_default = "images"
    cv2: Any
    _kernels: KernelCounter | None = None

    @classmethod
    def needs(cls, arch: str) -> Needs:
        return Needs(debian=("python3-opencv",))

    @classmethod
    def other_conventions(
        cls, format: str, files: Mapping[str, bytes], ranks: Mapping[str, int]
    ) -> Sequence[Mapping[str, Any]]:
        """Where no node states a layout, some of its layers take four axes for NCHW and others take them as written."""
        images = {name.partition(":")[0] for name, rank in ranks.items() if rank == 4}
        parts = _without_layout(next(iter(files.values()))) if format == "graphdef" and images else ()
        parts = [{name} for name in sorted(images)] if format == "tflite" else parts  # no TFLite op states one
        groups = [sorted(part & images) for part in parts if part & images]
        choices = (each for size in range(len(groups), 0, -1) for each in itertools.combinations(groups, size))
        return [{"as_written": list(itertools.chain(*each))} for each in itertools.islice(choices, MAX_CONVENTIONS)]

    @classmethod
    def declared_limit(cls, miss: Miss) -> str:
        """From the manual's entries for Net::setInput, Mat::dims and Mat::empty. Bytes are converted to float32."""
        is_version_4 = miss.version.startswith("4.")
        if miss.symptom == "memory":  # a vector becomes a column, and is then broadcast against a row
            lengths = [data.size for data in miss.inputs if is_version_4 and data.ndim == 1 and data.size > LONG_VECTOR]
            return f"A Mat of OpenCV 4 has at least two axes, and an input has the shape {lengths[:1]}" * bool(lengths)
        for data in miss.inputs:
            if is_version_4 and data.dtype != np.float32:
                return f"OpenCV 4 computes in float32 only, and an input is {data.dtype}"
            if is_version_4 and data.ndim < 2:
                return f"A Mat of OpenCV 4 has at least two axes, and an input has the shape {list(data.shape)}"
        # An empty vector is mostly a parameter that is left out, such as the roi of a Resize.
        if any(data.size == 0 for data in (*miss.inputs, *(each for each in miss.values if each.ndim > 1))):
            return "OpenCV takes a Mat without elements for no array at all, and the model has one"
        return ""

    @classmethod
    def code_for(cls, format: str, optimize: bool, options: Mapping[str, Any]) -> str:
        threads = [f"cv2.setNumThreads({options['threads']})"] if "threads" in options else []
        fusion = [] if optimize else ["net.enableFusion(False)"]
        winograd = ['if hasattr(net, "enableWinograd"):', "    net.enableWinograd(False)"]
        return "\n".join([*threads, *fusion, *([] if _allows_winograd(optimize, options) else winograd)])

    @classmethod
    def usage(cls, job: Job) -> str:
        def as_nchw(name: str, rank: int | None) -> bool:
            as_written = job.options.get("as_written", ())
            return job.format in IMAGES_LAST and rank == 4 and name.partition(":")[0] not in as_written

        reader, paths = READERS[job.format], list(job.files)[: 1 if job.format == "onnx" else None]
        lines = ["import cv2", "", f"net = cv2.dnn.readNetFrom{reader}({', '.join(map(ascii, paths))})"]
        lines += cls.code_for(job.format, job.optimize, job.options).splitlines()
        if any(data.ndim == 3 for data in job.inputs.values()):  # it would take the last axis for channels
            lines += ["Blob = type('Blob', (np.ndarray,), {'wrap_channels': False})", "cv2._registerMatType(Blob)"]
        for name, data in job.inputs.items():
            blob = ".transpose(0, 3, 1, 2).copy()" if as_nchw(name, data.ndim) else ".view(Blob)" * (data.ndim == 3)
            lines.append(f"net.setInput(inputs[{name!a}]{blob}, {name.removesuffix(':0')!a})")
        names = [_last_writer(job.data, n) if job.format == "caffe" else n.removesuffix(":0") for n in job.outputs]
        is_last = job.format in IMAGES_LAST and len(names) == 1  # the importer may drop its name
        lines.append("outputs = [net.forward()]" if is_last else f"outputs = list(net.forward({names!a}))")
        for index, (name, rank) in enumerate(zip(job.outputs, job.output_ranks, strict=False)):
            if as_nchw(name, rank):
                lines.append(f"if outputs[{index}].ndim == 4:  # OpenCV keeps images as NCHW")
                lines.append(f"    outputs[{index}] = outputs[{index}].transpose(0, 2, 3, 1)")
        return "\n".join(lines)

    @classmethod
    def device_named(cls, spelling: str) -> str:
        name = spelling.lower().replace("_", "-").removeprefix("dnn-target-")
        return name if name in TARGETS else ""

    @classmethod
    def device_packages(cls, device: str) -> tuple[str, ...]:
        return ("pocl-opencl-icd", "ocl-icd-libopencl1") if device in TARGETS else ()

    def devices(self) -> Sequence[str]:
        if not self._start_opencl():
            return ()
        # PoCL reports a launch as done even if it could not link the kernel.
        ones = self.cv2.exp(self.cv2.UMat(np.zeros((64, 64), np.float32))).get()
        if not (self._kernels and self._kernels.count and np.allclose(ones, 1)):
            raise Declined("its OpenCL driver runs no kernel. PoCL runs a linker, so an image needs --engine docker")
        return list(TARGETS)

    def _start_opencl(self) -> bool:
        """Not in `start`, since a driver's threads do not survive a fork."""
        _find_pocl()
        if not (self.cv2.ocl.haveOpenCL() and self.cv2.ocl.useOpenCL()):
            return False
        self._kernels = self._kernels or KernelCounter()
        self._kernels.count = 0
        return True

    def placement(self, loaded: Any, job: Job) -> Placement:
        """At most one layer for each kernel that was launched."""
        dnn = self.cv2.dnn
        layers = [loaded.getLayer(name) for name in loaded.getLayerNames()]
        # The ONNX importer adds an Identity for each output.
        targets = [layer.preferableTarget for layer in layers if layer.type not in ("Identity", "Const")]
        there = sum(target != dnn.DNN_TARGET_CPU for target in targets)
        precision = "float16" if dnn.DNN_TARGET_OPENCL_FP16 in targets else "float32"
        return Placement(min(there, self._kernels.count if self._kernels else 0), len(targets), precision)

    def start(self) -> str:
        os.environ.update(OPENCL_SETTINGS | dict(os.environ))
        import cv2

        self.cv2, self._is_version_4 = cv2, cv2.__version__.startswith("4.")
        cv2.setNumThreads(0)
        cv2._registerMatType(Blob)
        return str(cv2.__version__)

    def load(self, job: Job) -> Any:
        dnn = self.cv2.dnn
        self.cv2.setNumThreads(job.threads if job.threads > 1 else 0)
        sources: list[Any] = [np.frombuffer(data, np.uint8) for data in job.files.values()]
        if job.format == "onnx" and len(sources) > 1:  # external data is found by the model's path
            sources = [str(job.path())]
        if job.format == "caffe" and not hasattr(dnn, "readNetFromCaffe"):
            raise Unsupported("OpenCV 5 reads no Caffe")
        if not hasattr(dnn, reader := f"readNetFrom{READERS[job.format]}"):
            raise Unsupported(f"this OpenCV has no {reader}")
        with _honest_refusals(), _parser_complaints() if job.format == "caffe" else nullcontext():
            net = getattr(dnn, reader)(*sources)
        if "device" in job.options:
            self._use_opencl(net, job)
        net.enableFusion(job.optimize)
        if hasattr(net, "enableWinograd") and not _allows_winograd(job.optimize, job.options):
            net.enableWinograd(False)
        return net

    def _use_opencl(self, net: Any, job: Job) -> None:
        name, options = job.device
        if options:
            raise Declined("OpenCV's devices take no options; choose one with the variable OPENCV_OPENCL_DEVICE")
        self._start_opencl()
        net.setPreferableBackend(self.cv2.dnn.DNN_BACKEND_OPENCV)
        net.setPreferableTarget(getattr(self.cv2.dnn, TARGETS[name]))

    def run(self, loaded: Any, job: Job) -> Sequence[np.ndarray]:
        def images_last(name: str) -> bool:
            return job.format in IMAGES_LAST and name.partition(":")[0] not in job.options.get("as_written", ())

        image_ranks = (4, 5) if job.format == "graphdef" and b"NDHWC" in job.data else (4,)
        for name, data in job.inputs.items():
            blob = np.moveaxis(data, -1, 1) if images_last(name) and data.ndim in image_ranks else data
            with _honest_refusals():
                loaded.setInput(np.asarray(blob, order="C").view(Blob), name.removesuffix(":0"))
        names = [name.removesuffix(":0") for name in job.outputs] or loaded.getUnconnectedOutLayersNames()
        if job.format == "tflite":  # a fused activation becomes a layer of its own
            names = [f"{name}/activ" if f"{name}/activ" in loaded.getLayerNames() else name for name in names]
        if job.format in IMAGES_LAST and not {*names} <= {*loaded.getLayerNames()}:
            # The importer folds a last BiasAdd or Identity into the layer before it, and the name goes with it.
            names = loaded.getUnconnectedOutLayersNames()
            if len(job.outputs) != 1 or len(names) != 1:
                raise Declined("OpenCV's importer has dropped an output's name")
        if job.format == "caffe":  # OpenCV knows a result by its layer's name, which need not be the blob's
            names = [_last_writer(job.data, name) for name in names]
        with _honest_refusals():
            outputs = loaded.forward(list(names))
        ranks = job.output_ranks or [None] * len(outputs)
        moved = [image_ranks if images_last(name) else () for name in job.outputs or names]
        outputs = list(map(_normalized, outputs, ranks, moved))
        return list(map(_retyped, outputs, job.output_dtypes)) if job.output_dtypes and self._is_version_4 else outputs


def _allows_winograd(optimize: bool, options: Mapping[str, Any]) -> bool:
    return optimize and WINOGRAD not in options.get("disabled_passes", ())


def _find_pocl() -> None:
    """An image that runs without a container does not lie at the root, where OpenCL looks for drivers."""
    root, in_image, _ = np.__file__.partition("/usr/lib/")
    if in_image and (vendors := Path(f"{root}/etc/OpenCL/vendors")).is_dir():
        os.environ.setdefault("OCL_ICD_VENDORS", str(vendors))
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")  # or it compiles each kernel again for each size
    if "POCL_CACHE_DIR" not in os.environ and not os.access(os.environ.get("HOME", ""), os.W_OK):
        cache = Path(tempfile.gettempdir(), f"archdiff-pocl-{os.getuid()}")
        cache.mkdir(0o700, exist_ok=True)
        is_ours = cache.lstat().st_uid == os.getuid()  # PoCL loads code from it
        os.environ["POCL_CACHE_DIR"] = str(cache) if is_ours else tempfile.mkdtemp()


def _last_writer(prototxt: bytes, blob: str) -> str:
    text = re.sub(r"#.*", "", prototxt.decode(errors="replace"))
    for layer in reversed(re.split(r"\blayer\s*:?\s*\{", text)[1:]):
        tops, name = (
            re.findall(r"\btop\s*:\s*[\"'](.*?)[\"']", layer),
            re.search(r"\bname\s*:\s*[\"'](.*?)[\"']", layer),
        )
        if name and blob in tops:
            return name[1] if len(tops) == 1 else blob
    return blob


def _without_layout(data: bytes) -> list[set[str]]:
    """The parts of a GraphDef that no data_format reaches. Each has one layout throughout. It runs on the host."""
    from google.protobuf.message import DecodeError

    from archdiff.generators.formats.tf_messages import GraphDef

    try:
        nodes = GraphDef.FromString(data).node
    except DecodeError:
        return []
    neighbours = defaultdict(set)
    for node in (node for node in nodes if node.op not in REARRANGING):
        for source in (name.lstrip("^").partition(":")[0] for name in node.input):
            neighbours[source].add(node.name)
            neighbours[node.name].add(source)
    stated = {node.name for node in nodes if "data_format" in node.attr or node.op in ON_IMAGES}
    parts, seen = [], set[str]()
    for name in (node.name for node in nodes if node.name not in seen):
        part, frontier = set[str](), {name}
        while frontier:
            part |= frontier
            frontier = {other for each in frontier for other in neighbours[each]} - part
        seen |= part
        parts.append(part)
    return [part for part in parts if not part & stated]


def _retyped(output: np.ndarray, dtype: str) -> np.ndarray:
    """OpenCV 4 answers in float32 where a model has booleans or indices, and keeps uint8 as int8 less 128."""
    if (dtype, output.dtype) == ("uint8", np.int8):
        return output.view(np.uint8) ^ 128
    if dtype.startswith("float") and dtype != "float32":
        raise Unsupported(f"OpenCV 4 computes in float32 only, and an output is {dtype}")
    with np.errstate(all="ignore"):
        retyped = output.astype(dtype)
    return retyped if np.array_equal(retyped, output) else output


def _normalized(output: np.ndarray | None, rank: int | None, image_ranks: Sequence[int]) -> np.ndarray:
    """OpenCV keeps images as NCHW, and pads ranks 0 and 1 to 2."""
    if output is None:
        raise Unsupported("OpenCV has no empty blobs")
    if output.ndim in image_ranks:
        return np.moveaxis(output, 1, -1)
    if output.ndim in (1, 2) and rank == 0 and output.size == 1:
        return output.reshape(())
    if output.ndim == 2 and rank == 1 and 1 in output.shape:
        return output.ravel()
    return output
