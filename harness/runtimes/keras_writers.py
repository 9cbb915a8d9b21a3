"""Keras files: by Keras's own savers, and by h5py alone, which exists on architectures where Keras does not."""

from __future__ import annotations

import io
import json
import os
from collections.abc import Mapping

import numpy as np

from archdiff.harness.guest.adapter import Converter, Job, Needs

Weights = dict[str, np.ndarray]
"""By "layer/weight", each layer's in its own order."""


def _archived(job: Job) -> Weights:
    with np.load(io.BytesIO(job.files["weights.npz"]), allow_pickle=False) as archive:
        return dict(archive)


def _of_layer(weights: Weights, layer: str) -> Weights:
    return {key: data for key, data in weights.items() if key.startswith(f"{layer}/")}


class KerasWriter(Converter):
    """keras-config to keras-h5 or keras."""

    name = "keras-writer"
    modules = ("tensorflow", "h5py")
    extra = "tensorflow"

    @classmethod
    def needs(cls, arch: str) -> Needs:
        if arch not in ("x86_64", "aarch64"):
            return Needs(missing=f"Keras needs TensorFlow, which has no build for {arch}; h5py writes keras-h5 there")
        return Needs(wheels=(*cls.modules, "numpy<2.6"))  # TensorFlow 2.22 cannot be imported with 2.6

    def start(self) -> str:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
        os.environ.update(KERAS_BACKEND="tensorflow", TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1")
        import keras

        self.keras = keras
        return str(keras.__version__)

    def convert(self, job: Job) -> Mapping[str, bytes]:
        model, weights = self.keras.Model.from_config(json.loads(job.data)["config"]), _archived(job)
        for layer in model.layers:
            layer.set_weights(list(_of_layer(weights, layer.name).values()))
        job.scratch.mkdir(parents=True, exist_ok=True)
        path = job.scratch / ("model.keras" if job.options["to"] == "keras" else "model.h5")
        model.save(path)
        return {path.name: path.read_bytes()}


class H5Writer(Converter):
    """keras-config to keras-h5."""

    name = "h5py-writer"
    modules = ("h5py",)
    extra = "tensorflow"
    fork_safe = True

    @classmethod
    def needs(cls, arch: str) -> Needs:
        return Needs(debian=("python3-h5py",))

    def start(self) -> str:
        import h5py

        self.h5py = h5py
        return f"{h5py.__version__} (HDF5 {h5py.version.hdf5_version})"

    def convert(self, job: Job) -> Mapping[str, bytes]:
        """Weights are stored in this machine's byte order, as they are when Keras saves its variables."""
        config, weights = job.data.decode(), _archived(job)
        layers = [layer["config"]["name"] for layer in json.loads(config)["config"]["layers"]]
        buffer = io.BytesIO()
        with self.h5py.File(buffer, "w") as file:
            file.attrs["model_config"] = config
            saved = file.create_group("model_weights")
            for holder in (file, saved):
                holder.attrs["backend"] = "tensorflow"
                holder.attrs["keras_version"] = "2.15.0"  # the last to write a config of this form
            saved.attrs["layer_names"] = [name.encode() for name in layers]
            for layer in layers:
                group = saved.create_group(layer)
                own = _of_layer(weights, layer)
                group.attrs["weight_names"] = [key.encode() for key in own]
                for key, data in own.items():
                    group.create_dataset(key, data=data.astype(data.dtype.newbyteorder("=")), track_times=False)
        return {"model.h5": buffer.getvalue()}
