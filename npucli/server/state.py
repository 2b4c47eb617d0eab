"""The records that a caller builds to start a job."""

from npucli.world.state import JobSpec, Rank

__all__ = ["JobSpec", "Rank"]
