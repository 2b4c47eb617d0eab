"""Reductions and running totals."""

from collections.abc import Callable
from typing import Any

import numpy as np

from npucli.ops.costs import ai_cpu, rows
from npucli.ops.declaration import Call, operator, require
from npucli.ops.rules import along_axis, axis_index, ints, like_input
from npucli.ops.tensors import INT64, Array, Shape, TensorType
from npucli.ops.windows import Ints
from npucli.ops.work import Passes

# Reduces over the axes and keeps them, with size 1.
Reducer = Callable[[Array, Shape], Array]


def _axes(rank: int, given: Array | Ints, noop_with_empty_axes: int) -> Shape:
    listed = [] if given is None else ints(given)
    if not listed and not noop_with_empty_axes:
        return tuple(range(rank))
    return tuple(sorted({axis_index(axis, rank) for axis in listed}))


def _call_axes(call: Call) -> Shape:
    operand = call.optional(1)
    given = operand.known() if operand and operand.size else call.attrs["axes"]
    return _axes(call[0].ndim, given, call.attrs["noop_with_empty_axes"])


def _costed_axes(call: Call) -> Shape:
    """Axes that arrive only at run time are costed as the last ones."""
    operand = call.optional(1)
    if operand and operand.value is None:
        return tuple(range(call[0].ndim))[-operand.size :]
    return _call_axes(call)


def _reduced(shape: Shape, axes: Shape, keepdims: int) -> Shape:
    if keepdims:
        return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def _shape(call: Call) -> TensorType:
    shape = _reduced(call[0].shape, _call_axes(call), call.attrs["keepdims"])
    return TensorType(call[0].dtype, shape)


def _reduction(name: str, reducer: Reducer, simple: int = 0, special: int = 0) -> None:
    # The axes were an attribute until opset 13 or 18, and an input since.
    @operator(name, shape=_shape, cost=rows("reduce", Passes(simple, special), 1, _costed_axes))
    def kernel(
        x: Array,
        axes_input: Array | None = None,
        *,
        axes: Ints = None,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Array:
        over = _axes(x.ndim, axes if axes_input is None else axes_input, noop_with_empty_axes)
        return np.asarray(reducer(x, over), x.dtype).reshape(_reduced(x.shape, over, keepdims))


def _extremes(x: Array) -> tuple[Any, Any]:
    if x.dtype.kind in "iu":
        return np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    return (False, True) if x.dtype.kind == "b" else (-np.inf, np.inf)


def _sum(x: Array, axes: Shape) -> Array:
    return x.sum(axes, keepdims=True)


def _max(x: Array, axes: Shape) -> Array:
    return x.max(axes, keepdims=True, initial=_extremes(x)[0])


def _log_sum_exp(x: Array, axes: Shape) -> Array:
    peak = _max(x, axes)
    peak = np.where(np.isfinite(peak), peak, 0)
    return np.log(_sum(np.exp(x - peak), axes)) + peak


def _mean(x: Array, axes: Shape) -> Array:
    total = _sum(x, axes)
    return total / (x.size // max(total.size, 1))


_reduction("ReduceSum", _sum)
_reduction("ReduceMean", _mean)
_reduction("ReduceMax", _max)
_reduction("ReduceMin", lambda x, axes: x.min(axes, keepdims=True, initial=_extremes(x)[1]))
_reduction("ReduceProd", lambda x, axes: x.prod(axes, keepdims=True))
_reduction("ReduceL1", lambda x, axes: _sum(np.abs(x), axes), 1)
_reduction("ReduceL2", lambda x, axes: np.sqrt(_sum(x * x, axes)), 1)
_reduction("ReduceSumSquare", lambda x, axes: _sum(x * x, axes), 1)
_reduction("ReduceLogSum", lambda x, axes: np.log(_sum(x, axes)))
_reduction("ReduceLogSumExp", _log_sum_exp, 2, 1)


def _index_shape(call: Call) -> TensorType:
    axis = axis_index(call.attrs["axis"], call[0].ndim)
    require(call[0].shape[axis], "The axis must not be empty", call[0])
    return TensorType(INT64, _reduced(call[0].shape, (axis,), call.attrs["keepdims"]))


def _index_reduction(name: str, find: Callable[..., Array]) -> None:
    cost = rows("reduce", Passes(2), 1, lambda call: [call.attrs["axis"]])

    @operator(name, shape=_index_shape, cost=cost)
    def kernel(x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Array:
        if select_last_index:
            return x.shape[axis] - 1 - find(np.flip(x, axis), axis, keepdims=bool(keepdims))
        return find(x, axis, keepdims=bool(keepdims))


_index_reduction("ArgMax", np.argmax)
_index_reduction("ArgMin", np.argmin)


def _running(name: str, ufunc: np.ufunc) -> None:
    @operator(name, shape=like_input, cost=ai_cpu())
    def kernel(x: Array, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Array:
        along = axis_index(int(axis.item()), x.ndim)
        order = slice(None, None, -1 if reverse else 1)
        totals = ufunc.accumulate(np.moveaxis(x, along, 0)[order], dtype=x.dtype)
        if exclusive:
            totals = np.concatenate([np.full_like(totals[:1], ufunc.identity), totals[:-1]])
        return np.moveaxis(totals[order], 0, along)


_running("CumSum", np.add)
_running("CumProd", np.multiply)


@operator("LogCumSumExp", shape=along_axis, cost=ai_cpu(20))
def log_cumulative_sum_exp(x: Array, *, axis: int = 0) -> Array:
    return np.logaddexp.accumulate(x, axis)
