"""Conversion between element types."""

import ml_dtypes
import numpy as np

from npucli.ops.costs import elementwise, vector
from npucli.ops.declaration import Call, Unsupported, operator, require
from npucli.ops.rounding import round_to
from npucli.ops.tensors import FLOAT32, HALVES, Array, DType, TensorType, limits, onnx_dtype

_ROUND_MODES = {"round_mode": ("up", "down", "nearest")}


def _to_power_of_two(x: Array, saturate: int, round_mode: str) -> Array:
    """float8_e8m0 is an exponent alone, biased as float32's is; 255 stands for NaN."""
    bits = np.abs(x).astype(FLOAT32).view(np.int32)
    exponent = (bits + {"up": 0x7FFFFF, "nearest": 0x400000, "down": 0}[round_mode]) >> 23
    if saturate:
        exponent = np.minimum(exponent, 254)
    invalid = np.isnan(x) | ((x == 0) & (not saturate))
    return np.where(invalid, 255, exponent).astype(np.uint8).view(ml_dtypes.float8_e8m0fnu)


def convert(x: Array, dtype: DType, saturate: int = 1, round_mode: str = "up") -> Array:
    """Halves come back as float32 that holds the rounded values."""
    if x.dtype.isbuiltin != 1:
        # The narrow types convert to and from float32, but not all to each other.
        x = x.astype(FLOAT32)
    if dtype in HALVES:
        return round_to(x, dtype)
    if dtype.name == "float8_e8m0fnu":
        return _to_power_of_two(x, saturate, round_mode)
    if dtype.name.startswith("float8") and saturate:
        largest = float(limits(dtype).max)
        x = np.clip(x, -largest, largest)
    return x.astype(dtype, copy=False)


def _cast_shape(call: Call) -> TensorType:
    dtype = onnx_dtype(call.attrs["to"])
    if dtype.kind == "O":
        raise Unsupported("The device kernel of Cast makes numbers, not strings.")
    return TensorType(dtype, call[0].shape)


@operator("Cast", since=6, shape=_cast_shape, cost=elementwise(), only=_ROUND_MODES)
def cast(x: Array, *, to: int, saturate: int = 1, round_mode: str = "up") -> Array:
    return convert(x, onnx_dtype(to), saturate, round_mode)


@operator(
    "CastLike",
    shape=lambda call: TensorType(call[1].dtype, call[0].shape),
    cost=vector(),
    only=_ROUND_MODES,
)
def cast_like(
    x: Array, _like: Array, *, saturate: int = 1, round_mode: str = "up", call: Call
) -> Array:
    return convert(x, call[1].dtype, saturate, round_mode)


def _bit_cast_shape(call: Call) -> TensorType:
    result = _cast_shape(call)
    require(result.nbytes == call[0].nbytes, f"The type must be as wide as {call[0]}'s", result)
    return result


@operator("BitCast", shape=_bit_cast_shape, cost=vector())
def bit_cast(x: Array, *, to: int, call: Call) -> Array:
    return x.astype(call[0].dtype, copy=False).view(onnx_dtype(to))
