"""The public face of the generators: strategies for `@given`, and what a project needs to add an op or a family."""

from archdiff.generators import bounds
from archdiff.generators.artifact import Artifact, Bounded, Inexpressible
from archdiff.generators.builder import Builder, Tensor, built
from archdiff.generators.families import FAMILIES
from archdiff.generators.families.fusion import fusion_models
from archdiff.generators.families.random import random_models
from archdiff.generators.focus import Focus
from archdiff.generators.formats import write
from archdiff.generators.graph import Constant, InvalidGraph, Node
from archdiff.generators.growth import grow
from archdiff.generators.model import Model
from archdiff.generators.ops import Call, op

__all__ = [
    "FAMILIES",
    "Artifact",
    "Bounded",
    "Builder",
    "Call",
    "Constant",
    "Focus",
    "Inexpressible",
    "InvalidGraph",
    "Model",
    "Node",
    "Tensor",
    "bounds",
    "built",
    "fusion_models",
    "grow",
    "op",
    "random_models",
    "write",
]
