"""Sorting and selecting. Most of these give outputs whose size depends on the data."""

import numpy as np

from npucli.ops.costs import ai_cpu, rows
from npucli.ops.declaration import Call, operator, require
from npucli.ops.rules import axis_index, from_data
from npucli.ops.tensors import INT64, Array, TensorType
from npucli.ops.work import Passes


def _top_shape(call: Call) -> list[TensorType]:
    x, axis = call[0], axis_index(call.attrs["axis"], call[0].ndim)
    k = int(call[1].known().item()) if call.optional(1) else call.attrs["k"]
    require(k is not None and 0 <= k <= x.shape[axis], f"k must be at most {x.shape[axis]}", k)
    shape = (*x.shape[:axis], k, *x.shape[axis + 1 :])
    return [TensorType(x.dtype, shape), TensorType(INT64, shape)]


# A merge sort on the vector unit.
@operator("TopK", shape=_top_shape, cost=rows("reduce", Passes(12), 1, lambda c: [c.attrs["axis"]]))
def top_k(
    x: Array,
    k_input: Array | None = None,
    *,
    axis: int = -1,
    k: int | None = None,
    largest: int = 1,
    sorted: int = 1,
) -> tuple[Array, Array]:
    # Among equals the lower index comes first. Inverting the bits reverses integers safely.
    keys = x if not largest else -x if x.dtype.kind == "f" else ~x
    count = k or 0 if k_input is None else int(k_input.item())
    order = np.argsort(keys, axis, kind="stable").take(np.arange(count), axis)
    return np.take_along_axis(x, order, axis), order


@operator("NonZero", since=9, shape=from_data, cost=ai_cpu(2))
def non_zero(x: Array) -> Array:
    return np.argwhere(x).T


@operator("Compress", since=9, shape=from_data, cost=ai_cpu())
def compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    return np.compress(condition, x, axis)


@operator("Unique", since=11, shape=from_data, cost=ai_cpu(20))
def unique(x: Array, *, axis: int | None = None, sorted: int = 1) -> tuple[Array, ...]:
    values, first, inverse, counts = np.unique(x, True, True, True, axis)
    order = np.arange(len(first)) if sorted else np.argsort(first)
    return values.take(order, axis), first[order], np.argsort(order)[inverse.ravel()], counts[order]


def _suppress(low: Array, high: Array, candidates: Array, limit: int, overlap: float) -> list[int]:
    """Keep the best box, drop those that overlap it too much, and go on with the rest."""
    areas, kept = (high - low).prod(1), list[int]()
    while candidates.size and len(kept) < limit:
        best, others = candidates[0], candidates[1:]
        kept.append(best)
        sides = np.minimum(high[best], high[others]) - np.maximum(low[best], low[others])
        shared = sides.clip(0).prod(1)
        candidates = others[~(shared / (areas[best] + areas[others] - shared) > overlap)]
    return kept


@operator("NonMaxSuppression", since=10, shape=from_data, cost=ai_cpu(20))
def non_max_suppression(
    boxes: Array,
    scores: Array,
    limit: Array | None = None,
    overlap: Array | None = None,
    threshold: Array | None = None,
    *,
    center_point_box: int = 0,
) -> Array:
    fits = scores.ndim == 3 and boxes.shape == (len(scores), scores.shape[2], 4)
    require(fits, "Each box must have 4 numbers and a score", f"{boxes.shape} and {scores.shape}")
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    low, high = np.minimum(first, second), np.maximum(first, second)
    most, allowed = (0 if given is None else given.item() for given in (limit, overlap))
    chosen = []
    for image, label in np.ndindex(scores.shape[:2]):
        order = np.argsort(-scores[image, label], kind="stable")
        if threshold is not None:
            order = order[scores[image, label, order] > threshold.item()]
        kept = _suppress(low[image], high[image], order, most, allowed)
        chosen += [(image, label, box) for box in kept]
    return np.array(chosen, INT64).reshape(-1, 3)
