"""Softmax and the normalisations."""

import functools
import math
from collections.abc import Callable

import numpy as np

from npucli.ops.costs import elementwise, rows, vector
from npucli.ops.declaration import Call, operator, require
from npucli.ops.kernels.conv import per_channel
from npucli.ops.rules import along_axis, axis_index, broadcast_shape, like_float_input
from npucli.ops.tensors import FLOAT32, Array, DType, TensorType, onnx_dtype
from npucli.ops.work import Passes

# Weights below e^-80 count for nothing, and the subnormal numbers just past them are slow.
_NEGLIGIBLE_LOGIT = -80.0
_SAFE_LOGIT = 40.0


def one_axis(call: Call) -> list[int]:
    return [call.attrs["axis"]]


def from_axis(call: Call) -> range:
    return range(axis_index(call.attrs["axis"], call[0].ndim), call[0].ndim)


def _spatial(call: Call) -> range:
    return range(2, call[0].ndim)


def _as_rows(x: Array, axis: int) -> Array:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def exponentials(x: Array) -> Array:
    """Turn rows of logits into weights in place, and give each row's sum."""
    # Finding the peaks of short rows is slow. No logit overflows if all are small, and no row
    # vanishes if its first is not far below zero.
    if not (x.size and x.max() < _SAFE_LOGIT and x[..., 0].min() > -_SAFE_LOGIT):
        x -= x.max(-1, keepdims=True, initial=-np.inf)
    return (np.exp(x, out=x) @ _ones(x.shape[-1], x.dtype))[..., None]


@functools.lru_cache(maxsize=16)
def _ones(count: int, dtype: DType) -> Array:
    """A product with these sums short rows several times faster than a reduction does."""
    return np.ones(count, dtype)


def softmax(x: Array, *, axis: int = -1, out: Array | None = None) -> Array:
    # Shifting by the peak prevents overflow.
    weights = np.subtract(x, x.max(axis, keepdims=True, initial=-np.inf), out=out)
    if x.dtype == FLOAT32 and weights.min(initial=0) < _NEGLIGIBLE_LOGIT:
        np.copyto(weights, -np.inf, where=weights < _NEGLIGIBLE_LOGIT)
    np.exp(weights, out=weights)
    weights /= weights.sum(axis, keepdims=True)
    return weights


def log_softmax(x: Array, *, axis: int = -1) -> Array:
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    # Leaving the peak's 1 out of the sum keeps the digits of a log-probability near zero.
    peaks = shifted == 0
    others = np.where(peaks, 0, np.exp(shifted)).sum(axis, keepdims=True)
    return shifted - np.log1p(others + (peaks.sum(axis, x.dtype, keepdims=True) - 1))


def hardmax(x: Array, *, axis: int = -1) -> Array:
    chosen = np.zeros_like(x)
    if x.size:
        np.put_along_axis(chosen, x.argmax(axis, keepdims=True), 1, axis)
    return chosen


def _register_softmax(name: str, kernel: Callable[..., Array], passes: Passes) -> None:
    operator(name, since=13, shape=along_axis, cost=rows("softmax", passes, 2, one_axis))(kernel)

    # Before opset 13, a row was everything from the axis on.
    @operator(name, shape=along_axis, cost=rows("softmax", passes, 2, from_axis))
    def flattened(x: Array, *, axis: int = 1) -> Array:
        return kernel(_as_rows(x, axis)).reshape(x.shape)


_register_softmax("Softmax", softmax, Passes(1, 2))
_register_softmax("LogSoftmax", log_softmax, Passes(2, 1))
_register_softmax("Hardmax", hardmax, Passes(2))


def _inverse_rms(flat: Array, epsilon: float) -> Array:
    return (np.vecdot(flat, flat)[:, None] / flat.shape[1] + epsilon) ** -0.5


def _standardize(
    x: Array, axis: int, epsilon: float, out: Array | None = None
) -> tuple[Array, Array, Array]:
    """Give the axes from `axis` on mean 0 and variance 1; also return the mean and 1 / spread."""
    flat = _as_rows(x, axis)
    mean = flat.sum(1, keepdims=True) / flat.shape[1]
    centred = np.subtract(flat, mean, out=None if out is None else out.reshape(flat.shape))
    inverse = _inverse_rms(centred, epsilon)
    centred *= inverse
    return centred.reshape(x.shape) if out is None else out, mean, inverse


