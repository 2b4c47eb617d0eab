"""The geometry of a window that slides over the spatial axes, for convolution and pooling."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from types import EllipsisType

import numpy as np
from msgspec import Struct

from npucli.ops.declaration import require
from npucli.ops.tensors import Array, Shape
from npucli.text import counted

Ints = Sequence[int] | None
Index = tuple[EllipsisType | slice, ...]
AUTO_PADS = ("NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")


def trailing(cuts: Iterable[slice]) -> Index:
    """An index that applies the cuts to an array's last axes."""
    return (..., *cuts)


class Window(Struct, frozen=True):
    """Each field has an entry for each spatial axis."""

    in_size: Shape
    out_size: Shape
    kernel: Shape
    strides: Shape
    dilations: Shape
    before: Shape
    after: Shape

    @property
    def padded_size(self) -> Shape:
        """With the padding, and with whatever a last window that is rounded up hangs over."""
        return tuple(
            max(
                self.before[axis] + size + self.after[axis],
                (self.out_size[axis] - 1) * self.strides[axis]
                + (self.kernel[axis] - 1) * self.dilations[axis]
                + 1,
            )
            for axis, size in enumerate(self.in_size)
        )

    @property
    def interior(self) -> Index:
        """Where the input lies in the padded array."""
        return trailing(slice(b, b + n) for b, n in zip(self.before, self.in_size, strict=True))

    def pad(self, x: Array, fill: float = 0) -> Array:
        if self.padded_size == self.in_size:
            return x
        padded = np.full((*x.shape[: -len(self.kernel)], *self.padded_size), fill, x.dtype)
        padded[self.interior] = x
        return padded

    def taps(self, padded: Array) -> Iterator[Array]:
        """For each place in the kernel, the view of what it meets at every output position."""
        steps = list(zip(self.dilations, self.strides, self.out_size, strict=True))
        for place in itertools.product(*map(range, self.kernel)):
            cuts = [
                slice(at * dilation, at * dilation + (count - 1) * stride + 1, stride)
                for at, (dilation, stride, count) in zip(place, steps, strict=True)
            ]
            yield padded[trailing(cuts)]

    def patches(self, padded: Array) -> Array:
        """All the taps as one view, of shape (..., *kernel, *out_size)."""
        rank = len(self.kernel)
        spatial = padded.strides[-rank:]
        within = [step * n for step, n in zip(spatial, self.dilations, strict=True)]
        between = [step * n for step, n in zip(spatial, self.strides, strict=True)]
        return np.lib.stride_tricks.as_strided(
            padded,
            (*padded.shape[:-rank], *self.kernel, *self.out_size),
            (*padded.strides[:-rank], *within, *between),
            writeable=False,
        )


def per_axis(name: str, values: Ints, rank: int, default: int = 1) -> Shape:
    found = tuple(values) if values else (default,) * rank
    valid = len(found) == rank and min(found) >= default
    require(valid, f"{name} must be {counted(rank, 'number')} of at least {default}", list(found))
    return found


def slide(
    in_size: Shape,
    kernel_shape: Ints,
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> Window:
    rank = len(in_size)
    require(rank, "The input must have a batch, channels and at least one more axis", "fewer")
    require(auto_pad in AUTO_PADS, "auto_pad must be VALID, SAME_UPPER or SAME_LOWER", auto_pad)
    kernel = per_axis("The kernel's shape", kernel_shape, rank)
    strides, dilations = per_axis("strides", strides, rank), per_axis("dilations", dilations, rank)
    pads = per_axis("pads", None if auto_pad == "VALID" else pads, 2 * rank, 0)
    before, after, out_size = list(pads[:rank]), list(pads[rank:]), []
    for axis, (size, stride) in enumerate(zip(in_size, strides, strict=True)):
        span = (kernel[axis] - 1) * dilations[axis] + 1
        if auto_pad.startswith("SAME"):
            total = max((-(-size // stride) - 1) * stride + span - size, 0)
            before[axis] = (total + (auto_pad == "SAME_LOWER")) // 2
            after[axis] = total - before[axis]
        room = size + before[axis] + after[axis] - span
        count = (-(-room // stride) if ceil_mode else room // stride) + 1
        if ceil_mode and (count - 1) * stride >= size + before[axis]:
            count -= 1  # A window may not start in the padding behind the input.
        require(count > 0, f"The padded input must cover a window of {span}", span + room)
        out_size.append(count)
    return Window(in_size, tuple(out_size), kernel, strides, dilations, (*before,), (*after,))
