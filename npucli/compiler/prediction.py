"""Predicting which way an If or a Loop goes, so that its kernels can be queued ahead.

Ours: nothing published says that the real runtime does this. It changes times, and never a result.
"""

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from npucli.ops import work

HIT, FLUSH = "Predicted", "Flush"


class Predictor:
    """Each branch has a counter from 0 to 3, so one surprise does not change a habit."""

    def __init__(self) -> None:
        self._counters: dict[int, int] = {}

    def decide(self, branch: object, taken: bool) -> tuple[str, work.Work]:
        """The step that a decision adds. After a miss, the AI CPU refills the queue."""
        count = self._counters.get(id(branch), 2)
        self._counters[id(branch)] = min(count + 1, 3) if taken else max(count - 1, 0)
        return (HIT, work.View()) if taken == (count >= 2) else (FLUSH, work.AiCpu(operations=1))


class Prediction(Struct, frozen=True):
    decisions: int
    misses: int
    hit_rate: float

    @classmethod
    def of(cls, steps: Iterable[str]) -> "Prediction | None":
        """From the types of a run's kernels. None if it decided nothing."""
        counts = Counter(steps)
        decisions = counts[HIT] + counts[FLUSH]
        return (
            cls(decisions, counts[FLUSH], round(counts[HIT] / decisions, 4)) if decisions else None
        )

    def __str__(self) -> str:
        return f"predicted, {self.hit_rate:.0%} hit: {self.misses} of {self.decisions} missed"
