"""Reading an image between its pixels."""

import itertools
import math

import numpy as np

from npucli.ops.costs import ai_cpu, vector
from npucli.ops.declaration import Call, operator, require
from npucli.ops.kernels.resize import cubic_weight
from npucli.ops.tensors import Array, TensorType


def _reflect(places: Array, low: float, high: float) -> Array:
    span = high - low
    return high - np.abs((places - low) % (2 * span) - span) if span else np.zeros_like(places)


def _taps(
    grid: Array, size: int, mode: str, padding: str, corners: int
) -> list[tuple[Array, Array]]:
    """Along one axis, the indices of the pixels that each place blends, with their weights."""
    places = (grid + 1) / 2 * (size - 1) if corners else ((grid + 1) * size - 1) / 2
    if mode == "nearest":
        taps = [(np.rint(places), np.ones_like(places))]
    else:
        cubic = mode.endswith("cubic")
        pixels = [np.floor(places) + step for step in (range(-1, 3) if cubic else range(2))]
        taps = [
            (at, cubic_weight(abs(at - places)) if cubic else 1 - abs(at - places)) for at in pixels
        ]
    if padding == "reflection":
        edges = (0.0, size - 1.0) if corners else (-0.5, size - 0.5)
        taps = [(np.rint(_reflect(at, *edges)), weight) for at, weight in taps]
    elif padding == "zeros":
        taps = [(at, np.where((at >= 0) & (at < size), weight, 0)) for at, weight in taps]
    return [(np.nan_to_num(at).clip(0, size - 1).astype(np.intp), weight) for at, weight in taps]


def _grid_shape(call: Call) -> TensorType:
    x, grid = call[0], call[1]
    fits = grid.ndim == x.ndim and (grid.shape[0], grid.shape[-1]) == (x.shape[0], x.ndim - 2)
    require(fits, f"The grid must hold points of {x.ndim - 2} coordinates for each image", grid)
    return TensorType(x.dtype, (*x.shape[:2], *grid.shape[1:-1]))


@operator(
    "GridSample",
    since=16,
    shape=_grid_shape,
    cost=vector(24),
    only={
        "mode": ("nearest", "linear", "bilinear", "cubic", "bicubic"),
        "padding_mode": ("zeros", "border", "reflection"),
    },
)
def grid_sample(
    x: Array,
    grid: Array,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Array:
    # A point's coordinates run from the last axis to the first.
    per_axis = [
        _taps(grid[..., -1 - axis], size, mode, padding_mode, align_corners)
        for axis, size in enumerate(x.shape[2:])
    ]
    images = np.arange(len(x)).reshape(-1, *(1,) * (x.ndim - 2))
    channels_last = np.moveaxis(x, 1, -1)
    total = np.zeros((*grid.shape[:-1], x.shape[1]))
    for corner in itertools.product(*per_axis):
        indices, weights = zip(*corner, strict=True)
        total += channels_last[(images, *indices)] * np.prod(weights, 0)[..., None]
    return np.moveaxis(total, -1, 1).astype(x.dtype)


def _bin_taps(
    start: float, extent: float, bins: int, samples: int, size: int
) -> list[tuple[Array, Array]]:
    count = samples or max(math.ceil(extent / bins), 1)
    places = start + (np.arange(bins * count) + 0.5) * extent / (bins * count)
    inside = (places >= -1) & (places <= size)
    places = places.clip(0, size - 1)
    low = places.astype(np.intp)
    share = places - low
    return [(low, (1 - share) * inside), (np.minimum(low + 1, size - 1), share * inside)]


def _regions_shape(call: Call) -> TensorType:
    x, regions = call[0], call[1]
    require(
        x.ndim == 4 and regions.shape[1:] == (4,), "RoiAlign takes images and boxes", call.operands
    )
    size = call.attrs["output_height"], call.attrs["output_width"]
    return TensorType(x.dtype, (regions.shape[0], x.shape[1], *size))


@operator(
    "RoiAlign",
    since=10,
    shape=_regions_shape,
    cost=ai_cpu(8),
    only={
        "mode": ("avg", "max"),
        "coordinate_transformation_mode": (None, "half_pixel", "output_half_pixel"),
    },
)
def roi_align(
    x: Array,
    regions: Array,
    images: Array,
    *,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    call: Call,
) -> Array:
    centred = coordinate_transformation_mode != "output_half_pixel" and call.opset >= 16
    y = np.empty((len(regions), x.shape[1], output_height, output_width), x.dtype)
    for result, region, image in zip(
        y, regions * spatial_scale - 0.5 * centred, images, strict=True
    ):
        extent = region[2:] - region[:2]
        width, height = extent if centred else np.maximum(extent, 1)
        rows = _bin_taps(region[1], height, output_height, sampling_ratio, x.shape[2])
        columns = _bin_taps(region[0], width, output_width, sampling_ratio, x.shape[3])
        corners = np.stack(
            [
                x[image][:, row[:, None], column] * np.outer(row_weight, column_weight)
                for (row, row_weight), (column, column_weight) in itertools.product(rows, columns)
            ]
        )
        per_bin = corners.shape[2] // output_height
        bins = corners.reshape(4, x.shape[1], output_height, per_bin, output_width, -1)
        result[...] = bins.sum(0).mean((2, 4)) if mode == "avg" else bins.max((0, 3, 5))
    return y
