"""A model's file, and the weights inside it or beside it."""

import math
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import numpy_helper

from npucli.compiler.host import require_host_memory
from npucli.compiler.ir import Tensor, invalid
from npucli.errors import BadInput
from npucli.host.outputs import note_input
from npucli.ops.tensors import Array, DType, Shape, onnx_dtype
from npucli.units import GIB, KIB

# Protobuf's own limit. Larger models keep their weights in files beside them.
MAX_MODEL_BYTES = 2 * GIB
_READ_AT_ONCE_BYTES = 8 * KIB
# What gets mistaken for an ONNX file, by a pattern for its first bytes.
_EXPORT = "Export the model to ONNX, as with torch.onnx.export or mindspore.export."
_MISTAKES = (
    (rb"version https://git-lfs", "a Git LFS pointer", "Fetch the file itself: git lfs pull."),
    (rb"\s*<(?:!|html)", "a web page", "Download the file itself, not the page that shows it."),
    (rb"PK\x03\x04", "a zip archive, as PyTorch's checkpoints are", _EXPORT),
    (rb"\x80[\x02-\x05]", "a pickle", _EXPORT),
    (rb'.{4}\0{4}\{"', "a safetensors file, which holds weights and no graph", _EXPORT),
    (rb"IMOD", "an offline model for real hardware", "Give the ONNX file that ATC made it from."),
    (rb"\x1f\x8b", "compressed with gzip", "Unpack it first."),
    (rb"\x93NUMPY", "an array", "Name the model first, and its inputs after it."),
)


def _contents(path: str) -> bytes:
    note_input(path)
    try:
        if (size := os.path.getsize(path)) > MAX_MODEL_BYTES:
            message = f"{path} is larger than 2 GiB, the limit of an ONNX file."
            raise invalid("bad_model", message, "Save its weights as external data.")
        require_host_memory(2 * size, f"Reading {path}")
        with open(path, "rb") as file:
            return file.read(size)
    except OSError as error:
        message = f"Cannot read {path}: {error.strerror}."
        raise BadInput("unreadable_file", message, "Check the path and its permissions.") from None


def read_model(path: str) -> onnx.ModelProto:
    data = _contents(path)
    with suppress(DecodeError):
        model = onnx.ModelProto.FromString(data)
        if model.graph.output and model.opset_import:
            return model
    for start, what, hint in _MISTAKES:
        if re.match(start, data[:64], re.IGNORECASE | re.DOTALL):
            raise invalid("bad_model", f"{path} is not an ONNX model: it is {what}.", hint)
    hint = "Check that it is an ONNX model and was copied whole."
    raise invalid("bad_model", f"{path} is truncated, or not an ONNX model.", hint)


def read_tensor_file(path: str) -> Array:
    """One tensor, as in the test data that comes with the models of ONNX's zoo."""
    data = _contents(path)
    try:
        return read_tensor(onnx.TensorProto.FromString(data), path).value()
    except (DecodeError, BadInput):
        message = f"{path} is truncated, or not an ONNX tensor."
        raise invalid("bad_input_file", message, "Save it with numpy.save instead.") from None


def element_type(code: int, owner: str) -> DType:
    try:
        return onnx_dtype(code)
    except (KeyError, TypeError):
        raise invalid("bad_model", f"{owner} has the unknown element type {code}.") from None


def read_tensor(proto: onnx.TensorProto, model_path: str | None) -> Tensor:
    """A constant. One in an external file is checked now, and read when it is needed."""
    dtype, shape = element_type(proto.data_type, f"Tensor {proto.name!r}"), tuple(proto.dims)
    if min(shape, default=0) < 0:
        raise invalid("bad_model", f"Tensor {proto.name!r} has the shape {list(shape)}.")
    data: Array | Callable[[], Array]
    if proto.data_location != onnx.TensorProto.EXTERNAL:
        data = _decode(proto)
    else:
        data = _external(proto, dtype, shape, model_path)
        if math.prod(shape) * dtype.itemsize <= _READ_AT_ONCE_BYTES:
            data = data()
    return Tensor(proto.name, dtype, shape, data=data)


