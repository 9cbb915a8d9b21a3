"""h5py as a reader of Keras weights, for architectures that have no Keras. It runs no model."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from archdiff.harness.guest.adapter import Job, Needs, Runtime


class H5py(Runtime):
    """Its outputs are the weights that it read, which must equal those that were written."""

    name = "h5py"
    formats = ("keras-weights",)
    modules = ("h5py",)
    extra = "tensorflow"
    fork_safe = True

    @classmethod
    def needs(cls, arch: str) -> Needs:
        return Needs(debian=("python3-h5py",))

    @classmethod
    def usage(cls, job: Job) -> str:
        paths = [f"model_weights/{name.partition('/')[0]}/{name}" for name in job.outputs]
        opened = f"file = h5py.File({next(iter(job.files))!a})"
        return f"import h5py\n\n{opened}\noutputs = [file[path][()] for path in {paths!a}]\nfile.close()"

    def start(self) -> str:
        import h5py

        self.h5py = h5py
        return str(h5py.__version__)

    def load(self, job: Job) -> Any:
        return self.h5py.File(io.BytesIO(job.data), "r")

    def run(self, loaded: Any, job: Job) -> Sequence[np.ndarray]:
        with loaded:
            stored = [loaded["model_weights"][name.partition("/")[0]][name] for name in job.outputs]
            # Asking for this machine's byte order makes HDF5 do the conversion.
            return [each.astype(each.dtype.newbyteorder("="))[()] for each in stored]
