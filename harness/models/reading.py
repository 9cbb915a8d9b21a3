"""Reads the user's files, and says what is wrong with one that cannot be used."""

from __future__ import annotations

import importlib
import io
import math
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.lib import format as npy
from onnx import numpy_helper

from archdiff.harness.errors import UsageError
from archdiff.harness.models import limits

LFS_POINTER = b"version https://git-lfs"
TENSOR_SUFFIXES = (".npy", ".npz", ".pb")


def read_file(path: Path, limit: int = limits.MODEL_BYTES) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is not a regular file.")
        limits.within(path.stat().st_size, limit, str(path))
        data = path.read_bytes()
    except FileNotFoundError:
        raise UsageError(f"{path} does not exist.") from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    if data.removeprefix(b"\xef\xbb\xbf").startswith(LFS_POINTER):
        raise UsageError(f"{path} is a Git LFS pointer, not the file itself. Fetch it with `git lfs pull`.")
    return data


def damaged(path: Path, kind: str, cause: object) -> UsageError:
    return UsageError(f"{path} is truncated, damaged or no {kind} ({cause}). Copy or export it again.")


def library(module: str, package: str, path: Path) -> Any:
    """It is imported only for a file that needs it, and has no wheel for some hosts."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(f"Reading {path} needs {package}: pip install {package}.") from error


def unpacked_size(archive: zipfile.ZipFile) -> int:
    """zipfile gives no more of a member than the size that is listed for it."""
    return sum(member.file_size for member in archive.infolist())


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    """The arrays of an .npz, .npy or TensorProto file. One with no name of its own has the name ""."""
    data, suffix = read_file(path), path.suffix.lower()
    try:
        if suffix == ".npy":
            return {"": _array(io.BytesIO(data), path)}
        if suffix == ".npz":
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                for member in archive.infolist():
                    limits.within(member.file_size, limits.TENSOR_BYTES + 4096, f"{member.filename} in {path}")
                limits.within(unpacked_size(archive), limits.INPUT_BYTES, f"Unpacked, {path}")
                return {name.removesuffix(".npy"): _array(archive.open(name), path) for name in archive.namelist()}
        if suffix == ".pb":
            tensor = onnx.TensorProto.FromString(data)
            return {tensor.name: numpy_helper.to_array(tensor, str(path.parent))}
    except (
        onnx.checker.ValidationError,
        OSError,
        ValueError,
        TypeError,
        KeyError,
        EOFError,
        DecodeError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise damaged(path, f"{suffix} tensor file", error) from error
    raise UsageError(f"{path} is no tensor file. It may be .npz, .npy, .pb, .csv, .parquet, .txt or an image.")


def _array(file: IO[bytes], path: Path) -> np.ndarray:
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise UsageError(f"{path} holds pickled objects, which archdiff never loads. Save plain arrays.")
    limits.within(math.prod(shape) * dtype.itemsize, limits.TENSOR_BYTES, f"A tensor in {path}")
    file.seek(0)
    array = npy.read_array(file, allow_pickle=False)
    return array.astype(array.dtype.newbyteorder("="), copy=False)
