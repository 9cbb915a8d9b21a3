"""Keras files: HDF5, and the .keras archive. A part is cut from the config, and takes its layers' weights along."""

from __future__ import annotations

import contextlib
import copy
import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from archdiff.generators.artifact import Artifact
from archdiff.generators.wiring import Wires, Wiring
from archdiff.harness.guest.values import Value
from archdiff.harness.models import limits
from archdiff.harness.models.kind import Files, Kind, ModelFiles, Rewrite
from archdiff.harness.models.net import Net, Part
from archdiff.harness.models.reading import damaged, unpacked_size

CONFIG, WEIGHTS = "config.json", "model.weights.h5"


class KerasKind(Kind):
    defined_by, travels_as = "tensorflow", "tflite"

    def opened(self, files: Files, path: Path) -> ModelFiles:
        if self.mark == b"PK" and not zipfile.is_zipfile(io.BytesIO(*files.values())):
            raise damaged(path, ".keras file", "the end of the archive is missing")
        if self.mark == b"PK":
            _refuse_vast(files, path)
        net = self.net(Artifact(self.format, files, {}, (), ()))
        return ModelFiles(self.format, files, ops=tuple(net.ops) if net else ())

    def net(self, artifact: Artifact) -> Net | None:
        """None without h5py, and for a model that calls a layer twice or takes several results from one."""
        with contextlib.suppress(ImportError, OSError, LookupError, TypeError, ValueError):
            return KerasNet(artifact)
        return None

    def rewrites(self, artifact: Artifact, values: Callable[[], Mapping[str, Value]], loads: bool) -> Iterator[Rewrite]:
        """h5py 3 stores the names of weights as strings of variable length, which overrun a buffer in DL4J."""
        with contextlib.suppress(ImportError, OSError, KeyError):
            if self.format == "keras-h5" and (data := _with_fixed_length_names(artifact.main_file)):
                yield Rewrite("its weight_names stored as strings of fixed length", artifact.with_main_file(data))


def _with_fixed_length_names(data: bytes) -> bytes | None:
    """None if they are stored so already."""
    import h5py

    buffer = io.BytesIO(data)
    with h5py.File(buffer, "r+") as file:
        attributes = [group.attrs for group in file["model_weights"].values()]
        variable = [each for each in attributes if np.asarray(each.get("weight_names", ())).dtype.hasobject]
        for each in variable:
            each["weight_names"] = np.array([name.encode() for name in each["weight_names"]], bytes)
    return buffer.getvalue() if variable else None


def _refuse_vast(files: Files, path: Path) -> None:
    try:
        archive = zipfile.ZipFile(io.BytesIO(*files.values()))
    except zipfile.BadZipFile as error:
        raise damaged(path, ".keras file", error) from error
    limits.within(unpacked_size(archive), limits.MODEL_BYTES, f"Unpacked, {path}")
    for member in (each for each in archive.infolist() if each.filename.endswith(".json")):
        limits.within(member.file_size, limits.CONFIG_BYTES, f"{member.filename} in {path}")


