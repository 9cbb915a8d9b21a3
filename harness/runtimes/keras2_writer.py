"""HDF5 files as Keras 2 saved them, by h5py alone. Only Keras itself fills in what a config leaves out."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from archdiff.harness.guest.adapter import Declined, Job
from archdiff.harness.runtimes.keras_writers import H5Writer, _archived, _of_layer

KERAS_VERSION = "2.15.0"
INITIALIZERS = {"GlorotUniform": {"seed": None}, "Orthogonal": {"gain": 1.0, "seed": None}}
CELLS = {"LSTM": "lstm_cell", "GRU": "gru_cell", "SimpleRNN": "simple_rnn_cell"}


def _initializer(name: str) -> dict[str, Any]:
    config = INITIALIZERS.get(name, {})
    return {"module": "keras.initializers", "class_name": name, "config": config, "registered_name": None}


def _weight(name: str, initializer: str) -> dict[str, Any]:
    return {f"{name}_initializer": _initializer(initializer), f"{name}_regularizer": None, f"{name}_constraint": None}


def _defaults(kind: str, rank: int) -> dict[str, Any]:
    """What Keras 2 writes for a layer of this kind with this many spatial axes, beyond what our config states."""
    channels = {"data_format": "channels_last"}
    bias = {"activation": "linear", "use_bias": True, **_weight("bias", "Zeros"), "activity_regularizer": None}
    dense = bias | _weight("kernel", "GlorotUniform")
    window = {"strides": [1] * rank, "padding": "valid", **channels, "dilation_rate": [1] * rank, "groups": 1}
    recurrent = dense | _weight("recurrent", "Orthogonal") | {"activation": "tanh"}
    recurrent |= dict.fromkeys(("return_state", "stateful", "unroll", "time_major"), False)
    recurrent |= {"dropout": 0.0, "recurrent_dropout": 0.0}
    gated = recurrent | {"recurrent_activation": "sigmoid", "implementation": 2}
    normalization = {"momentum": 0.99, "center": True, "scale": True, **_weight("beta", "Zeros")}
    normalization |= _weight("gamma", "Ones") | {"moving_mean_initializer": _initializer("Zeros")}
    table: dict[str, dict[str, Any]] = {
        "Dense": dense,
        "Conv": window | dense,
        "ConvTranspose": window | dense | {"output_padding": None},
        "DepthwiseConv": window | bias | _weight("depthwise", "GlorotUniform") | {"depth_multiplier": 1},
        "BatchNormalization": normalization | {"moving_variance_initializer": _initializer("Ones")},
        "ReLU": {"max_value": None, "negative_slope": 0.0, "threshold": 0.0},
        "PReLU": _weight("alpha", "Zeros"),
        "Resizing": {"crop_to_aspect_ratio": False},
        "SimpleRNN": recurrent,
        "GRU": gated,
        "LSTM": gated | {"unit_forget_bias": True},
        **dict.fromkeys(("MaxPooling", "AveragePooling", "GlobalMaxPooling", "GlobalAveragePooling"), channels),
        **dict.fromkeys(("Flatten", "UpSampling"), channels),
        **dict.fromkeys(("ZeroPadding", "Cropping"), channels if rank > 1 else {}),
    }
    return {"sparse": False, "ragged": False} if kind == "InputLayer" else {"trainable": True, **table.get(kind, {})}


def _completed(layer: Mapping[str, Any], input_rank: int) -> dict[str, Any]:
    axes = re.search(r"(\d)D", layer["class_name"])
    kind, rank = re.sub(r"\dD", "", layer["class_name"]), int(axes[1]) if axes else 0
    config = _defaults(kind, rank) | layer["config"]
    if config.get("activation") == "hard_silu":
        raise Declined("Keras 2 has no activation hard_silu")
    if isinstance(config.get("kernel_size"), int):
        config["kernel_size"] = [config["kernel_size"]] * rank
    if kind == "BatchNormalization":  # once built, it counts its axis from the front
        config["axis"] = [config["axis"] % input_rank]
    return {**layer, "config": config}


def _completed_model(model: Mapping[str, Any]) -> dict[str, Any]:
    ranks: dict[str, int] = {}
    layers = []
    for layer in model["config"]["layers"]:
        config, sources = layer["config"], [source[0] for call in layer["inbound_nodes"] for source in call]
        rank = ranks[sources[0]] if sources else len(config["batch_input_shape"])
        layers.append(_completed(layer, rank))
        is_flat = layer["class_name"] == "Flatten" or config.get("return_sequences") is False
        ranks[layer["name"]] = 2 if is_flat else len(config["target_shape"]) + 1 if "target_shape" in config else rank
    return {**model, "config": {"trainable": True, **model["config"], "layers": layers}}


def _stored_name(key: str, kind: str) -> str:
    layer, _, weight = key.partition("/")
    weight = "depthwise_kernel" if kind.startswith("Depthwise") and weight == "kernel" else weight
    return "/".join(filter(None, [layer, CELLS.get(kind), f"{weight}:0"]))


class Keras2Writer(H5Writer):
    """keras-config to keras-h5, whose names have variable length as with h5py 3, or keras-h5-fixed, as with h5py 2."""

    name = "keras2-writer"
    image = H5Writer.name

    def convert(self, job: Job) -> Mapping[str, bytes]:
        def listed(names: list[str]) -> Any:
            encoded = [name.encode() for name in names]
            return np.asarray(encoded) if job.options["to"] == "keras-h5-fixed" else encoded

        model, weights, buffer = _completed_model(json.loads(job.data)), _archived(job), io.BytesIO()
        kinds = {layer["name"]: layer["class_name"] for layer in model["config"]["layers"]}
        with self.h5py.File(buffer, "w") as file:
            file.attrs["model_config"] = json.dumps(model)
            saved = file.create_group("model_weights")
            for holder in (file, saved):
                holder.attrs.update(backend="tensorflow", keras_version=KERAS_VERSION)
            saved.attrs["layer_names"] = listed(list(kinds))
            for layer, kind in (*kinds.items(), ("top_level_model_weights", "")):
                group = saved.create_group(layer)
                own = {_stored_name(key, kind): data for key, data in _of_layer(weights, layer).items()}
                group.attrs["weight_names"] = listed(list(own))
                for name, data in own.items():
                    group.create_dataset(name, data=data.astype(data.dtype.newbyteorder("=")), track_times=False)
        return {"model.h5": buffer.getvalue()}
