"""Element-wise arithmetic, comparison and logic."""

import functools
from collections.abc import Callable

import numpy as np

from npucli.ops.costs import elementwise
from npucli.ops.declaration import Call, Cost, ShapeRule, operator, require
from npucli.ops.rules import (
    broadcast,
    broadcast_shape,
    common_type,
    like_float_input,
    like_input,
    predicate,
)
from npucli.ops.tensors import BOOL, Array, TensorType

# Functions that the vector unit lacks are polynomials of about this many instructions.
SERIES = elementwise(12, 1)


def _unary(name: str, ufunc: np.ufunc, shape: ShapeRule, cost: Cost) -> None:
    @operator(name, shape=shape, cost=cost)
    def kernel(x: Array, *, out: Array | None = None) -> Array:
        return ufunc(x, out=out)


def _binary(name: str, ufunc: np.ufunc, shape: ShapeRule) -> None:
    @operator(name, since=7, shape=shape, cost=elementwise(), strings=name == "Equal")
    def kernel(a: Array, b: Array, *, out: Array | None = None) -> Array:
        return ufunc(a, b, out=out)


def _variadic(name: str, combine: Callable[[Array, Array], Array]) -> None:
    @operator(name, since=6, shape=broadcast, cost=elementwise())
    def kernel(first: Array, *others: Array) -> Array:
        return functools.reduce(combine, others, first)


_unary("Abs", np.abs, like_input, elementwise())
_unary("Neg", np.negative, like_input, elementwise())
_unary("Sign", np.sign, like_input, elementwise(3))
_unary("Not", np.logical_not, like_input, elementwise())
_unary("BitwiseNot", np.invert, like_input, elementwise())
_unary("IsNaN", np.isnan, predicate, elementwise())
_unary("Ceil", np.ceil, like_float_input, elementwise())
_unary("Floor", np.floor, like_float_input, elementwise())
_unary("Round", np.rint, like_float_input, elementwise())
_unary("Exp", np.exp, like_float_input, elementwise(0, 1))
_unary("Log", np.log, like_float_input, elementwise(0, 1))
_unary("Sqrt", np.sqrt, like_float_input, elementwise(0, 1))
_unary("Reciprocal", np.reciprocal, like_float_input, elementwise(0, 1))
_unary("Expm1", np.expm1, like_float_input, elementwise(4, 1))
_unary("Log1p", np.log1p, like_float_input, elementwise(4, 1))
_unary("Tanh", np.tanh, like_float_input, elementwise(4, 2))
for _name in ("Sin", "Cos", "Tan", "Sinh", "Cosh", "Asin", "Acos", "Atan"):
    _unary(_name, getattr(np, _name.lower()), like_float_input, SERIES)
for _name in ("Asinh", "Acosh", "Atanh"):
    _unary(_name, getattr(np, _name.lower()), like_float_input, elementwise(3, 2))

_binary("Add", np.add, broadcast)
_binary("Sub", np.subtract, broadcast)
_binary("Mul", np.multiply, broadcast)
_binary("And", np.logical_and, predicate)
_binary("Or", np.logical_or, predicate)
_binary("Xor", np.logical_xor, predicate)
_binary("BitwiseAnd", np.bitwise_and, broadcast)
_binary("BitwiseOr", np.bitwise_or, broadcast)
_binary("BitwiseXor", np.bitwise_xor, broadcast)
_binary("Equal", np.equal, predicate)
_binary("Greater", np.greater, predicate)
_binary("GreaterOrEqual", np.greater_equal, predicate)
_binary("Less", np.less, predicate)
_binary("LessOrEqual", np.less_equal, predicate)

_variadic("Max", np.maximum)
_variadic("Min", np.minimum)
_variadic("Sum", np.add)


@operator("Mean", since=6, shape=broadcast, cost=elementwise(2))
def mean(first: Array, *others: Array) -> Array:
    return functools.reduce(np.add, others, first) / (1 + len(others))


@operator("Div", since=7, shape=broadcast, cost=elementwise(0, 1))
def divide(a: Array, b: Array, *, out: Array | None = None) -> Array:
    if a.dtype.kind == "f":
        return np.divide(a, b, out=out)
    # Integers round towards zero, as in C.
    return (a - np.fmod(a, b)) // b


@operator("Mod", since=10, shape=broadcast, cost=elementwise(3, 1))
def modulo(a: Array, b: Array, *, fmod: int = 0) -> Array:
    return np.fmod(a, b) if fmod else np.mod(a, b)


def _power_shape(call: Call) -> TensorType:
    return TensorType(call[0].dtype, broadcast_shape(call[0].shape, call[1].shape))


@operator("Pow", since=7, shape=_power_shape, cost=elementwise(1, 2))
def power(x: Array, y: Array) -> Array:
    if y.size == 1 and y.ndim <= x.ndim and y.item() in (2, 3):
        # Exported norms and GELUs square and cube, and pow() is very slow on negative numbers.
        return x * x if y.item() == 2 else x * x * x
    if x.dtype.kind != "f" and y.dtype.kind == "i" and (y < 0).any():
        y = y.astype(np.float64)
    return np.power(x, y).astype(x.dtype, copy=False)


@operator(
    "BitShift", since=11, shape=broadcast, cost=elementwise(), only={"direction": ("LEFT", "RIGHT")}
)
def bit_shift(x: Array, y: Array, *, direction: str) -> Array:
    return np.left_shift(x, y) if direction == "LEFT" else np.right_shift(x, y)


@operator("IsInf", since=10, shape=predicate, cost=elementwise(2))
def is_inf(x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    return np.isinf(x) & np.where(x > 0, bool(detect_positive), bool(detect_negative))


def _where_shape(call: Call) -> TensorType:
    require(call[0].dtype == BOOL, "The condition must be of type bool", call[0])
    shape = broadcast_shape(*(operand.shape for operand in call.operands))
    return TensorType(common_type(call[1], call[2]), shape)


@operator("Where", since=9, shape=_where_shape, cost=elementwise())
def where(condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition, x, y)


@operator("Clip", since=11, shape=like_input, cost=elementwise(2))
def clip(
    x: Array,
    low: Array | float | None = None,
    high: Array | float | None = None,
    *,
    out: Array | None = None,
) -> Array:
    if low is None and high is None:
        return x
    bounds = [np.reshape(b, ()) if isinstance(b, np.ndarray) else b for b in (low, high)]
    return np.clip(x, bounds[0], bounds[1], out=out)


@operator("Clip", since=6, shape=like_input, cost=elementwise(2))
def clip_by_attributes(
    x: Array, *, min: float | None = None, max: float | None = None, out: Array | None = None
) -> Array:
    return clip(x, min, max, out=out)
