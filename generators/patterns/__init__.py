"""The subgraphs that optimizers rewrite. The `fusion` family draws each of them, and disturbs it."""

from archdiff.generators.patterns import algebra, decomposed, layers, quantized, shapes
from archdiff.generators.patterns.sketch import PATTERNS, Pattern, Sketch, pattern

__all__ = ["PATTERNS", "Pattern", "Sketch", "algebra", "decomposed", "layers", "pattern", "quantized", "shapes"]
