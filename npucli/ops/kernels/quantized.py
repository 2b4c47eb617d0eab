"""Quantisation, and the integer products."""

import numpy as np

from npucli.ops import work
from npucli.ops.costs import rows, vector
from npucli.ops.declaration import Call, Cost, operator
from npucli.ops.kernels.casts import convert
from npucli.ops.kernels.conv import conv_shape, conv_work, convolve, per_channel
from npucli.ops.kernels.matmul import matmul, product_shape, product_work
from npucli.ops.rounding import round_to
from npucli.ops.rules import axis_index
from npucli.ops.tensors import (
    FLOAT32,
    HALVES,
    INT32,
    Array,
    DType,
    TensorType,
    is_float,
    limits,
    onnx_dtype,
)
from npucli.ops.windows import Ints

UINT8: DType = np.dtype(np.uint8)


def _spread(values: Array, x: Array, axis: int, block_size: int) -> Array:
    """Make a scale or a zero point, for the tensor, for an axis or for blocks, broadcast to `x`."""
    values = values.astype(FLOAT32)
    if values.size == 1:
        return values.reshape(())
    axis = axis_index(axis, x.ndim)
    if block_size:
        return values.take(np.arange(x.shape[axis]) // block_size, axis)
    return values.reshape(x.shape[axis], *(1,) * (x.ndim - axis - 1))


def to_integers(steps: Array, zero: Array | int, dtype: DType) -> Array:
    span = limits(dtype)
    return np.clip(np.rint(steps) + zero, span.min, span.max).astype(dtype)


def _quantized_shape(call: Call) -> TensorType:
    zero, code = call.optional(2), call.attrs["output_dtype"]
    return TensorType(zero.dtype if zero else onnx_dtype(code) if code else UINT8, call[0].shape)


@operator("QuantizeLinear", since=10, shape=_quantized_shape, cost=vector(4, 1))
def quantize(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
    call: Call,
) -> Array:
    dtype = _quantized_shape(call).dtype
    steps = np.asarray(x / _spread(scale, x, axis, block_size))
    if (division := onnx_dtype(precision) if precision else call[1].dtype) in HALVES:
        steps = round_to(steps, division)
    zero = 0 if zero_point is None else _spread(zero_point, x, axis, block_size)
    if is_float(dtype):
        return convert(steps + zero, dtype, saturate)
    return to_integers(steps, zero, dtype)


def _dequantized_shape(call: Call) -> TensorType:
    code = call.attrs["output_dtype"]
    return TensorType(onnx_dtype(code) if code else call[1].dtype, call[0].shape)


@operator("DequantizeLinear", since=10, shape=_dequantized_shape, cost=vector(3))
def dequantize(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    y = x.astype(FLOAT32)
    if zero_point is not None:
        y -= _spread(zero_point, x, axis, block_size)
    y *= _spread(scale, x, axis, block_size)
    return y


def _dynamic_shape(call: Call) -> list[TensorType]:
    return [TensorType(UINT8, call[0].shape), TensorType(FLOAT32, ()), TensorType(UINT8, ())]


@operator(
    "DynamicQuantizeLinear",
    since=11,
    shape=_dynamic_shape,
    cost=rows("norm", work.Passes(5), 2, lambda call: range(call[0].ndim)),
)
def quantize_dynamically(x: Array) -> tuple[Array, Array, Array]:
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.asarray((high - low) / 255 if high > low else 1, FLOAT32)
    zero = to_integers(-low / scale, 0, UINT8)
    return to_integers(x / scale, zero, UINT8), scale, zero


def _centred(x: Array, zero: Array | None) -> Array:
    """In float64, whose products are fast and hold every int32 sum exactly."""
    wide = x.astype(np.float64)
    return wide if zero is None else wide - zero.astype(np.float64)


def _per_row(values: Array) -> Array:
    return values[:, None] if values.ndim == 1 and values.size > 1 else values


def _requantize(total: Array, gain: Array, zero: Array) -> Array:
    if is_float(zero.dtype):
        return convert(total * gain + zero.astype(FLOAT32), zero.dtype)
    return to_integers(total * gain, zero, zero.dtype)


def integer_product(a: Array, b: Array, a_zero: Array | None, b_zero: Array | None) -> Array:
    return matmul(_centred(a, None if a_zero is None else _per_row(a_zero)), _centred(b, b_zero))


# Rescaling and rounding the accumulators on their way out of the cube.
REQUANTIZE = work.Epilogue(activation="QuantizeLinear", conversions=2)


@operator(
    "MatMulInteger",
    since=10,
    shape=lambda call: TensorType(INT32, product_shape(call)),
    cost=Cost(lambda call, outputs: product_work(call, outputs, 1, work.Epilogue()), "cube"),
)
def matmul_integer(
    a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None
) -> Array:
    return integer_product(a, b, a_zero, b_zero).astype(INT32)


@operator(
    "QLinearMatMul",
    since=10,
    shape=lambda call: TensorType(call[7].dtype, product_shape(call, 3)),
    cost=Cost(lambda call, outputs: product_work(call, outputs, 3, REQUANTIZE), "cube"),
)
def matmul_quantized(
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    y_scale: Array,
    y_zero: Array,
) -> Array:
    gain = _per_row(a_scale) * b_scale / y_scale
    return _requantize(integer_product(a, b, a_zero, b_zero), gain, y_zero)


def _integer_conv(
    x: Array, w: Array, x_zero: Array | None, w_zero: Array | None, call: Call
) -> Array:
    w_zero = None if w_zero is None else per_channel(w_zero, w.ndim + 1)
    return convolve(_centred(x, x_zero), _centred(w, w_zero), call.attrs)


@operator(
    "ConvInteger",
    since=10,
    shape=lambda call: TensorType(INT32, conv_shape(call)),
    cost=Cost(lambda call, outputs: conv_work(call, outputs, 1, work.Epilogue()), "cube"),
)
def conv_integer(
    x: Array,
    w: Array,
    x_zero: Array | None = None,
    w_zero: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
    call: Call,
) -> Array:
    return _integer_conv(x, w, x_zero, w_zero, call).astype(INT32)


@operator(
    "QLinearConv",
    since=10,
    shape=lambda call: TensorType(call[7].dtype, conv_shape(call, 3)),
    cost=Cost(lambda call, outputs: conv_work(call, outputs, 3, REQUANTIZE), "cube"),
)
def conv_quantized(
    x: Array,
    x_scale: Array,
    x_zero: Array,
    w: Array,
    w_scale: Array,
    w_zero: Array,
    y_scale: Array,
    y_zero: Array,
    bias: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
    call: Call,
) -> Array:
    total = _integer_conv(x, w, x_zero, w_zero, call)
    if bias is not None:
        total += per_channel(bias, x.ndim)
    return _requantize(total, per_channel(x_scale * w_scale / y_scale, x.ndim), y_zero)
