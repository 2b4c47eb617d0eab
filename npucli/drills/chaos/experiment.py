"""What one run of chaos is asked to be, with the defaults of a lone server and of a fleet."""

import math
import shlex
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from npucli.catalog.clusters import Cluster
from npucli.catalog.servers import Definition
from npucli.drills.chaos import fault_mix
from npucli.drills.chaos.fault_mix import MAX_DAYS, MAX_FAULTS, Strike
from npucli.drills.chaos.trace import Recorded
from npucli.drills.runbook.attendant import Runbook
from npucli.errors import BadInput
from npucli.text import counted
from npucli.units import DAY, HOUR, MINUTE, SECOND
from npucli.world.building import busy_jobs
from npucli.world.state import JobSpec

DEFAULT_DAYS = 30
# Faults a day on a lone server. The published rate is 0.0038 (419 in 54 days on 2,048 servers), at
# which a month would most often show nothing.
DEFAULT_RATE = 0.5
# A fleet's. Meta's restarts take 5 to 20 minutes (arXiv 2410.21680). The rest is ours.
_RESTART_US = 10 * MINUTE
_CHECKPOINT_EVERY_US, _CHECKPOINT_US = 1 * HOUR, 1 * MINUTE
_JOB_NODES = 16
_SPARE_SHARE = 0.04

# Who answers a fault. With `none`, only the scheduler does.
Responder = Runbook | Literal["crew", "none"]


class Experiment(Struct, frozen=True, kw_only=True):
    """What is None takes its default."""

    cluster: Cluster
    is_fleet: bool = False
    days: float | None = None
    # Faults a day, on all of the nodes together; or else a record to replay.
    rate: float | None = None
    independent: bool = False
    record: tuple[Recorded, ...] = ()
    responder: Responder | None = None
    spares: int | None = None
    job_nodes: int | None = None
    checkpoint_every_us: int | None = None
    checkpoint_us: int | None = None
    restart_us: int | None = None
    # Of each part.
    stock: int | None = None

    @property
    def definition(self) -> Definition:
        return self.cluster.groups[0].definition

    @property
    def node_count(self) -> int:
        return len(self.cluster.nodes())

    @property
    def servers(self) -> list[Definition]:
        """By node."""
        return list(self.cluster.nodes().values())

    @property
    def span_days(self) -> float:
        if self.days is not None or not self.record:
            return DEFAULT_DAYS if self.days is None else self.days
        return max(each.end_us or each.start_us for each in self.record) // DAY + 1

    @property
    def span_us(self) -> int:
        return round(self.span_days * DAY)

    @property
    def faults_per_day(self) -> float:
        if self.record:
            return sum(each.start_us < self.span_us for each in self.record) / self.span_days
        if self.rate is not None or not self.is_fleet:
            return DEFAULT_RATE if self.rate is None else self.rate
        return fault_mix.load_mix().fleet.faults_per_node_day * self.node_count

    @property
    def answered_by(self) -> Responder:
        return self.responder or ("crew" if self.is_fleet else "none")

    @property
    def responder_name(self) -> str:
        responder = self.answered_by
        if isinstance(responder, str):
            return responder
        return shlex.join(responder.command) or responder.controller or "none"

    @property
    def spare_count(self) -> int:
        usual = min(math.ceil(_SPARE_SHARE * self.node_count), self.node_count - 1)
        return usual if self.spares is None else self.spares

    def check(self) -> None:
        days, nodes = self.span_days, self.node_count
        if not 1 / 1440 <= days <= MAX_DAYS:
            hint = f"Give --days from 0.001 to {MAX_DAYS}."
            raise BadInput("bad_value", f"{days:g} days cannot be run.", hint)
        rate = self.faults_per_day
        if not (rate * days <= MAX_FAULTS and (rate > 0 or self.record)):
            hint = f"Give a rate above 0, and days that bring up to {MAX_FAULTS:,} faults in all."
            message = f"{days:g} days at {rate:g} faults a day cannot be run."
            raise BadInput("bad_value", message, hint)
        if self.record and nodes < (needed := fault_mix.nodes_needed(self.record)):
            message = f"The record needs {counted(needed, 'node')}, and the fleet has {nodes}."
            raise BadInput("bad_value", message, f"Give --nodes {needed} or more.")
        if (working := nodes - self.spare_count) < (self.job_nodes or 1):
            message = (
                f"{counted(nodes, 'node')} with {self.spare_count} spare leave {max(0, working)}"
            )
            message += f" for a job of {self.job_nodes or 1}."
            raise BadInput("bad_value", message, "--nodes counts the spares too: give more.")

    def strikes(self) -> list[Strike]:
        span_us, rate = self.span_us, self.faults_per_day
        if self.record:
            return fault_mix.replay(self.record, self.cluster.nodes(), span_us)
        if not self.is_fleet:
            return fault_mix.draw_for_server(self.definition, span_us, rate)
        return fault_mix.draw_for_fleet(self.servers, span_us, rate, independent=self.independent)

    def jobs(self) -> list[tuple[JobSpec, list[int]]]:
        """Each with its nodes. They fill each kind of node in order, up to its spares."""
        if not self.is_fleet:
            return [(self._with_costs(s, None, 0, 0), [0]) for s in busy_jobs(self.definition)]
        servers, size = self.servers, self.job_nodes or _JOB_NODES
        placed: list[tuple[JobSpec, list[int]]] = []
        for working in self._working_nodes(servers):
            for nodes in (working[first : first + size] for first in range(0, len(working), size)):
                spec = JobSpec(
                    name=f"train-{len(placed)}",
                    devices=tuple(slot.id for slot in servers[nodes[0]].slots),
                    nodes=len(nodes),
                    recovery="node",
                    backs_off=True,
                )
                usual = _CHECKPOINT_EVERY_US, _CHECKPOINT_US, _RESTART_US
                placed.append((self._with_costs(spec, *usual), nodes))
        return placed

    def _working_nodes(self, servers: list[Definition]) -> Iterator[list[int]]:
        """By kind. A spare stands in only for its own kind, so each has its share of them."""
        kinds: dict[tuple[str, int], list[int]] = {}
        for number, server in enumerate(servers):
            kinds.setdefault((server.chip.name, len(server.slots)), []).append(number)
        spares, left = self.spare_count, len(servers)
        for nodes in sorted(kinds.values(), key=len):
            own = round(spares * len(nodes) / left)
            spares, left = spares - own, left - len(nodes)
            yield nodes[: len(nodes) - own]

    def _with_costs(
        self, spec: JobSpec, every_us: int | None, checkpoint_us: int, restart_us: int
    ) -> JobSpec:
        spec = replace(spec, restart_us=restart_us if self.restart_us is None else self.restart_us)
        if spec.kind != "train":
            return spec
        if every_us := self.checkpoint_every_us or every_us:
            spec = replace(
                spec, checkpoint_steps=max(1, round(every_us / SECOND * spec.steps_per_s))
            )
        given_us = self.checkpoint_us
        return replace(spec, checkpoint_us=checkpoint_us if given_us is None else given_us)
