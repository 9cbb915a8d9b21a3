import io
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from archdiff.harness.execution.messages import Request
from archdiff.harness.guest import wire

QUICK = settings(derandomize=True, max_examples=150, deadline=None, database=None)
DTYPES = st.builds(
    lambda name, order: np.dtype(name).newbyteorder(order), st.sampled_from(sorted(wire.DTYPES)), st.sampled_from("<>")
)
TENSORS = st.lists(
    st.tuples(st.text(max_size=5), arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=3))),
    max_size=3,
)
FILES = st.dictionaries(st.from_regex(r"[a-z]{1,4}(/[a-z]{1,4})?", fullmatch=True), st.binary(max_size=20), max_size=3)
JSON = st.recursive(
    st.none() | st.integers(-2, 9) | st.floats() | st.sampled_from(["float32", "string", "a"]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["tensors", "files"]), inner),
)


def decode(data, limit=1 << 20):
    stream = io.BytesIO(data)

    def take(size):
        if len(chunk := stream.read(size)) < size:
            raise EOFError
        return chunk

    return wire.read(take, limit)


def frame(header, payload=b""):
    text = json.dumps(header).encode()
    return wire.PREFIX.pack(wire.MAGIC, len(text), len(payload)) + text + payload


@QUICK
@given(TENSORS, FILES)
def test_round_trip_keeps_every_bit(tensors, files):
    header, read_tensors, read_files = decode(wire.encode({"id": 7}, tensors, files))
    assert (header, read_files) == ({"id": 7}, files)
    for (name, sent), (read_name, read) in zip(tensors, read_tensors, strict=True):
        assert (read_name, read.shape, read.dtype) == (name, sent.shape, np.dtype(sent.dtype.name))
        assert read.tobytes() == sent.astype(read.dtype).tobytes()


def test_tensors_are_little_endian():
    assert wire.encode({}, [("x", np.array([1], ">u4"))]).endswith(b"\x01\0\0\0")


def test_strings():
    sent = np.array([["a", "é\0"]], object)
    assert decode(wire.encode({}, [("x", sent)]))[1][0][1].tolist() == sent.tolist()


@QUICK
@given(JSON, st.binary(max_size=12))
def test_any_header_is_read_or_refused(header, payload):
    try:
        _, tensors, files = decode(frame(header, payload))
    except wire.WireError:
        return
    assert sum(data.nbytes for _, data in tensors) + sum(map(len, files.values())) <= len(payload)


@pytest.mark.parametrize("name", ["../x", "/etc/x", "a/../../x", "", "a//b", "a\0", "."])
def test_file_names_cannot_leave_their_folder(name):
    with pytest.raises(wire.WireError, match="unsafe file name"):
        decode(frame({"files": [[name, 0]]}))


@pytest.mark.parametrize("tensor", [["x", "object", [1], 8], ["x", "float32", [1 << 40], 8], ["x", "float32", [-1], 8]])
def test_impossible_tensors(tensor):
    with pytest.raises(wire.WireError):
        decode(frame({"tensors": [tensor]}, bytes(8)))


def test_a_large_payload_is_refused_before_it_is_read():
    with pytest.raises(wire.WireError, match="over the limit"):
        decode(wire.PREFIX.pack(wire.MAGIC, 2, 1 << 50))


def test_a_stored_request_keeps_its_options():
    sent = Request("run", "onnx", {"m": b"1"}, {}, ["y"], [2], False, {"as_written": ["x"]}, output_dtypes=["bool"])
    assert vars(Request.decode(sent.encode(0))) == vars(sent)
