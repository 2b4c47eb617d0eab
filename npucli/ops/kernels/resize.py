"""Resizing. Each axis is resampled in turn, as a weighted sum of a few of its slices."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from npucli.ops.costs import vector
from npucli.ops.declaration import Call, bind, operator, require
from npucli.ops.rules import axis_index, ints
from npucli.ops.tensors import FLOAT32, Array, Shape, TensorType, limits
from npucli.ops.windows import Ints

Attrs = Mapping[str, Any]

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_SUPPORTED = {
    "mode": ("nearest", "linear", "cubic"),
    "nearest_mode": tuple(_ROUNDINGS),
    "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
    "coordinate_transformation_mode": (
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "tf_half_pixel_for_nn",
        "align_corners",
        "asymmetric",
        "tf_crop_and_resize",
    ),
}


def _targets(
    shape: Shape, scales: Array | None, sizes: Array | None, attrs: Attrs
) -> dict[int, tuple[int, float]]:
    """The new size and the scale of each axis that is named."""
    axes = [axis_index(axis, len(shape)) for axis in attrs.get("axes") or range(len(shape))]
    if sizes is not None and sizes.size:
        lengths = ints(sizes)
        factors = [length / shape[axis] for axis, length in zip(axes, lengths, strict=True)]
        if (policy := attrs["keep_aspect_ratio_policy"]) != "stretch":
            factors = [(min if policy == "not_larger" else max)(factors)] * len(axes)
            lengths = [int(factors[0] * shape[axis] + 0.5) for axis in axes]
    else:
        factors = [] if scales is None else scales.astype(FLOAT32).tolist()
        require(len(factors) == len(axes), f"There must be {len(axes)} scales or sizes", factors)
        require(
            all(0 < factor < math.inf for factor in factors), "Scales must be positive", factors
        )
        # In float32, as other runtimes multiply, so that 10 x 0.7 is 7.
        lengths = [int(np.float32(f) * shape[axis]) for axis, f in zip(axes, factors, strict=True)]
    return dict(zip(axes, zip(lengths, factors, strict=True), strict=True))


def _source_places(size: int, length: int, scale: float, crop: Array, mode: str) -> Array:
    """Where each output element lies on the input's axis."""
    index, exact = np.arange(length, dtype=np.float64), size * scale
    if mode == "asymmetric":
        return index / scale
    if mode == "align_corners":
        return index * (size - 1) / max(length - 1, 1)
    if mode == "tf_crop_and_resize":
        along = index / (length - 1) if length > 1 else index + 0.5
        return (crop[0] + along * (crop[1] - crop[0])) * (size - 1)
    if mode == "tf_half_pixel_for_nn":
        return (index + 0.5) / scale
    if mode == "pytorch_half_pixel" and length == 1:
        return index
    shift = size / 2 * (1 - length / exact) if mode == "half_pixel_symmetric" else 0
    return shift + (index + 0.5) / scale - 0.5


def cubic_weight(distance: Array, a: float = -0.75) -> Array:
    """Keys' cubic convolution kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _interpolate(x: Array, axis: int, places: Array, scale: float, attrs: Attrs) -> Array:
    cubic, size = attrs["mode"] == "cubic", x.shape[axis]
    # Antialiasing widens the filter by as much as the axis shrinks.
    sharpness = min(scale, 1) if attrs["antialias"] else 1
    reach = math.ceil((2 if cubic else 1) / sharpness)
    taps = np.floor(places).astype(np.intp) + np.arange(1 - reach, reach + 1)[:, None]
    distance = np.abs(taps - places) * sharpness
    weights = cubic_weight(distance, attrs["cubic_coeff_a"]) if cubic else (1 - distance).clip(0)
    if attrs["exclude_outside"]:
        weights *= (taps >= 0) & (taps < size)
    weights = (weights / weights.sum(0)).astype(np.result_type(x.dtype, FLOAT32))
    weights = weights.reshape(*weights.shape, *(1,) * (x.ndim - axis - 1))
    terms = (x.take(tap, axis, mode="clip") * w for tap, w in zip(taps, weights, strict=True))
    return sum(terms, next(terms))


def _resized_type(x: TensorType, targets: Mapping[int, tuple[int, float]]) -> TensorType:
    return TensorType(x.dtype, tuple(targets.get(axis, (n,))[0] for axis, n in enumerate(x.shape)))


def _shape(call: Call) -> TensorType:
    scales, sizes = (t.known() if t and t.size else None for t in map(call.optional, (2, 3)))
    return _resized_type(call[0], _targets(call[0].shape, scales, sizes, call.attrs))


@operator("Resize", since=11, shape=_shape, cost=vector(6), only=_SUPPORTED)
def resize(
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    antialias: int = 0,
    axes: Ints = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    call: Call,
) -> Array:
    targets = _targets(x.shape, scales, sizes, call.attrs)
    cropping = coordinate_transformation_mode == "tf_crop_and_resize"
    crops = np.repeat([0.0, 1.0], len(targets)) if roi is None or not cropping else roi
    y, outside = x, np.zeros((), bool)
    for (axis, (length, scale)), crop in zip(targets.items(), crops.reshape(2, -1).T, strict=True):
        size = x.shape[axis]
        if scale == 1 and (*crop,) == (0, 1):
            continue
        places = _source_places(size, length, scale, crop, coordinate_transformation_mode)
        if mode == "nearest":
            # Rounding first keeps an exact tie from falling to either side by chance.
            y = y.take(_ROUNDINGS[nearest_mode](places.round(9)).astype(np.intp), axis, mode="clip")
        else:
            y = _interpolate(y, axis, places, scale, call.attrs)
        if cropping:
            beyond = (places < 0) | (places > size - 1)
            outside = outside | beyond.reshape(-1, *(1,) * (x.ndim - axis - 1))
    if cropping:
        y = np.where(outside, extrapolation_value, y)
    if y.dtype != x.dtype and x.dtype.kind in "iu":
        y = np.rint(y).clip(limits(x.dtype).min, limits(x.dtype).max)
    return y.astype(x.dtype, copy=False)


def _old_shape(call: Call) -> TensorType:
    scales = call[1].known() if call.optional(1) else np.array(call.attrs["scales"] or [])
    return _resized_type(call[0], _targets(call[0].shape, scales, None, {}))


_OLD_MODES = {"mode": ("nearest", "linear")}


@operator("Upsample", since=7, shape=_old_shape, cost=vector(6), only=_OLD_MODES)
@operator("Resize", since=10, shape=_old_shape, cost=vector(6), only=_OLD_MODES)
def upsample(
    x: Array, scales_input: Array | None = None, *, mode: str = "nearest", scales: Ints = None
) -> Array:
    factors = np.array(scales) if scales_input is None else scales_input
    for axis, factor in enumerate(factors):
        attrs = {
            "mode": mode,
            "axes": [axis],
            "coordinate_transformation_mode": "asymmetric",
            "nearest_mode": "ceil" if factor < 1 else "floor",
        }
        x = bind("Resize", 18, [TensorType.of(x)], attrs).compute(x, None, np.array([factor]))
    return x
