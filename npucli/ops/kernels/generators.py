"""Operators that make a tensor from a description of it."""

import functools
import math
import zlib

import numpy as np

from npucli.ops.costs import FILL, ai_cpu, vector
from npucli.ops.declaration import Call, operator, require
from npucli.ops.rules import axis_index, ints
from npucli.ops.tensors import FLOAT32, Array, TensorType, onnx_dtype
from npucli.ops.windows import Ints


def _filled_shape(call: Call) -> TensorType:
    value = call.attrs["value"]
    return TensorType(FLOAT32 if value is None else value.dtype, tuple(ints(call[0].known())))


@operator("ConstantOfShape", since=9, shape=_filled_shape, cost=FILL)
def constant_of_shape(shape: Array, *, value: Array | None = None) -> Array:
    return np.broadcast_to(np.float32(0) if value is None else value.reshape(()), ints(shape))


def _range_length(start: Array, limit: Array, delta: Array) -> int:
    first, last, step = start.item(), limit.item(), delta.item()
    require(step, "The step must not be zero", step)
    if isinstance(step, int):
        return max(-((first - last) // step), 0)
    steps = (float(last) - float(first)) / float(step)
    require(math.isfinite(steps), "The range must be finite", f"{first} to {last}")
    return max(math.ceil(steps), 0)


def _range_shape(call: Call) -> TensorType:
    return TensorType(call[0].dtype, (_range_length(*(t.known() for t in call.operands)),))


@operator("Range", since=11, shape=_range_shape, cost=vector(2))
def range_(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    steps = np.arange(_range_length(start, limit, delta), dtype=start.dtype)
    return start.reshape(()) + steps * delta.reshape(())


def _eye_shape(call: Call) -> TensorType:
    require(call[0].ndim == 2, "The input must have 2 axes", call[0])
    code = call.attrs["dtype"]
    return TensorType(onnx_dtype(code) if code else call[0].dtype, call[0].shape)


@operator("EyeLike", since=9, shape=_eye_shape, cost=FILL)
def eye_like(x: Array, *, dtype: int | None = None, k: int = 0) -> Array:
    return np.eye(x.shape[0], x.shape[1], k, onnx_dtype(dtype) if dtype else x.dtype)


def _one_hot_shape(call: Call) -> TensorType:
    shape = list(call[0].shape)
    shape.insert(axis_index(call.attrs["axis"], len(shape) + 1), int(call[1].known().item()))
    return TensorType(call[2].dtype, tuple(shape))


@operator("OneHot", since=9, shape=_one_hot_shape, cost=vector(2))
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int = -1) -> Array:
    classes, chosen = int(depth.item()), indices.astype(np.int64)
    hot = np.where(chosen < 0, chosen + classes, chosen)[..., None] == np.arange(classes)
    return np.moveaxis(np.where(hot, values[1], values[0]), -1, axis)


def _random_shape(call: Call) -> TensorType:
    like, code = call.optional(0), call.attrs["dtype"]
    require(like or call.attrs["shape"] is not None, "There must be an input or a shape", "neither")
    dtype = onnx_dtype(code) if code else like.dtype if like else FLOAT32
    return TensorType(dtype, like.shape if like else tuple(call.attrs["shape"]))


@functools.cache
def _unseeded() -> "np.random.Generator":
    """One stream serves the nodes that have no seed, so that they differ from each other."""
    return np.random.default_rng(0)


def _random(seed: float | None) -> "np.random.Generator":
    return _unseeded() if seed is None else np.random.default_rng(zlib.crc32(repr(seed).encode()))


@operator("RandomUniform", shape=_random_shape, cost=ai_cpu(10))
@operator("RandomUniformLike", shape=_random_shape, cost=ai_cpu(10))
def random_uniform(
    like: Array | None = None,
    *,
    dtype: int | None = None,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
    shape: Ints = None,
    call: Call,
) -> Array:
    values = _random(seed).uniform(low, high, shape if like is None else like.shape)
    return np.asarray(values, _random_shape(call).dtype)


@operator("RandomNormal", shape=_random_shape, cost=ai_cpu(30))
@operator("RandomNormalLike", shape=_random_shape, cost=ai_cpu(30))
def random_normal(
    like: Array | None = None,
    *,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    shape: Ints = None,
    call: Call,
) -> Array:
    values = _random(seed).normal(mean, scale, shape if like is None else like.shape)
    return np.asarray(values, _random_shape(call).dtype)
