"""The inputs, outputs and bounds that are stored beside a model, as in ONNX's backend-test layout."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx

from archdiff.harness.config.userfiles import read_text, unknown
from archdiff.harness.errors import UsageError
from archdiff.harness.guest.values import Value
from archdiff.harness.models.account import Account, listed
from archdiff.harness.models.inputs import checked, in_natural_order
from archdiff.harness.models.kind import ModelFiles
from archdiff.harness.models.onnx.test_data import read_value
from archdiff.harness.models.reading import TENSOR_SUFFIXES, read_tensors
from archdiff.harness.models.tolerance import Bar

DATA_SET = re.compile(r"test_data_set_.*|test[ _-]?data[ _-]?(set[ _-]?\d*|\d+)", re.IGNORECASE)
LOOSE_FILE = re.compile(r"(in|out)puts?[ _-]?\d*\.(pb|np[yz])", re.IGNORECASE)
SIDES = {"input": "in(put)?s?(?![a-z])|input", "output": "out|expect|ref|golden|result"}
BAR_KEYS = ("rtol", "atol", "min_top1", "min_cosine")


@dataclass(frozen=True)
class DataSet:
    inputs: dict[str, Value]
    expected: list[Value] | None = None
    name: str = ""
    """Set where it has a row of its own in the results."""


def data_folders(folder: Path) -> list[Path]:
    return in_natural_order(each for each in folder.iterdir() if DATA_SET.fullmatch(each.name) and each.is_dir())


def loose_files(folder: Path) -> list[Path]:
    return in_natural_order(each for each in folder.iterdir() if LOOSE_FILE.fullmatch(each.name))


def stored_bar(folder: Path) -> Bar:
    path = next((each for each in folder.iterdir() if each.name.lower() == "data.json"), None)
    keys, bar = {key.replace("_", ""): key for key in BAR_KEYS}, {}
    try:
        for spelling, value in json.loads(read_text(path)).items() if path else ():
            plain = re.sub(r"[\W_]", "", spelling.lower())
            if plain in keys and value is not None:
                bar[keys[plain]] = float(value)
            elif plain not in keys and re.search("tol|cosine|top1", plain):
                raise unknown("key", spelling, BAR_KEYS, str(path))
        if not all(0 <= value < float("inf") for value in bar.values()):
            raise ValueError("a bound is negative or no number")
    except (ValueError, TypeError, AttributeError) as error:
        raise UsageError(f'{path} must be like {{"rtol": 1e-3, "atol": 1e-7}} ({error}).') from error
    return Bar(**bar)


def read_data_sets(name: str, folders: Sequence[Path], model: ModelFiles, account: Account) -> list[DataSet]:
    """The model's inputs and outputs must be known."""
    types = {}
    if model.format == "onnx":
        graph = onnx.ModelProto.FromString(next(iter(model.files.values()))).graph
        types = {value.name: value.type for value in (*graph.input, *graph.output)}
    return [
        _data_set(folder, model, types, f"{name}/{folder.name}" if index else name, account)
        for index, folder in enumerate(folders)
    ]


def _data_set(
    folder: Path, model: ModelFiles, types: dict[str, onnx.TypeProto], name: str, account: Account
) -> DataSet:
    specs = {spec.name: spec for spec in model.inputs or ()}
    declared = {"input": sorted(specs, key=lambda each: specs[each].optional), "output": list(model.outputs)}
    paths = _by_side(folder, declared, account)
    read = {side: _values(paths[side], declared[side], types, f"{folder} has", side) for side in declared}
    if missing := [each for each, spec in specs.items() if not spec.optional and each not in read["input"]]:
        raise UsageError(f"{folder} has no input_N.pb for {', '.join(missing)}. Add it.")
    if read["output"] and (missing := [each for each in model.outputs if each not in read["output"]]):
        raise UsageError(f"{folder} has {len(read['output'])} output files for {len(model.outputs)} outputs.")
    try:
        inputs = {each: checked(specs[each], data, account) for each, data in read["input"].items()}
    except UsageError as error:
        raise UsageError(f"{folder}: {error}") from error
    if used := [*paths["input"], *paths["output"]]:
        account.used(folder, used)
    return DataSet(inputs, [read["output"][each] for each in model.outputs] if read["output"] else None, name)


def _by_side(folder: Path, declared: dict[str, list[str]], account: Account) -> dict[str, list[Path]]:
    paths: dict[str, list[Path]] = {side: [] for side in declared}
    is_own_folder = DATA_SET.fullmatch(folder.name)
    for path in in_natural_order(folder.iterdir()) if is_own_folder else loose_files(folder):
        sides = [side for side, names in declared.items() if path.stem in names]
        sides += [side for side, start in SIDES.items() if re.match(start, path.stem, re.IGNORECASE)]
        if path.name.startswith("."):
            continue
        if sides and path.suffix.lower() in TENSOR_SUFFIXES:
            paths[sides[0]].append(path)
        elif sides or path.suffix.lower() in TENSOR_SUFFIXES:
            raise UsageError(
                f"archdiff cannot tell what {path} is for. Name such files like input_0.pb and output_0.pb, with the "
                f"ending {listed(TENSOR_SUFFIXES)}, or move it."
            )
        else:
            account.say(f"Not used: {path.name} in {folder.name}.")
    # Mixed spellings must not change the order.
    return {side: sorted(each, key=_number_in) for side, each in paths.items()}


def _number_in(path: Path) -> int:
    return int(found[0]) if (found := re.search(r"\d+$", path.stem)) else 0


def _values(
    paths: Sequence[Path], names: Sequence[str], types: dict[str, onnx.TypeProto], where: str, side: str
) -> dict[str, Value]:
    """The layout goes by position. Names count only if all are the model's own."""
    pairs: list[tuple[str, Value]] = []
    for path in paths:
        if path.suffix.lower() == ".pb" and len(pairs) < len(names) and names[len(pairs)] in types:
            found = [read_value(path, types[names[len(pairs)]])]
        else:
            found = list(read_tensors(path).items())
        pairs += [(own or path.stem, value) for own, value in found]
    if len(pairs) > len(names):
        raise UsageError(f"{where} {len(pairs)} {side} files for {len(names)} {side}s.")
    by_name = len(dict(pairs)) == len(pairs) and dict(pairs).keys() <= {*names}
    return dict(pairs) if by_name else {name: pair[1] for name, pair in zip(names, pairs, strict=False)}
