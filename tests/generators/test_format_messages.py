"""Our tables of protobuf fields and dtypes, against TensorFlow's own definitions."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from archdiff.generators.formats import tf_messages
from archdiff.generators.formats.tf_graph import ALLOWED_TYPES


def upstream_messages(descriptor, found):
    if descriptor and descriptor.name not in found:
        found[descriptor.name] = descriptor
        for field in descriptor.fields:
            upstream_messages(field.message_type, found)
    return found


def test_fields_have_tensorflows_numbers_and_types():
    upstream = upstream_messages(tf.compat.v1.GraphDef.DESCRIPTOR, {})
    for name, message in tf_messages.MESSAGES.items():
        for ours in message.DESCRIPTOR.fields:
            theirs = upstream[name].fields_by_name[ours.name]
            wire_type = theirs.TYPE_INT32 if theirs.enum_type else theirs.type
            assert (ours.number, ours.type, ours.is_repeated) == (theirs.number, wire_type, theirs.is_repeated)


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("dtype", tf_messages.NUMPY_TYPES.values(), ids=str)
def test_tensorflow_reads_each_constant_back(dtype, raw):
    data = np.array([[0, 1, -2], [100, -77, 3]]).astype(dtype).T
    tensor = tf.compat.v1.AttrValue.FromString(tf_messages.tensor_attr(data, raw).SerializeToString()).tensor
    assert bool(tensor.tensor_content) == raw
    np.testing.assert_array_equal(tf.make_ndarray(tensor), data, strict=True)


def test_we_write_only_types_that_an_op_allows():
    for op, names in ALLOWED_TYPES.items():
        (attr,) = (attr for attr in op_def_registry.get(op).attr if attr.name == "T")
        assert names <= {tf.as_dtype(number).name for number in attr.allowed_values.list.type}, op


def test_fields_that_we_do_not_know_survive():
    with tf.Graph().as_default() as graph, tf.device("/cpu:0"):
        tf.strings.join([tf.constant(["a", "b"]), tf.constant("c")])
    original = graph.as_graph_def()
    ours = tf_messages.GraphDef.FromString(original.SerializeToString())
    assert tf.compat.v1.GraphDef.FromString(ours.SerializeToString()) == original