def read_sparse(proto: onnx.SparseTensorProto, model_path: str | None) -> Tensor:
    values = read_tensor(proto.values, model_path)
    indices, shape = read_tensor(proto.indices, model_path).value(), tuple(proto.dims)
    require_host_memory(math.prod(shape) * values.dtype.itemsize, f"Tensor {values.name!r}")
    try:
        dense = np.zeros(shape, values.dtype)
        if indices.ndim == 1:
            dense.flat[indices] = values.value()
        else:
            dense[tuple(indices.T)] = values.value()
    except (IndexError, ValueError) as error:
        raise invalid("bad_model", f"Sparse tensor {values.name!r} is damaged: {error}.") from None
    return Tensor(values.name, values.dtype, shape, data=dense)


def _decode(proto: onnx.TensorProto) -> Array:
    try:
        return numpy_helper.to_array(proto)
    except (ValueError, TypeError) as error:
        message = f"The data of tensor {proto.name!r} does not fit its type and shape: {error}."
        raise invalid("bad_model", message) from None


def _external(
    proto: onnx.TensorProto, dtype: DType, shape: Shape, model_path: str | None
) -> Callable[[], Array]:
    fields = {entry.key: entry.value for entry in proto.external_data}
    path = _weight_file(proto.name, fields.get("location", ""), model_path)
    needed = -(-math.prod(shape) * _stored_bits(dtype) // 8)
    try:
        offset, length = int(fields.get("offset", 0)), int(fields.get("length", needed))
    except ValueError:
        offset = length = -1
    if offset < 0 or length < needed:
        raise invalid("bad_model", f"Tensor {proto.name!r} has a bad offset or length in {path}.")
    if offset + length > os.path.getsize(path):
        message = f"{path} is truncated: it ends before tensor {proto.name!r} does."
        raise invalid("bad_weight_file", message, "Copy the weight file again.")
    header = onnx.TensorProto(name=proto.name, data_type=proto.data_type, dims=shape)
    return partial(_read_external, header, path, offset, needed)


def _stored_bits(dtype: DType) -> int:
    """Types of fewer than 8 bits, such as int4 and float4_e2m1fn, are packed in a file."""
    narrow = re.match(r"(?:u?int|float)([246])(?![0-9])", dtype.name)
    return int(narrow[1]) if narrow else 8 * dtype.itemsize


def _read_external(header: onnx.TensorProto, path: str, offset: int, length: int) -> Array:
    require_host_memory(3 * length, f"Tensor {header.name!r}")
    whole = onnx.TensorProto()
    whole.CopyFrom(header)
    try:
        with open(path, "rb") as file:
            file.seek(offset)
            whole.raw_data = file.read(length)
    except OSError as error:
        message = f"Cannot read {path}: {error.strerror}."
        raise BadInput("unreadable_file", message, "Check the path and its permissions.") from None
    return _decode(whole)


def _weight_file(name: str, location: str, model_path: str | None) -> str:
    if model_path is None:
        message = f"Tensor {name!r} is in an external file, but the model came from no folder."
        raise invalid("bad_weight_file", message, "Pass the model's path, or load its data first.")
    folder = os.path.dirname(os.path.abspath(model_path))
    # A model hub's cache links the model and its weights alike into one folder of blobs.
    homes = (os.path.realpath(folder), os.path.dirname(os.path.realpath(model_path)))
    path = os.path.realpath(os.path.join(folder, location.replace("\0", "")))
    if os.path.isabs(location) or not any(os.path.commonpath([h, path]) == h for h in homes):
        message = f"Tensor {name!r} names the weight file {location!r}, outside the model's folder."
        raise invalid("bad_weight_file", message, "Keep the weight files beside the model.")
    if not os.path.isfile(path):
        message = f"The weight file {location!r} of tensor {name!r} is not in {folder}."
        raise invalid("bad_weight_file", message, "Keep the weight files beside the model.")
    note_input(path)
    return path