def _layer_shape(call: Call) -> list[TensorType]:
    x, axis = call[0], from_axis(call).start
    for factor in call.operands[1:]:
        fits = broadcast_shape(x.shape, factor.shape) == x.shape
        require(fits, f"The scale and the bias must broadcast to {list(x.shape)}", factor)
    shape = (*x.shape[:axis], *(1,) * (x.ndim - axis))
    stash = call.attrs["stash_type"]
    statistic = TensorType(FLOAT32 if stash == 1 else onnx_dtype(stash), shape)
    return [like_float_input(call), statistic, statistic]


@operator("LayerNormalization", shape=_layer_shape, cost=rows("norm", Passes(5), 2, from_axis))
def layer_norm(
    x: Array,
    scale: Array,
    bias: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    out: Array | None = None,
) -> tuple[Array, ...]:
    y, *statistics = _standardize(x, axis, epsilon, out)
    y *= scale
    if bias is not None:
        y += bias
    shape = (*x.shape[:axis], *(1,) * len(x.shape[axis:]))
    return y, *(statistic.reshape(shape).astype(FLOAT32) for statistic in statistics)


@operator(
    "RMSNormalization",
    shape=lambda call: _layer_shape(call)[0],
    cost=rows("norm", Passes(3), 1, from_axis),
)
def rms_norm(
    x: Array,
    scale: Array,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    out: Array | None = None,
) -> Array:
    flat = _as_rows(x, axis)
    return np.multiply((flat * _inverse_rms(flat, epsilon)).reshape(x.shape), scale, out=out)


def _channel_shape(call: Call) -> TensorType:
    channels = call[0].shape[1] if call[0].ndim > 1 else 1
    for factor in call.operands[1:]:
        require(factor.size == channels, f"Each parameter must have {channels} elements", factor)
    return like_float_input(call)


@operator("FusedBatchNorm", shape=like_float_input, cost=elementwise(2))
def fused_batch_norm(x: Array, gain: Array, shift: Array, *, out: Array | None = None) -> Array:
    """With its statistics folded into `gain` and `shift`, which broadcast to `x`."""
    y = np.multiply(x, gain, out=out)
    y += shift
    return y


def _batch_shape(call: Call) -> list[TensorType]:
    running = [TensorType(t.dtype, t.shape) for t in (call[3], call[4])]
    return [_channel_shape(call), *(running if call.attrs["training_mode"] else ())]


@operator("BatchNormalization", since=7, shape=_batch_shape, cost=vector(2), only={"spatial": (1,)})
def batch_norm(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    out: Array | None = None,
) -> tuple[Array, ...]:
    running = []
    if training_mode:
        axes, earlier = (0, *range(2, x.ndim)), (mean, variance)
        mean, variance = x.mean(axes), x.var(axes)
        pairs = zip(earlier, (mean, variance), strict=True)
        running = [old * momentum + new * (1 - momentum) for old, new in pairs]
    gain = (scale / np.sqrt(variance + epsilon)).astype(x.dtype)
    y = np.multiply(x, per_channel(gain, x.ndim), out=out)
    y += per_channel(bias - mean * gain, x.ndim)
    return y, *running


_GROUP_COST = rows("norm", Passes(5), 2, _spatial)


@operator("InstanceNormalization", since=6, shape=_channel_shape, cost=_GROUP_COST)
def instance_norm(x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5) -> Array:
    return _standardize(x, 2, epsilon)[0] * per_channel(scale, x.ndim) + per_channel(bias, x.ndim)


def _group_shape(call: Call) -> TensorType:
    groups, channels = call.attrs["num_groups"], call[0].shape[1]
    require(groups > 0 and channels % groups == 0, f"num_groups must divide {channels}", groups)
    return like_float_input(call)


@operator("GroupNormalization", since=18, shape=_group_shape, cost=_GROUP_COST)
def group_norm(
    x: Array,
    scale: Array,
    bias: Array,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Array:
    y = _standardize(x.reshape(len(x), num_groups, -1), 2, epsilon)[0].reshape(x.shape)
    # Before opset 21 these had an entry for each group, not for each channel.
    scale, bias = (np.repeat(factor, x.shape[1] // factor.size) for factor in (scale, bias))
    return y * per_channel(scale, x.ndim) + per_channel(bias, x.ndim)


@operator(
    "LpNormalization",
    shape=along_axis,
    cost=rows("norm", Passes(1, 1), 1, one_axis),
    only={"p": (1, 2)},
)
def lp_norm(x: Array, *, axis: int = -1, p: int = 2) -> Array:
    length = np.linalg.norm(x, p, axis, keepdims=True)
    return np.where(length == 0, 0, x / length)


@operator("LRN", shape=like_float_input, cost=vector(8, 2))
def local_response_norm(
    x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Array:
    squares = np.pad(x * x, [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
    total = sum(squares[:, start : start + x.shape[1]] for start in range(size))
    return x / (bias + alpha / size * total) ** beta
