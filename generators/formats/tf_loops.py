"""A While loop over TensorLists, as tf.scan leaves it in a frozen graph."""

from __future__ import annotations

from typing import Any

import numpy as np

from archdiff.generators.formats.tf_graph import BOOL, INT32, LOWERINGS, TfGraph
from archdiff.generators.formats.tf_math import ARITHMETIC
from archdiff.generators.formats.tf_messages import DATA_TYPES, DT_VARIANT, AttrValue, shape_attr, tensor_attr, to_attr
from archdiff.generators.graph import Node


class _Function:
    """A function in the graph's library. Its nodes name a tensor as node:argument:index."""

    def __init__(self, g: TfGraph, hint: str, arguments: dict[str, int]) -> None:
        signature = {"name": g.fresh_name(hint), "input_arg": [{"name": n, "type": t} for n, t in arguments.items()]}
        self.proto = g.proto.library.function.add(signature=signature)
        self.reference = AttrValue(func={"name": signature["name"]})

    def op(self, op: str, output: str, *inputs: str, **attrs: Any) -> str:
        name = f"{op}_{len(self.proto.node_def)}"
        self.proto.node_def.add(name=name, op=op, input=inputs, attr={key: to_attr(attrs[key]) for key in attrs})
        return f"{name}:{output}:0"

    def ints(self, value: int | tuple[int, ...]) -> str:
        data = np.asarray(value, INT32)
        return self.op("Const", "output", dtype=INT32, value=tensor_attr(data, raw=data.size > 1))

    def returns(self, tensors: list[str], types: list[int]) -> None:
        for index, (result, number) in enumerate(zip(tensors, types, strict=True)):
            self.proto.signature.output_arg.add(name=f"result_{index}", type=number)
            self.proto.ret[f"result_{index}"] = self.op("Identity", "output", result, T=AttrValue(type=number))


@LOWERINGS.of("TensorListLoop")
def _tensor_list_loop(g: TfGraph, node: Node) -> None:
    (source, initial), dtype = node.inputs, g.dtype(node.inputs[0])
    count, element = g.shape(source)[0], g.shape(source)[1:]
    variables = {"index": DATA_TYPES[INT32], "state": DATA_TYPES[dtype], "items": DT_VARIANT, "results": DT_VARIANT}
    types = list(variables.values())

    condition = _Function(g, "while_cond", variables)
    condition.returns([condition.op("Less", "z", "index", condition.ints(count), T=INT32)], [DATA_TYPES[BOOL]])

    body = _Function(g, "while_body", variables)
    position = body.op("Sub", "z", body.ints(count - 1), "index", T=INT32) if node.attrs.get("reverse") else "index"
    item = body.op("TensorListGetItem", "item", "items", position, body.ints(element), element_dtype=dtype)
    state = body.op(ARITHMETIC[node.attrs["step"]], "z", "state", item, T=dtype)
    results = body.op("TensorListSetItem", "output_handle", "results", position, state, element_dtype=dtype)
    body.returns([body.op("AddV2", "z", "index", body.ints(1), T=INT32), state, "items", results], types)

    shape = g.const(element)
    items = g.node("TensorListFromTensor", [g.get(source), shape], dtype, element_dtype=dtype, shape_type=INT32)
    empty = g.node("TensorListReserve", [shape, g.const(count)], dtype, element_dtype=dtype, shape_type=INT32)
    loop = g.node(
        "StatelessWhile" if node.attrs.get("stateless") else "While",
        [g.const(0), g.get(initial), items, empty],
        dtype,
        T=AttrValue(list={"type": types}),
        cond=condition.reference,
        body=body.reference,
        output_shapes=AttrValue(list={"shape": [shape_attr(dims).shape for dims in ((), element, (), ())]}),
    )
    stacked = g.node("TensorListStack", [f"{loop}:3", shape], dtype, element_dtype=dtype, num_elements=count)
    g.put(node.outputs[0], stacked)
