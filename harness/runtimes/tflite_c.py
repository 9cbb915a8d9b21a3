"""TensorFlow Lite through the user's own libtensorflowlite_c.so."""

from __future__ import annotations

import os

from archdiff.harness.guest.adapter import Job
from archdiff.harness.runtimes.tflite import TFLite, _Library

USAGE = """\
import glob

c, pointer = ctypes.CDLL(max(glob.glob(f"{{sys.base_prefix}}/lib/*/libtensorflow-lite.so.*"))), ctypes.c_void_p
for name in ("ModelCreateFromFile", "InterpreterCreate", "InterpreterGetInputTensor", "InterpreterGetOutputTensor"):
    getattr(c, f"TfLite{{name}}").restype = pointer
c.TfLiteTensorData.restype = pointer
interpreter = pointer(c.TfLiteInterpreterCreate(pointer(c.TfLiteModelCreateFromFile({path!a}.encode())), None))
assert interpreter and c.TfLiteInterpreterAllocateTensors(interpreter) == 0
for index, data in enumerate(inputs.values()):
    tensor = pointer(c.TfLiteInterpreterGetInputTensor(interpreter, index))
{texts}\
    assert c.TfLiteTensorCopyFromBuffer(tensor, data.tobytes(), ctypes.c_size_t(data.nbytes)) == 0
assert c.TfLiteInterpreterInvoke(interpreter) == 0
outputs = []
for index, dtype in enumerate({dtypes!a}):
    tensor = pointer(c.TfLiteInterpreterGetOutputTensor(interpreter, index))
    shape = [c.TfLiteTensorDim(tensor, axis) for axis in range(c.TfLiteTensorNumDims(tensor))]
    stored = ctypes.string_at(c.TfLiteTensorData(tensor), c.TfLiteTensorByteSize(tensor))
{read}"""
FEED_TEXTS = """\
    if data.dtype == object:  # a count, each string's offset and the end, then the bytes
        texts = [text.encode() for text in data.flat]
        table = np.int32([len(texts), *np.cumsum([4 * (len(texts) + 2), *map(len, texts)])])
        data = np.frombuffer(table.tobytes() + b"".join(texts), np.uint8)
        c.TfLiteTensorRealloc(ctypes.c_size_t(data.nbytes), tensor)
"""
READ_NUMBERS = "    outputs.append(np.frombuffer(stored, dtype).reshape(shape))"
READ_TEXTS = """\
    ends = np.frombuffer(stored, np.int32, int(np.prod(shape)) + 1, 4)
    outputs.append(np.array([stored[a:b].decode() for a, b in zip(ends, ends[1:])], object).reshape(shape))"""


class TFLiteC(TFLite):
    @classmethod
    def usage(cls, job: Job) -> str:
        """Also for Debian's build, which has no Python binding."""
        return USAGE.format(
            path=next(iter(job.files)),
            texts=FEED_TEXTS * any(data.dtype.hasobject for data in job.inputs.values()),
            dtypes=list(job.output_dtypes),
            read=READ_TEXTS if "object" in job.output_dtypes else READ_NUMBERS,
        )

    def start(self) -> str:
        self._library = _Library(os.environ["ARCHDIFF_LIBRARY"])
        return str(self._library.c.TfLiteVersion().decode())
