"""The baseline: overhead + max(flops / rate, bytes / bandwidth), with all three fitted."""

from collections.abc import Sequence

import numpy as np

from npucli.ops.tensors import Array
from npucli.profiler.calibration.cases import Case

_GRID = 13


def _demands(cases: Sequence[Case]) -> tuple[Array, Array]:
    """Microseconds at the chip's fp16 peak, and at its memory's rated bandwidth."""
    peaks = [c.chip.cores.ai_cores * c.chip.cores.clock_mhz * 8192 for c in cases]
    rates = [case.chip.memory.bandwidth_gb_s * 1e3 for case in cases]
    flops, sizes = np.array([(case.flops, case.size_bytes) for case in cases]).T
    return flops / peaks, sizes / rates


def roofline(seen: Sequence[Case], unseen: Sequence[Case]) -> Array:
    """Predict `unseen` from the best roofline for the same family of the same set in `seen`."""
    predicted = np.zeros(len(unseen))
    for key in {(case.name, case.family) for case in unseen}:
        own = [case for case in seen if (case.name, case.family) == key]
        overhead, compute, memory = _best(own or seen)
        chosen = [index for index, case in enumerate(unseen) if (case.name, case.family) == key]
        flops_us, bytes_us = _demands([unseen[index] for index in chosen])
        predicted[chosen] = overhead + np.maximum(compute * flops_us, memory * bytes_us)
    return predicted


def _best(cases: Sequence[Case]) -> Array:
    """The least mean absolute log error, on ever finer grids."""
    flops_us, bytes_us = _demands(cases)
    measured = np.log([case.measured_us for case in cases])
    centre, reach = np.log([20.0, 2.0, 3.0]), 5.0
    for _ in range(5):
        axes = [middle + np.linspace(-reach, reach, _GRID) for middle in centre]
        points = np.stack(np.meshgrid(*axes), -1).reshape(-1, 3)
        overhead, compute, memory = np.exp(points).T[..., None]
        times = overhead + np.maximum(compute * flops_us, memory * bytes_us)
        centre, reach = points[np.abs(np.log(times) - measured).mean(1).argmin()], reach / 3
    return np.exp(centre)
