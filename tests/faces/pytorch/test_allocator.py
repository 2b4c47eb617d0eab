"""The caching allocator by itself, which needs no PyTorch."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npucli.faces.torch.allocator import CachingAllocator, Exhausted
from npucli.units import MIB


class Device:
    def __init__(self, capacity):
        self.capacity, self.held, self.numbers = capacity, {}, itertools.count()

    def take(self, size):
        if sum(self.held.values()) + size > self.capacity:
            return None
        self.held[handle := str(next(self.numbers))] = size
        return handle

    def give(self, handles):
        for handle in handles:
            del self.held[handle]


def allocator_on(device, settings=""):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTORCH_NPU_ALLOC_CONF", settings)
        return CachingAllocator(device.take, device.give)


@pytest.mark.parametrize(
    ("requested", "allocated", "reserved"),
    [
        (4, 512, 2 * MIB),
        (512, 1024, 2 * MIB),
        (MIB, MIB + 512, 20 * MIB),
        (12 * MIB, 12 * MIB + 512, 14 * MIB),
        (13 * MIB, 14 * MIB, 14 * MIB),
    ],
)
def test_sizes_are_those_of_the_real_one(requested, allocated, reserved):
    allocator = allocator_on(Device(1 << 40))
    allocator.allocate(requested)
    assert (allocator.allocated.current, allocator.reserved.current) == (allocated, reserved)


@settings(max_examples=60)
@given(
    st.sampled_from(["", "expandable_segments:True", "max_split_size_mb:32"]),
    st.lists(st.integers(-4, 4096) | st.integers(-4, 0) | st.integers(1, 60 * MIB), min_size=10),
)
def test_blocks_never_overlap_and_all_memory_returns(settings, moves):
    device, live = Device(200 * MIB), []
    allocator = allocator_on(device, settings)
    for move in moves:
        if move == 0:
            allocator.empty_cache()
        elif move < 0 and live:
            allocator.free(live.pop(move % len(live)))
        elif move > 0:
            try:
                live.append(allocator.allocate(move))
            except Exhausted:
                continue
        for a, b in itertools.pairwise(sorted(live, key=lambda block: block.address)):
            assert a.address + a.size <= b.address
        for block in live:
            ends = ((s.address, s.address + s.size) for s in allocator.segments)
            shared = (min(b, block.address + block.size) - max(a, block.address) for a, b in ends)
            assert sum(size for size in shared if size > 0) == block.size
        assert allocator.reserved.current == sum(device.held.values())
        assert allocator.segment_count.current == len(device.held)
        for small, pool in enumerate(allocator.allocated.pools):
            assert pool.current == sum(block.size for block in live if block.small == small)
        if "expandable" not in settings:
            used = [
                segment.size
                for segment in allocator.segments
                if any(0 <= block.address - segment.address < segment.size for block in live)
            ]
            assert allocator.stranded.current == sum(used) - allocator.allocated.current
    for block in live:
        allocator.free(block)
    allocator.empty_cache()
    assert (device.held, allocator.allocated.current) == ({}, 0)


@pytest.mark.parametrize("settings", ["expandable_segments:True", "max_split_size_mb:32"])
def test_the_usual_remedies_cure_fragmentation(settings):
    def fragment(allocator):
        allocator.free(allocator.allocate(80 * MIB))
        allocator.allocate(2 * MIB)
        allocator.allocate(90 * MIB)

    with pytest.raises(Exhausted):
        fragment(allocator_on(Device(120 * MIB)))
    fragment(allocator_on(Device(120 * MIB), settings))
