"""What a transfer costs, when the cores share L2 and memory."""

from msgspec import Struct

from npucli.compiler.codegen.conditions import Conditions
from npucli.compiler.codegen.plan import Loop


class Misses(Struct, frozen=True):
    """The bytes of one kernel that L2 does not serve."""

    # Operands that are not in L2 when the kernel starts.
    read_bytes: float
    # What its results push out to memory.
    written_bytes: float


def _mean_us(
    total_bytes: float, missed_bytes: float, hit_us: float, miss_us: float, exposure: float = 1
) -> float:
    """The time of the average byte, from those of one that hits and one that misses."""
    hits_us, misses_us = max(0.0, total_bytes - missed_bytes) * hit_us, missed_bytes * miss_us
    hidden_us = (1 - exposure) * min(hits_us, misses_us)
    return (hits_us + misses_us - hidden_us) / total_bytes if total_bytes else 0.0


class Bus:
    """A transfer takes the longer of its core's own port and its share of the whole chip's.

    Hits and misses queue behind one another, so their times add, in part. They are spread evenly
    over the kernel's transfers. L2 takes writes on a path of their own, so results hold up loads
    only where they reach memory.
    """

    def __init__(self, loop: Loop, conditions: Conditions, misses: Misses) -> None:
        pipes, clock = conditions.pipes, conditions.clock_mhz
        job_bytes = loop.head_bytes + loop.steps * sum(loop.load_bytes)
        self.loaded_bytes = loop.cores * loop.resident_bytes + loop.jobs * job_bytes
        self.stored_bytes = loop.jobs * loop.strips * loop.store_bytes
        self.missed_bytes = misses.read_bytes + loop.reread_bytes
        self.memory_bytes = self.missed_bytes + misses.written_bytes

        hit_us, miss_us = 1 / conditions.l2_rate, 1 / conditions.memory_rate
        costs = hit_us * loop.hit_cost, miss_us * loop.miss_cost
        self._read_us = _mean_us(self.loaded_bytes, self.missed_bytes, *costs, loop.exposure)
        self._write_us = _mean_us(self.stored_bytes, misses.written_bytes, hit_us, miss_us)
        # What a job's results take from the bus while the next job loads.
        self._results_us = misses.written_bytes / loop.jobs * miss_us + loop.relay_bytes * hit_us
        streams = loop.template == "stream"
        self._load_rate = (pipes.gm_to_ub if streams else pipes.gm_to_l1) * clock
        self._store_rate = pipes.ub_to_gm * clock * (1 if streams else conditions.vectors_per_cube)
        if loop.exit == "fixpipe":
            self._store_rate = pipes.l0c_out * clock
        self._clock = clock

    def load_us(self, size_bytes: float, cycles: float, sharers: int, results: float = 0) -> float:
        """`cycles` issue the load; `results` is the share of a job's stores that it overlaps."""
        shared = (size_bytes * self._read_us + results * self._results_us) * sharers
        return max(size_bytes / self._load_rate + cycles / self._clock, shared)

    def shared_us(self, size_bytes: float) -> float:
        """How long a load takes of the whole chip's bandwidth."""
        return size_bytes * self._read_us

    def store_us(self, size_bytes: float, sharers: int) -> float:
        return size_bytes * max(1 / self._store_rate, self._write_us * sharers)
