"""Random numbers.

Devices draw from the CPU's generator, so that a seeded script gives the same values on a device
as on the CPU. A device that is seeded apart from the CPU gets a generator of its own.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from npucli.faces.torch import native

_own: dict[int, torch.Generator] = {}


def of_device(index: int) -> torch.Generator:
    return _own.get(index, torch.default_generator)


def follow_host(seed: int) -> None:
    """What `torch.manual_seed` does to the devices."""
    _own.clear()


def set_state(index: int, state: torch.Tensor) -> None:
    if torch.equal(state, torch.get_rng_state()):
        _own.pop(index, None)
    else:
        _own[index] = torch.Generator().set_state(state)


@contextmanager
def drawing_from(generator: torch.Generator) -> Iterator[None]:
    """Have CPU kernels, which use the CPU's generator, advance another."""
    if generator is torch.default_generator:
        yield
        return
    kept = torch.get_rng_state()
    torch.set_rng_state(generator.get_state())
    try:
        yield
    finally:
        generator.set_state(torch.get_rng_state())
        torch.set_rng_state(kept)


@contextmanager
def _by_shard(tracker: Any, spec: Any, generator: torch.Generator | None = None) -> Iterator[None]:
    """Ranks with the same shard of a DTensor draw the same numbers, and the others different."""
    index = native.current_device()
    with drawing_from(generator or of_device(index)):
        seed = int(torch.randint(1 << 62, (), device="cpu"))
    places = zip(spec.mesh.get_coordinate(), spec.placements, strict=True)
    shard = [place for place, placement in places if not placement.is_replicate()]
    kept = _own.copy()
    _own[index] = torch.Generator().manual_seed(hash((seed, *shard)))
    try:
        yield
    finally:
        _own.clear()
        _own.update(kept)


def serve_dtensor() -> None:
    """DTensor would move the offset of a Philox generator, and the CPU's has none."""
    from torch.distributed.tensor._random import OffsetBasedRNGTracker

    OffsetBasedRNGTracker._distribute_region = _by_shard
