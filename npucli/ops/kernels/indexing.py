"""Reading and writing by index."""

import math

import numpy as np

from npucli.ops.costs import move
from npucli.ops.declaration import Call, operator, require
from npucli.ops.rules import along_axis, axis_index, like_input
from npucli.ops.tensors import Array, TensorType

_REDUCERS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
_REDUCTIONS = {"reduction": ("none", "mean", *_REDUCERS)}


def _indices(call: Call) -> TensorType:
    require(call[1].dtype.kind in "iu", "The indices must be integers", call[1])
    return call[1]


def _gather_shape(call: Call) -> TensorType:
    x, axis = call[0], axis_index(call.attrs["axis"], call[0].ndim)
    return TensorType(x.dtype, (*x.shape[:axis], *_indices(call).shape, *x.shape[axis + 1 :]))


def _after_axis(call: Call, _: object) -> int:
    return math.prod(call[0].shape[call.attrs["axis"] % call[0].ndim + 1 :])


@operator("Gather", shape=_gather_shape, cost=move("gather", _after_axis))
def gather(x: Array, indices: Array, *, axis: int = 0) -> Array:
    return np.take(x, indices, axis)


def _element_places(indices: Array, axis: int) -> tuple[Array, ...]:
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    places[axis] = indices
    return tuple(places)


def _elements_shape(call: Call) -> TensorType:
    rank = along_axis(call).ndim
    require(call[1].ndim == rank, f"The indices must have {rank} axes", call[1])
    return TensorType(call[0].dtype, _indices(call).shape)


@operator("GatherElements", shape=_elements_shape, cost=move("gather", lambda call, outputs: 1))
def gather_elements(x: Array, indices: Array, *, axis: int = 0) -> Array:
    return x[_element_places(indices, axis)]


def _tuple_places(indices: Array, batch_dims: int = 0) -> tuple[Array, ...]:
    lead = indices.shape[:-1]
    places = (*np.indices(lead, sparse=True)[:batch_dims], *np.moveaxis(indices, -1, 0))
    return tuple(np.broadcast_to(place, lead) for place in places)


def _slice_shape(call: Call) -> tuple[int, ...]:
    """The shape of what one tuple of indices selects."""
    used = call.attrs.get("batch_dims", 0) + _indices(call).shape[-1]
    require(0 <= used <= call[0].ndim, f"An index must name at most {call[0].ndim} axes", used)
    return call[0].shape[used:]


@operator(
    "GatherND",
    shape=lambda call: TensorType(call[0].dtype, (*call[1].shape[:-1], *_slice_shape(call))),
    cost=move("gather", lambda call, outputs: math.prod(_slice_shape(call))),
)
def gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    lead = indices.shape[:-1]
    if indices.shape[-1] + batch_dims == 0:
        return np.broadcast_to(x, (*lead, *x.shape))
    return x[_tuple_places(indices, batch_dims)]


def _scatter(x: Array, places: tuple[Array, ...], updates: Array, reduction: str) -> Array:
    if reduction == "mean":
        # Python's integers cannot overflow.
        wide = np.float64 if x.dtype.kind == "f" else object
        total = _scatter(x.astype(wide), places, updates.astype(wide), "add")
        count = _scatter(np.ones(x.shape, int), places, np.array(1), "add")
        return (total / count if x.dtype.kind == "f" else total // count).astype(x.dtype)
    y = x.copy()
    if reduction == "none":
        y[places] = updates
    else:
        _REDUCERS[reduction].at(y, places, updates)
    return y


_SCATTER = move("scatter", lambda call, outputs: 1)


@operator("Scatter", shape=along_axis, cost=_SCATTER, only=_REDUCTIONS)
@operator("ScatterElements", shape=along_axis, cost=_SCATTER, only=_REDUCTIONS)
def scatter_elements(
    x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none"
) -> Array:
    return _scatter(x, _element_places(indices, axis), updates, reduction)


def _scatter_nd_shape(call: Call) -> TensorType:
    wanted = (*call[1].shape[:-1], *_slice_shape(call))
    require(call[2].shape == wanted, f"The updates must have the shape {list(wanted)}", call[2])
    return like_input(call)


@operator(
    "ScatterND",
    shape=_scatter_nd_shape,
    cost=move("scatter", lambda call, outputs: math.prod(_slice_shape(call))),
    only=_REDUCTIONS,
)
def scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    # A leading axis of one lets an empty tuple of indices select the whole array.
    places = (np.zeros(indices.shape[:-1], np.intp), *_tuple_places(indices))
    return _scatter(x[None], places, updates, reduction)[0]


@operator(
    "TensorScatter",
    shape=along_axis,
    cost=move("scatter", _after_axis),
    only={"mode": ("linear", "circular")},
)
def update_cache(
    cache: Array,
    update: Array,
    starts: Array | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Array:
    y = cache.copy()
    samples = zip(np.moveaxis(y, axis, 1), np.moveaxis(update, axis, 1), strict=True)
    for index, (target, rows) in enumerate(samples):
        places = np.arange(len(rows)) + (0 if starts is None else starts[index])
        target[places % len(target) if mode == "circular" else places] = rows
    return y
