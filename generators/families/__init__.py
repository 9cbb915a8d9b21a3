"""The families of models, by the names that `--family` takes."""

from __future__ import annotations

from collections.abc import Callable

from hypothesis.strategies import SearchStrategy

from archdiff.generators.families.random import random_models
from archdiff.generators.focus import Focus
from archdiff.generators.model import Model

FAMILIES: dict[str, Callable[[Focus], SearchStrategy[Model]]] = {
    "random": random_models,
}
