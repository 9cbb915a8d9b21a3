"""The outputs that --expect gives, shared out among the sets of inputs."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from archdiff.harness.config.userfiles import unknown
from archdiff.harness.errors import UsageError
from archdiff.harness.execution.messages import Outputs
from archdiff.harness.guest.values import Value, owners, rebuild, widened
from archdiff.harness.models.account import Account, listed
from archdiff.harness.models.inputs import files_in, name_and_path
from archdiff.harness.models.reading import TENSOR_SUFFIXES, read_tensors
from archdiff.harness.models.tables import TABLE_SUFFIXES, read_table

Series = tuple[str, Path, list[np.ndarray]]
"""The output's name or else an empty text, the file or folder, and the tensors of one output."""


def read_expected(arguments: Sequence[str], outputs: Sequence[str], account: Account) -> list[Series]:
    found = []
    for name, root in map(name_and_path, arguments):
        series = defaultdict(list)
        paths = files_in(root, (*TENSOR_SUFFIXES, *TABLE_SUFFIXES), account, r"input_\d+\.")
        for path in paths:
            tensors = _columns(path, outputs) if path.suffix.lower() in TABLE_SUFFIXES else read_tensors(path)
            if name and len(tensors) != 1:
                raise UsageError(f"{path} holds {len(tensors)} arrays, so it cannot be the one output {name!r}.")
            hint = path.stem if path.stem in outputs or re.fullmatch(r"output_\d+", path.stem) else ""
            for own, data in tensors.items():
                series[name or own or hint].append(data)
        if name and outputs and name not in outputs:
            raise unknown("output", name, outputs, "--expect")
        found += [(key if key in outputs else "", root, each) for key, each in series.items()]
        account.used(root, paths)
    return found


def _columns(path: Path, outputs: Sequence[str]) -> dict[str, np.ndarray]:
    """A column with an output's name is that output, and the others together are one."""
    table, found = read_table(path), {}
    named = {name: [at] for name in outputs if (at := table.find(name)) is not None}
    rest = [at for at in table.data_columns if [at] not in named.values()]
    for name, places in (named | ({"": rest} if rest else {})).items():
        is_text = len(places) == 1 and table.is_text(places[0])
        found[name] = table.read(places, np.dtype(object if is_text else float)).ravel()
    return found


def shared_out(
    given: Sequence[Series], names: Sequence[str], runs: Sequence[Outputs], account: Account
) -> tuple[list[list[Value]], list[str]]:
    """Each run's outputs with the given ones in their places, and the names of those."""
    tensors = [list(run.tensors) for run in runs]
    places = {name: at for at, name in enumerate(owners(names, runs[0].layouts))}
    computed = {name: [each[at] for each in tensors] for name, at in places.items()}
    free = {name: each for name, each in computed.items() if all(name != own for own, _, _ in given)}
    unnamed, taken = sum(not name for name, _, _ in given), list[str]()
    for own, path, series in given:
        choices = {own: computed[own]} if own in computed else free
        name = _output_for(path, series, choices, account.rows, in_order=unnamed == len(free))
        if name in taken:
            raise UsageError(f"--expect gives the output {name!r} twice. Put its rows into one file or one folder.")
        free, unnamed = {each: data for each, data in free.items() if each != name}, unnamed - (not own)
        sizes = [each.size for each in computed[name]]
        flat = np.resize(np.concatenate([each.ravel() for each in series]), sum(sizes))  # as a last batch is filled up
        for each, part, like in zip(tensors, np.split(flat, np.cumsum(sizes)[:-1]), computed[name], strict=True):
            each[places[name]] = part.reshape(like.shape).astype(like.dtype)
        taken.append(name)
        account.say(f"{path.name} is the output {name}.")
    return [rebuild(run.layouts, each) for run, each in zip(runs, tensors, strict=True)], taken


def _output_for(
    path: Path, series: Sequence[np.ndarray], choices: Mapping[str, Sequence[np.ndarray]], rows: int, in_order: bool
) -> str:
    fitting = [name for name, computed in choices.items() if _fits(series, computed, rows)]
    if len(fitting) > 1 and not in_order:
        raise UsageError(f"{path} may be any of {listed(fitting)}. Say which, as in --expect {fitting[0]}={path}.")
    if not fitting:
        shapes = listed(f"{name} is {_text(computed)}" for name, computed in choices.items()) or "none is left"
        raise UsageError(
            f"{path} holds {_text(series)}, which fits no output: {shapes}. Save the outputs for the same {rows:,} "
            "rows, in the model's shape."
        )
    return fitting[0]


def _text(series: Sequence[np.ndarray]) -> str:
    return f"{len(series):,} times " * (len(series) > 1) + f"{series[0].dtype}{list(series[0].shape)}"


def _fits(series: Sequence[np.ndarray], computed: Sequence[np.ndarray], rows: int) -> bool:
    first, like = series[0], widened(computed[0])
    if (first.dtype.kind in "OSU") != (like.dtype.kind in "OSU"):
        return False
    if like.dtype.kind in "iub" and any((each != each.astype(like.dtype)).any() for each in series):
        return False
    sample, own = ([size for size in shape if size != 1] for shape in (like.shape[1:], first.shape))
    if sample and first.ndim > 1 and own[-len(sample) :] != sample:
        return False
    size, total = (sum(each.size for each in side) for side in (series, computed))
    is_filled_up = like.ndim > 0 and len(like) > 0 and 0 < len(like) * len(computed) - rows < len(like)
    return size == (rows * like[0].size if is_filled_up else total)
