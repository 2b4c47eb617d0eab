"""What the figures in PyTorch's out-of-memory message say about the reason."""

import re

from npucli.units import GIB, MIB

_UNITS = {"bytes": 1, "KiB": 1024, "MiB": MIB, "GiB": GIB}
_SIZE = rf"(\d+(?:\.\d+)?) ({'|'.join(_UNITS)})"
_FIGURES = (
    f"allocate {_SIZE}",
    *(f"{_SIZE} {word}" for word in ("total", "already allocated", "free", "reserved")),
)
# Shares of the device's memory (ours). The runtime and HCCL's buffers take a few GiB outside the
# allocator in any job.
_HELD_ELSEWHERE = 0.2
_IDLE_IN_CACHE = 0.05


def explain_memory(message: str) -> tuple[str, str] | None:
    """The reason and the next step, if the message has all its figures."""
    found = [re.search(figure, message) for figure in _FIGURES]
    sizes = [float(match[1]) * _UNITS[match[2]] for match in found if match]
    if len(sizes) < len(_FIGURES):
        return None
    asked, total, allocated, free, reserved = sizes
    outside, idle = total - reserved - free, reserved - allocated
    holds = (
        f"This process's allocator holds {reserved / GIB:.2f} of {total / GIB:.2f} GiB and"
        f" {_size(free)} is free"
    )
    if asked > total:
        reason = f"It asked for {_size(asked)} at once, and the device has {_size(total)}."
        return reason, "Find the tensor of that size: lower the batch or the sequence length."
    if outside > _HELD_ELSEWHERE * total and outside + free >= asked:
        return (
            f"{holds}, so about {_size(outside)} is held outside it. It is not fragmentation.",
            "Look for another process on the device (`npu-smi info`; here, `npu mem list`).",
        )
    if idle >= asked and idle > _IDLE_IN_CACHE * total:
        return (
            f"{holds}. {_size(idle)} of its share is idle, yet has no piece of {_size(asked)}:"
            " this is fragmentation.",
            "Set PYTORCH_NPU_ALLOC_CONF=expandable_segments:True.",
        )
    return (
        f"{holds}, so the job itself needs more than the device has.",
        "Lower the batch, the sequence length or the cache, or use more devices.",
    )


def _size(size_bytes: float) -> str:
    if size_bytes < GIB:
        return f"{size_bytes / MIB:.0f} MiB"
    return f"{size_bytes / GIB:.{0 if size_bytes >= 10 * GIB else 1}f} GiB"
