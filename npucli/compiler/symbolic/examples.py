"""Choosing the sizes at which a model with open dimensions is compiled."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle

from npucli.compiler.signature import Declared, bound, is_total, open_dimensions
from npucli.ops.tensors import Shape

Shapes = dict[str, Shape]

# Primes, so that no sum, product or part of one is likely to be a model's fixed size. They stay
# below the 512 positions that many models have. Each row is a batch, then the other dimensions.
_PLAIN = ((23, 67, 79, 83, 89, 101, 103), (29, 71, 97, 107, 109, 113, 127))
_OTHER = ((17, 59, 73, 131, 137, 139), (19, 61, 149, 151, 157, 163))
# Networks that halve an image five times and join the levels need multiples of 32.
_ROUND = ((11, 19 * 32, 31 * 32, 37 * 32), (13, 23 * 32, 41 * 32, 43 * 32))


def examples(
    inputs: Sequence[Declared], like: Mapping[str, Shape] | None = None
) -> Iterator[tuple[Shapes, Shapes]]:
    """Pairs of shapes to try. Not every model takes them.

    Shapes to be `like` keep their sizes of 0 and 1, at which exported models branch, and show which
    dimensions go together.
    """
    if any(entry.sizes is None for entry in inputs):
        return
    named = [_named(entry, like[entry.name] if like else None) for entry in inputs]
    images = any(map(_is_image, named))
    for first, second in (_ROUND, _PLAIN) if images else (_PLAIN, _OTHER, _ROUND):
        yield _shapes(named, first, like), _shapes(named, second, like)


def _is_image(entry: Declared) -> bool:
    return entry.sizes is not None and len(entry.sizes) > 3 and isinstance(entry.sizes[-1], str)


def _named(entry: Declared, like: Shape | None) -> Declared:
    """Dimensions without a name are one if they are the same axis, and as far as known as long."""
    sizes: list[int | str] = []
    for axis, size in enumerate(entry.sizes or ()):
        if isinstance(size, int):
            sizes.append(size)
        elif like and axis == 1 and _is_image(entry):
            sizes.append(like[axis])  # Exporters leave the channels open, which the weights fix.
        elif like is None:
            sizes.append(size or f"axis {axis}")
        else:
            sizes.append(like[axis] if like[axis] < 2 else f"{size or axis} of {like[axis]}")
    return Declared(entry.name, entry.dtype, tuple(sizes))


def _shapes(
    inputs: Sequence[Declared], primes: Sequence[int], like: Mapping[str, Shape] | None
) -> Shapes:
    batches, lengths = open_dimensions(inputs)
    totals = _totals(inputs, lengths, like)
    free = [name for name in lengths if name not in totals]
    sizes = dict.fromkeys(batches, primes[0]) | dict(zip(free, cycle(primes[1:]), strict=False))
    sizes |= {name: sum(sizes[part] for part in free) + more for name, more in totals.items()}
    return {entry.name: entry.shape for entry in bound(inputs, sizes)}


def _totals(
    inputs: Sequence[Declared], lengths: Sequence[str], like: Mapping[str, Shape] | None
) -> dict[str, int]:
    """A decoder's mask is the sum of its other lengths, and so much more if one is fixed."""
    if len(lengths) not in (2, 3):
        return {}
    if like is None:
        return {name: 3 - len(lengths) for name in [*filter(is_total, lengths)][:1]}
    pairs = (pair for e in inputs for pair in zip(e.sizes or (), like[e.name], strict=True))
    now = {name: size for name, size in pairs if isinstance(name, str) and name in lengths}
    longest = max(lengths, key=lambda name: (now[name], is_total(name)))
    more = 2 * now[longest] - sum(now.values())
    return {longest: more} if more in (0, 1) else {}