class KerasNet(Net):
    """A tensor has the name of the layer that makes it."""

    def __init__(self, artifact: Artifact) -> None:
        import h5py

        self._h5py, self._data, self._is_archive = h5py, artifact.main_file, artifact.main_file.startswith(b"PK")
        if self._is_archive:
            self._whole = json.loads(zipfile.ZipFile(io.BytesIO(self._data)).read(CONFIG))
        else:
            with h5py.File(io.BytesIO(self._data), "r") as file:
                self._whole = json.loads(file.attrs["model_config"])
        self._all = self._whole["config"]["layers"]
        self._layers = [layer for layer in self._all if layer["class_name"] != "InputLayer"]
        self._input = self._all[[layer["class_name"] for layer in self._all].index("InputLayer")]
        self.ops = [layer["class_name"] for layer in self._layers]
        self._is_chain = "inbound_nodes" not in self._layers[0]
        names = [self._input["config"]["name"], *map(_name, self._layers)]
        wires = [
            Wires([names[index]] if self._is_chain else _sources(layer), [names[index + 1]], folds=False)
            for index, layer in enumerate(self._layers)
        ]
        self.wiring = Wiring(wires, (), artifact.outputs)

    def write(self, part: Part) -> Mapping[str, bytes] | None:
        if self._is_chain and (len(part.inputs) != 1 or len(part.outputs) != 1):
            return None
        whole = copy.deepcopy({key: value for key, value in self._whole.items() if key != "compile_config"})
        layers = [self._fed(name, data) for name, data in part.inputs.items()]
        layers += [self._layers[index] for index in part.kept]
        whole["config"]["layers"] = layers
        if self._is_chain:
            shape = [None, *next(iter(part.inputs.values())).shape[1:]]
            whole["config"].pop("build_input_shape", None)
            whole["build_config"] = {"input_shape": shape}
        else:
            for side, names in (("input_layers", part.inputs), ("output_layers", part.outputs)):
                whole["config"][side] = [[name, 0, 0] for name in names]
        text = json.dumps(whole)
        return (
            {"model.keras": self._archive(text, layers)} if self._is_archive else {"model.h5": self._h5(text, layers)}
        )

    def _fed(self, name: str, data: Any) -> dict[str, Any]:
        layer: Any = copy.deepcopy(self._input)
        shape_key = "batch_shape" if "batch_shape" in layer["config"] else "batch_input_shape"
        layer["config"] |= {"name": name, "dtype": data.dtype.name, shape_key: [None, *data.shape[1:]]}
        return layer | ({} if self._is_chain else {"name": name})

    def _h5(self, config: str, layers: Sequence[Any]) -> bytes:
        buffer, names = io.BytesIO(), [_name(layer) for layer in layers if layer["class_name"] != "InputLayer"]
        with self._h5py.File(io.BytesIO(self._data), "r") as old, self._h5py.File(buffer, "w") as new:
            new.attrs.update({key: value for key, value in old.attrs.items() if key != "training_config"})
            new.attrs["model_config"] = config
            weights = new.create_group("model_weights")
            weights.attrs.update({**old["model_weights"].attrs, "layer_names": [name.encode() for name in names]})
            for name in names:
                old.copy(old["model_weights"][name], weights, name)
        return buffer.getvalue()

    def _archive(self, config: str, layers: Sequence[Any]) -> bytes:
        source, weights, buffer = zipfile.ZipFile(io.BytesIO(self._data)), io.BytesIO(), io.BytesIO()
        places = dict(zip(map(_name, self._all), _group_names(self._all), strict=True))
        with self._h5py.File(io.BytesIO(source.read(WEIGHTS)), "r") as old, self._h5py.File(weights, "w") as new:
            new.create_group("vars")
            for layer, group in zip(layers, _group_names(layers), strict=True):
                if layer["class_name"] != "InputLayer" and places[_name(layer)] in old:
                    old.copy(old[places[_name(layer)]], new, group)
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, data in (("metadata.json", source.read("metadata.json")), (CONFIG, config)):
                archive.writestr(zipfile.ZipInfo(name), data)
            archive.writestr(zipfile.ZipInfo(WEIGHTS), weights.getvalue())
        return buffer.getvalue()

    def label(self, index: int) -> str:
        return _name(self._layers[index])

    def detail(self, index: int) -> str:
        settings = self._layers[index]["config"].items()
        plain = ((key, value) for key, value in settings if not (value is None or isinstance(value, dict)))
        return ", ".join(f"{key}={value}" for key, value in plain if key not in ("name", "trainable", "dtype"))


def _name(layer: Any) -> str:
    return str(layer.get("name") or layer["config"]["name"])


def _sources(layer: Any) -> list[str]:
    """Keras 2 lists [layer, call, result, arguments] and Keras 3 nests the first three among the arguments."""

    def found(item: Any) -> Iterator[str]:
        if isinstance(item, list) and len(item) in (3, 4) and [*map(type, item[:3])] == [str, int, int]:
            if item[1] or item[2]:
                raise ValueError("a layer with several calls or results")
            yield item[0]
            item = item[3:]
        for each in item.values() if isinstance(item, dict) else item if isinstance(item, list) else ():
            yield from found(each)

    (call,) = layer["inbound_nodes"]
    return list(found(call))


def _group_names(layers: Sequence[Any]) -> Iterator[str]:
    """An archive keeps a layer's weights under its class, numbered in the model's order."""
    counts: Counter[str] = Counter()
    for layer in layers:
        name = re.sub("([a-z])([A-Z])", r"\1_\2", re.sub("(.)([A-Z][a-z]+)", r"\1_\2", layer["class_name"])).lower()
        yield f"layers/{name}_{counts[name]}" if counts[name] else f"layers/{name}"
        counts[name] += 1
