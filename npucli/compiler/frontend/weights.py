"""A model's file, and the weights inside it or beside it."""

import math
import os
import re
import weakref
from contextlib import suppress
from functools import partial

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import numpy_helper

from npucli.compiler.frontend.skim import Contents, Unread, skim
from npucli.compiler.host import require_host_memory
from npucli.compiler.ir import Tensor, invalid
from npucli.errors import BadInput
from npucli.host.outputs import note_input
from npucli.host.reading import unreadable
from npucli.ops.tensors import Array, DType, Shape, aligned_bytes, onnx_dtype
from npucli.units import GIB, KIB, MIB

# Protobuf's own limit. Larger models keep their weights in files beside them.
MAX_MODEL_BYTES = 2 * GIB
_READ_AT_ONCE_BYTES = 8 * KIB
# In a file of the first size, weights of the second stay unread. No pass looks at one so large.
_SKIMMED_BYTES = 32 * MIB
_UNREAD_BYTES = 64 * KIB
# What gets mistaken for an ONNX file, by a pattern for its first bytes.
_EXPORT = (
    "In Python, give the torch.nn.Module or MindSpore cell and example inputs to npucli.load_graph."
    " Or export it to ONNX, with torch.onnx.export or mindspore.export."
)
REAL_MODEL = (
    "an offline model for real hardware, whose kernels are machine code that is not simulated",
    "Use the ONNX file that it was made from. `npu exec -- atc` converts that for `acl`.",
)
_MISTAKES = (
    (rb"version https://git-lfs", "a Git LFS pointer", "Fetch the file itself: git lfs pull."),
    (rb"\s*<(?:!|html)", "a web page", "Download the file itself, not the page that shows it."),
    (rb"PK\x03\x04", "a zip archive, as PyTorch's checkpoints are", _EXPORT),
    (rb"\x80[\x02-\x05]", "a pickle", _EXPORT),
    (rb'.{4}\0{4}\{"', "a safetensors file, which holds weights and no graph", _EXPORT),
    (rb"IMOD", *REAL_MODEL),
    (rb"\x1f\x8b", "compressed with gzip", "Unpack it first."),
    (rb"\x93NUMPY", "an array", "Name the model first, and its inputs after it."),
)
# These have no first bytes of their own.
_SUFFIXES = {
    ".mindir": "a MindSpore model",
    ".ckpt": "a checkpoint",
    **dict.fromkeys((".pt", ".pth", ".pt2"), "a PyTorch file"),
}


class _File:
    """It stays open while anything may read from it, so it can be moved or deleted meanwhile."""

    def __init__(self, path: str) -> None:
        note_input(path)
        self.path = path
        try:
            self.number = os.open(path, os.O_RDONLY)
        except OSError as error:
            raise unreadable(path, error) from None
        weakref.finalize(self, os.close, self.number)
        self._version = self.size_bytes, _ = self._version_now()

    def _version_now(self) -> tuple[int, int]:
        status = os.fstat(self.number)
        return status.st_size, status.st_mtime_ns

    def read(self, place: range) -> Array:
        """Products with weights take 7% less time from such memory than from `bytes`."""
        require_host_memory(2 * len(place), f"Reading {self.path}")
        data = aligned_bytes(len(place))
        try:
            for start in range(0, len(place), GIB):  # One call reads less than 2 GiB.
                os.preadv(self.number, [data[start : start + GIB].data], place.start + start)
        except OSError as error:
            raise unreadable(self.path, error) from None
        if self._version_now() != self._version or place.stop > self.size_bytes:
            message = f"{self.path} has changed since the model was loaded."
            raise invalid("bad_weight_file", message, "Load the model again.")
        data.flags.writeable = False
        return data


def _message_file(path: str) -> _File:
    file = _File(path)
    if file.size_bytes > MAX_MODEL_BYTES:
        message = f"{path} is larger than 2 GiB, the limit of an ONNX file."
        raise invalid("bad_model", message, "Save its weights as external data.")
    return file


