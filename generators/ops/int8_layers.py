"""A layer as quantization-aware training leaves it, which TFLite's converter turns into an int8 kernel."""

from __future__ import annotations

import numpy as np

from archdiff.generators import bounds
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import FLOAT32, require
from archdiff.generators.int8_grids import WEIGHT_SCALE, WEIGHTED, own_attributes
from archdiff.generators.ops.quantization import centered, quantized
from archdiff.generators.registry import Call, op

_TIE = 2.0**-10


def _snapped(x: Bounded, grid: tuple[float, float], steps_off: float) -> Bounded:
    scale, zero = bounds.rounded(np.array(grid[0]), FLOAT32, steps=4), bounds.exact(np.uint8(grid[1]))
    steps = centered(quantized(bounds.widened(bounds.over(x, scale), steps_off), zero), zero)
    # The grid's numbers may be counted from its lower end.
    result = bounds.times(Bounded(steps.value.astype(np.float64), FLOAT32, steps.error), scale)
    return bounds.widened(result, 4 * 256 * bounds.UNIT[FLOAT32] * grid[0])


@op("Int8Layer", random=False, group="int8")
def int8_layer(call: Call) -> Bounded:
    """Int8Layer(*inputs, layer, input_grid, output_grid): the op `layer` between grids, each a scale and a zero point.

    It is one node because a converter may approximate, by design, a layer that has lost one of its grids. Kernels
    rescale in fixed point and differ between CPUs, so the result may be one step off.
    """
    layer, inputs = call.attrs["layer"], call.tensors
    require(all(x.dtype == FLOAT32 and x.value.size for x in inputs), "float32 tensors")
    computed = 1 if layer in WEIGHTED else len(inputs)
    if layer in WEIGHTED:
        steps = call.known(1) / WEIGHT_SCALE
        require(np.all((steps % 1 == 0) & (np.abs(steps) <= 127)), "the weights are off their grid")
    snapped = [_snapped(x, call.attrs["input_grid"], _TIE) for x in inputs[:computed]]
    y = call.using(layer, *snapped, *inputs[computed:], **own_attributes(call.attrs))
    return _snapped(y, call.attrs["output_grid"], 1)
