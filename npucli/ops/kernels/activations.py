"""Activation functions. Those that take `out` may be given their own input as it."""

import math
from collections.abc import Iterator

import numpy as np

from npucli.ops.costs import elementwise
from npucli.ops.declaration import operator
from npucli.ops.rounding import BLOCK
from npucli.ops.rules import broadcast, like_float_input, like_input
from npucli.ops.tensors import FLOAT32, Array

# NumPy has no erf, but a fast tanh: erf(x) = tanh(x P(x^2)). These are P's coefficients from the
# constant term up, a minimax fit on [0, 4]. Beyond 4, erf is 1 in float32.
_ERF = (
    1.128379705,
    0.1027654814,
    -1.843835524e-4,
    -6.257197038e-4,
    8.971263963e-5,
    -5.985699723e-6,
    1.589607688e-7,
)
_ERF_SQUARE_LIMIT = 16.0
# exp is faster still: gelu(x) = x / (1 + exp(x Q(x^2))). Q is a minimax fit on [0, 6], within 7e-8
# of the function, and falls without limit beyond.
_GELU = (
    -1.595768985,
    -7.266782261e-2,
    6.590944914e-5,
    1.105559063e-4,
    -7.946229666e-6,
    2.672939414e-7,
    -3.618731217e-9,
)
_GELU_TANH = (-2 * math.sqrt(2 / math.pi), -2 * 0.044715 * math.sqrt(2 / math.pi))
_APPROXIMATIONS = {"approximate": ("none", "tanh")}
_ZEROS = np.zeros(BLOCK, FLOAT32)


def _blocks(x: Array, out: Array | None) -> tuple[Array, Iterator[tuple[Array, Array]]]:
    """A result array, and matching pieces of `x` and of it that fit the cache."""
    if out is None or not out.flags.c_contiguous:
        out = np.empty(x.shape, x.dtype)
    source, target = x.reshape(-1), out.reshape(-1)
    cuts = (slice(start, start + BLOCK) for start in range(0, x.size, BLOCK))
    return out, ((source[cut], target[cut]) for cut in cuts)


def _odd_series(x: Array, square: Array, coefficients: tuple[float, ...]) -> Array:
    total = square * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total += coefficient
        total *= square
    total += coefficients[0]
    total *= x
    return total


@operator("Erf", since=9, shape=like_input, cost=elementwise(12, 2))
def erf(x: Array, *, out: Array | None = None) -> Array:
    if x.dtype != FLOAT32:
        return np.vectorize(math.erf, otypes=[np.float64])(x).astype(x.dtype)
    out, pieces = _blocks(x, out)
    for block, result in pieces:
        np.tanh(_odd_series(block, np.square(block).clip(0, _ERF_SQUARE_LIMIT), _ERF), out=result)
    return out


@operator("Gelu", shape=like_float_input, cost=elementwise(6, 2), only=_APPROXIMATIONS)
def gelu(x: Array, *, approximate: str = "none", out: Array | None = None) -> Array:
    if x.dtype != FLOAT32 and approximate == "none":
        return 0.5 * x * np.vectorize(math.erfc, otypes=[np.float64])(x / -math.sqrt(2))
    series = _GELU if approximate == "none" else _GELU_TANH
    out, pieces = _blocks(x, out)
    for block, result in pieces:
        divisor = _odd_series(block, np.square(block), series)
        np.exp(divisor, out=divisor)
        divisor += 1
        np.divide(block, divisor, out=result)
    return out


@operator("Relu", shape=like_input, cost=elementwise())
def relu(x: Array, *, out: Array | None = None) -> Array:
    if x.dtype != FLOAT32:
        return np.maximum(x, 0, out=out)
    # NumPy vectorises the maximum of two arrays, but not of an array and a number.
    out, pieces = _blocks(x, out)
    for block, result in pieces:
        np.maximum(block, _ZEROS[: block.size], out=result)
    return out


@operator("Sigmoid", shape=like_float_input, cost=elementwise(2, 2))
def sigmoid(x: Array, *, out: Array | None = None) -> Array:
    return np.divide(1, 1 + np.exp(-x), out=out)


@operator("Swish", shape=like_float_input, cost=elementwise(2, 2))
def swish(x: Array, *, alpha: float = 1.0, out: Array | None = None) -> Array:
    return np.divide(x, 1 + np.exp(x * -alpha), out=out)


@operator("HardSigmoid", shape=like_float_input, cost=elementwise(4))
def hard_sigmoid(x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return np.clip(x * alpha + beta, 0, 1)


@operator("HardSwish", shape=like_float_input, cost=elementwise(5))
def hard_swish(x: Array, *, out: Array | None = None) -> Array:
    return np.multiply(x, hard_sigmoid(x, alpha=1 / 6), out=out)


@operator("PRelu", since=7, shape=broadcast, cost=elementwise(3))
def parametric_relu(x: Array, slope: Array) -> Array:
    return np.where(x < 0, x * slope, x)


@operator("LeakyRelu", shape=like_float_input, cost=elementwise())
def leaky_relu(x: Array, *, alpha: float = 0.01, out: Array | None = None) -> Array:
    if 0 < alpha <= 1:
        return np.maximum(x, x * alpha, out=out)
    return np.where(x < 0, x * alpha, x)


@operator("ThresholdedRelu", shape=like_float_input, cost=elementwise(2))
def thresholded_relu(x: Array, *, alpha: float = 1.0) -> Array:
    return np.where(x > alpha, x, 0)


@operator("Elu", shape=like_float_input, cost=elementwise(4, 1))
def elu(x: Array, *, alpha: float = 1.0) -> Array:
    return np.where(x < 0, alpha * np.expm1(x), x)


@operator("Selu", since=6, shape=like_float_input, cost=elementwise(5, 1))
def selu(
    x: Array, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805
) -> Array:
    return gamma * elu(x, alpha=alpha)


@operator("Celu", shape=like_float_input, cost=elementwise(5, 1))
def celu(x: Array, *, alpha: float = 1.0) -> Array:
    return np.maximum(x, 0) + np.minimum(alpha * np.expm1(x / alpha), 0)


@operator("Softplus", shape=like_float_input, cost=elementwise(3, 2))
def softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@operator("Softsign", shape=like_float_input, cost=elementwise(2, 1))
def softsign(x: Array) -> Array:
    return x / (1 + np.abs(x))


@operator("Mish", shape=like_float_input, cost=elementwise(7, 2))
def mish(x: Array) -> Array:
    return x * np.tanh(softplus(x))


@operator("Shrink", shape=like_input, cost=elementwise(6))
def shrink(x: Array, *, bias: float = 0.0, lambd: float = 0.5) -> Array:
    return np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0)).astype(x.dtype)


@operator("SwiGLU", shape=broadcast, cost=elementwise(3, 2))
def swish_gate(gate: Array, x: Array, *, alpha: float = 1.0) -> Array:
    return swish(gate, alpha=alpha) * x


@operator("GeGLU", shape=broadcast, cost=elementwise(7, 2), only=_APPROXIMATIONS)
def gelu_gate(gate: Array, x: Array, *, approximate: str = "none") -> Array:
    return gelu(gate, approximate=approximate) * x
