"""A chip as a kernel finds it: at some clock, with some cores masked."""

from typing import Any

from npucli.catalog.chips import Chip
from npucli.errors import NotReady


class Conditions:
    """The chip's figures under one launch's conditions. Bandwidths are bytes a microsecond."""

    def __init__(
        self, chip: Chip, clock_mhz: float | None = None, cores: tuple[int, ...] | None = None
    ) -> None:
        self.chip = chip
        self.pipes = chip.pipes
        self.timing = chip.timing
        self.clock_mhz = clock_mhz or chip.cores.clock_mhz
        self.core_ids = tuple(range(chip.cores.ai_cores)) if cores is None else cores
        self.cube_cores = len(self.core_ids)
        if not self.cube_cores:
            hint = "Reset the device, or replace its card."
            raise NotReady("no_cores", "Every AI core is masked.", hint, layer="compiler")
        # Vector cores belong to an AI core, and are masked with it.
        separate = chip.cores.vector_cores // chip.cores.ai_cores if chip.pipes.fixpipe else 1
        self.vectors_per_cube = max(1, separate)
        self.vector_cores = self.cube_cores * self.vectors_per_cube
        # Memory has its own clock; L2 follows the cores'.
        self.memory_rate = chip.memory.bandwidth_gb_s * 1e3 * chip.timing.memory_efficiency
        ports = chip.pipes.gm_to_l1 * chip.cores.ai_cores
        self.l2_rate = ports * self.clock_mhz * chip.timing.l2_efficiency
        self.l2_bytes = chip.buffers.l2_bytes * chip.timing.l2_usable
        # The plans that have been made for these conditions so far.
        self.plans: dict[object, Any] = {}
        self._fewer: dict[int, Conditions] = {}

    def on_cores(self, count: int) -> "Conditions":
        """As a kernel finds the chip that starts no more than so many of its AI cores."""
        if count >= self.cube_cores:
            return self
        if count not in self._fewer:
            self._fewer[count] = Conditions(self.chip, self.clock_mhz, self.core_ids[:count])
        return self._fewer[count]

    def cube_start_us(self, relays: bool) -> float:
        """What one AI core adds to a launch. A kernel that `relays` starts its vector cores too."""
        vectors_us = self.vectors_per_cube * self.timing.vector_start_us if relays else 0.0
        return self.timing.cube_start_us + vectors_us

    def macs_per_cycle(self, dtype: str) -> float:
        """One cube's peak."""
        cores = self.chip.cores
        m, k, n = cores.cube_int8 if dtype.endswith("int8") else cores.cube_fp16
        narrow = dtype.endswith(("int8", "16"))
        return m * k * n * (1 if narrow else self.pipes.cube_fp32_rate)

    def lanes(self, item_bytes: int) -> float:
        """Elements that one vector unit takes in a cycle."""
        return self.chip.cores.vector_lanes_fp16 * 2 / max(2, item_bytes)
