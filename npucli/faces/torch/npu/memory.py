"""The caching allocator's statistics and controls."""

from dataclasses import fields
from typing import Any

from npucli.faces.torch import failures, session
from npucli.faces.torch.allocator import CachingAllocator, Stat
from npucli.faces.torch.npu.devices import Which, _get_device_index, opened


def _allocator(device: Which) -> CachingAllocator:
    """An empty one for a device that is not open: asking must not open it."""
    now = session.current()
    with now.lock:
        now.collect()
    held = now.devices.get(_get_device_index(device))
    return held.allocator if held else CachingAllocator(lambda size: None, lambda handles: None)


def _stats(allocator: CachingAllocator) -> dict[str, dict[str, Stat]]:
    """A block is active until its stream has done with it, which here is until it is freed."""
    stats = {
        **dict.fromkeys(["allocation", "active"], allocator.blocks),
        **dict.fromkeys(["allocated_bytes", "active_bytes"], allocator.allocated),
        "requested_bytes": allocator.requested,
        "segment": allocator.segment_count,
        "reserved_bytes": allocator.reserved,
        "inactive_split": allocator.stranded_blocks,
        "inactive_split_bytes": allocator.stranded,
    }
    return {
        name: {"all": stat, "large_pool": stat.pools[0], "small_pool": stat.pools[1]}
        for name, stat in stats.items()
    }


def _each_stat(allocator: CachingAllocator) -> list[Stat]:
    return [stat for pools in _stats(allocator).values() for stat in pools.values()]


def _figures(stat: Stat) -> dict[str, int]:
    return {each.name: getattr(stat, each.name) for each in fields(Stat)}


def memory_stats_as_nested_dict(device: Which = None) -> dict[str, Any]:
    allocator = _allocator(device)
    found = {
        name: {pool: _figures(stat) for pool, stat in pools.items()}
        for name, pools in _stats(allocator).items()
    }
    return found | {"num_alloc_retries": allocator.retries, "num_ooms": allocator.failures}


def _flattened(nested: dict[str, Any], prefix: str = "") -> dict[str, int]:
    flat: dict[str, int] = {}
    for key, value in sorted(nested.items()):
        flat |= (
            _flattened(value, f"{prefix}{key}.")
            if isinstance(value, dict)
            else {prefix + key: value}
        )
    return flat


def memory_stats(device: Which = None) -> dict[str, int]:
    return _flattened(memory_stats_as_nested_dict(device))


def memory_allocated(device: Which = None) -> int:
    return _allocator(device).allocated.current


def max_memory_allocated(device: Which = None) -> int:
    return _allocator(device).allocated.peak


def memory_reserved(device: Which = None) -> int:
    return _allocator(device).reserved.current


def max_memory_reserved(device: Which = None) -> int:
    return _allocator(device).reserved.peak


def reset_peak_memory_stats(device: Which = None) -> None:
    for stat in _each_stat(_allocator(device)):
        stat.peak = stat.current


def reset_accumulated_memory_stats(device: Which = None) -> None:
    allocator = _allocator(device)
    for stat in _each_stat(allocator):
        stat.allocated = stat.freed = 0
    allocator.retries = allocator.failures = 0


def memory_summary(device: Which = None, abbreviated: bool = False) -> str:
    allocator = _allocator(device)
    lines = [
        f"PyTorch NPU memory summary, device ID {_get_device_index(device)}",
        f"NPU OOMs: {allocator.failures} | npuMalloc retries: {allocator.retries}",
        f"{'Metric':<20}|  Cur Usage  | Peak Usage  |  Tot Alloc  |  Tot Freed",
    ]
    for title, stat in (("Allocated", allocator.allocated), ("NPU reserved", allocator.reserved)):
        cells = (f"{failures.size(value):>12} " for value in _figures(stat).values())
        lines.append("|".join([f"{title} memory".ljust(20), *cells]))
    return "\n".join(lines) + "\n"


def empty_cache() -> None:
    now = session.current()
    with now.lock:
        now.collect()
        for device in now.devices.values():
            with now.calling("aclrtFree", device.index):
                device.allocator.empty_cache()


def mem_get_info(device: Which = None) -> tuple[int, int]:
    return opened(device).free_and_total_bytes()


def set_per_process_memory_fraction(fraction: float, device: Which = None) -> None:
    if not 0 <= fraction <= 1:
        raise ValueError(f"Invalid fraction value: {fraction}. Allowed range: 0~1")
    opened(device).allowed_bytes = int(fraction * mem_get_info(device)[1])


def get_per_process_memory_fraction(device: Which = None) -> float:
    allowed_bytes = opened(device).allowed_bytes
    return 1.0 if allowed_bytes is None else allowed_bytes / mem_get_info(device)[1]


def get_allocator_backend() -> str:
    return "native"


memory_cached, max_memory_cached = memory_reserved, max_memory_reserved
reset_max_memory_allocated = reset_max_memory_cached = reset_peak_memory_stats