def read_model(path: str) -> tuple[onnx.ModelProto, list[Tensor]]:
    """The model, and apart from it the weights that are read only when they are needed."""
    file = _message_file(path)
    unread: list[Unread] = []
    with suppress(DecodeError, ValueError):
        if file.size_bytes < _SKIMMED_BYTES:
            model = onnx.ModelProto.FromString(file.read(range(file.size_bytes)).tobytes())
        else:
            model, unread = skim(Contents(file.number, file.size_bytes), _UNREAD_BYTES)
        if model.graph.output and model.opset_import:
            return model, [_in_file(header, file, place) for header, place in unread]
    data = file.read(range(min(64, file.size_bytes))).tobytes()
    for start, what, hint in _MISTAKES:
        if re.match(start, data, re.IGNORECASE | re.DOTALL):
            raise invalid("bad_model", f"{path} is not an ONNX model: it is {what}.", hint)
    if what := _SUFFIXES.get(os.path.splitext(path)[1].lower(), ""):
        raise invalid("bad_model", f"{path} is not an ONNX model: it is {what}.", _EXPORT)
    hint = "Check that it is an ONNX model and was copied whole."
    raise invalid("bad_model", f"{path} is truncated, or not an ONNX model.", hint)


def read_tensor_file(path: str) -> Array:
    """One tensor, as in the test data that comes with the models of ONNX's zoo."""
    file = _message_file(path)
    data = file.read(range(file.size_bytes)).tobytes()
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
    if proto.data_location == onnx.TensorProto.EXTERNAL:
        return _external(proto, model_path)
    return Tensor(proto.name, *_type_of(proto), data=_decode(proto))


def _type_of(proto: onnx.TensorProto) -> tuple[DType, Shape]:
    dtype, shape = element_type(proto.data_type, f"Tensor {proto.name!r}"), tuple(proto.dims)
    if min(shape, default=0) < 0:
        raise invalid("bad_model", f"Tensor {proto.name!r} has the shape {list(shape)}.")
    return dtype, shape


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


def _external(proto: onnx.TensorProto, model_path: str | None) -> Tensor:
    fields = {entry.key: entry.value for entry in proto.external_data}
    path = _weight_file(proto.name, fields.get("location", ""), model_path)
    dtype, shape = _type_of(proto)
    needed = _stored_bytes(dtype, shape)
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

    def read() -> Array:
        # Opened each time, since a model may have a file for each of a thousand weights.
        return _read(header, _File(path), range(offset, offset + needed))

    small = math.prod(shape) * dtype.itemsize <= _READ_AT_ONCE_BYTES
    return Tensor(proto.name, dtype, shape, data=read() if small else read)


def _in_file(header: onnx.TensorProto, file: _File, place: range) -> Tensor:
    dtype, shape = _type_of(header)
    if len(place) != _stored_bytes(dtype, shape):
        message = f"The data of tensor {header.name!r} does not fit its type and shape."
        raise invalid("bad_model", message)
    return Tensor(header.name, dtype, shape, data=partial(_read, header, file, place))


def _stored_bytes(dtype: DType, shape: Shape) -> int:
    """Types of fewer than 8 bits, such as int4 and float4_e2m1fn, are packed in a file."""
    narrow = re.match(r"(?:u?int|float)([246])(?![0-9])", dtype.name)
    return -(-math.prod(shape) * (int(narrow[1]) if narrow else 8 * dtype.itemsize) // 8)


def _read(header: onnx.TensorProto, file: _File, place: range) -> Array:
    (dtype, shape), data = _type_of(header), file.read(place)
    if dtype.kind in "fiu" and len(data) == math.prod(shape) * dtype.itemsize:
        return data.view(dtype).reshape(shape)
    whole = onnx.TensorProto(raw_data=data.tobytes())
    whole.MergeFrom(header)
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
