"""A drill at one seed, as plain data: its nodes, jobs, faults and solution."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from typing import Annotated

from msgspec import Meta, Struct

from npucli.catalog.alerts import Rules
from npucli.catalog.clusters import Cluster
from npucli.catalog.faults import Fault, Variant
from npucli.catalog.servers import Definition
from npucli.drills.scenario.schema import Action, Scenario
from npucli.world.injection import Injection
from npucli.world.state import JobSpec


class PlannedFault(Struct, frozen=True, kw_only=True):
    fault: Fault
    node: int = 0
    device: int
    # Its `after_us` counts from when the incident begins.
    how: Injection
    decoy: bool = False

    @property
    def variant(self) -> Variant:
        variants = self.fault.variant
        return next((each for each in variants if each.name == self.how.variant), variants[0])


class PlannedStep(Struct, frozen=True, kw_only=True):
    do: Action
    why: str
    device: int
    job: str
    core: int
    for_us: int
    unit: str = ""
    node: int = 0
    # In a cluster, the names of the nodes where the fault lies, as a set.
    nodes: str | None = None
    # The switch, rack or storage where it lies; or else whether it lies in the whole node.
    place: str | None = None
    is_node_wide: bool = False
    # What it sets or asks for: a port's settings, an option of hccn_tool, a level or a version.
    values: tuple[str, ...] = ()


class Plan(Struct, frozen=True, kw_only=True):
    """It names no file, so it can cross to a daemon."""

    scenario: Scenario
    # As the user gives it. With it, a trainee could play the solution first.
    seed: int
    # That of the first node; and if there are several, all of them.
    definition: Definition
    cluster: Cluster | None = None
    jobs: tuple[JobSpec, ...]
    # Each job's nodes. By default, the first node.
    placements: tuple[tuple[int, ...], ...] = ()
    faults: Annotated[tuple[PlannedFault, ...], Meta(min_length=1)]
    solution: tuple[PlannedStep, ...]
    # How long the jobs have run when the incident begins.
    calm_us: int
    # By default, those of the host that stages it.
    rules: Rules | None = None
    # Whether its jobs are pods; and what others do there before the operator comes.
    in_kubernetes: bool = False
    before: tuple[PlannedStep, ...] = ()

    def placed_jobs(self) -> list[tuple[JobSpec, tuple[int, ...]]]:
        return list(zip(self.jobs, self.placements or [(0,)] * len(self.jobs), strict=False))

    def name_of(self, node: int) -> str | None:
        """A lone server needs no name."""
        return list(self.cluster.nodes())[node] if self.cluster else None

    def fault_meant(self, number: int | None) -> PlannedFault:
        """The one that a file counts from 1, or by default the first real one."""
        real = (fault for fault in self.faults if not fault.decoy)
        return self.faults[number - 1] if number else next(real, self.faults[0])

    def by_cause(self) -> dict[tuple[int, int], PlannedFault]:
        """The faults by their node and their number there, which they get as they are armed."""
        numbers: dict[int, Iterator[int]] = defaultdict(lambda: count(1))
        return {(fault.node, next(numbers[fault.node])): fault for fault in self.faults}
