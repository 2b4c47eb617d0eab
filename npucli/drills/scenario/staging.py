"""Setting a plan up on a server, and what the drill then keeps about itself there."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from npucli.catalog.alerts import Rules, load_rules
from npucli.catalog.clusters import Cluster
from npucli.drills.scenario.answers import Answer
from npucli.drills.scenario.plan_records import Plan, PlannedFault
from npucli.server import Caller, LocalServer
from npucli.store.documents import WORLD
from npucli.store.journal import Entry
from npucli.units import HOUR, MINUTE
from npucli.world import building, injection, jobs, registry, tickets
from npucli.world.clock import HostTime
from npucli.world.events import AlertFired
from npucli.world.monitor import Monitor, monitor, set_rules
from npucli.world.simulation import Simulation
from npucli.world.world import MONITOR_DOCUMENT

Mode = Literal["solo", "live", "runbook"]

ENGINE = Caller(knows_drill=True)
LONGEST_LIVE_REPAIR_US = 2 * MINUTE
# How long after the last fault a page is waited for.
_PAGE_WITHIN_US = 6 * HOUR
_DOCUMENT = "rehearsal"


class Rehearsal(Struct, kw_only=True):
    plan: Plan
    mode: Mode
    # The name would give the cause away to one who did not choose it.
    is_named: bool
    # So would the seed, with which the drill can be played elsewhere.
    tells_seed: bool = False
    # When the incident begins.
    begins_us: int
    # The journal's last entry before the operator came, and when that was.
    staged_entry: int = 0
    staged_us: int = 0
    # When the operator left, if the clock was run on before the grading.
    ended_us: int | None = None
    hints_taken: int = 0
    answer: Answer | None = None
    # The causes that were named beside it.
    also: list[Answer] = []

    @property
    def answers(self) -> list[Answer]:
        return [self.answer, *self.also] if self.answer else []


def rehearsal_of(world: Simulation) -> Rehearsal | None:
    return staged(world) if world.documents.has(WORLD, _DOCUMENT) else None


def staged(world: Simulation) -> Rehearsal:
    """Of a world that `stage` has set up."""
    return world.documents.get(WORLD, _DOCUMENT, Rehearsal)


def _surround(server: LocalServer, plan: Plan, mode: Mode, virtual: bool) -> None:
    """Make the nodes with their jobs, under a scheduler and alert rules, and sealed."""
    clock: Literal["real", "manual"] = "real" if mode == "live" else "manual"
    server.state.init_cluster(plan.cluster or Cluster.of(plan.definition), clock=clock)
    with ExitStack() as stack:
        hosts = [stack.enter_context(server.stand_in(job.name, virtual)) for job in plan.jobs]
        with server.change() as world:
            for (spec, nodes), host in zip(plan.placed_jobs(), hosts, strict=True):
                jobs.start(world, spec, nodes, host)
            world.settle()
            building.warm_up(world, [world.node(number) for number in range(world.node_count)])
            watch(world, mode, plan.rules)
            if wanted := plan.scenario.tickets:
                desk = tickets.desk(world)
                desk.delays_us = (wanted.delay_us,) if wanted.delay_us else desk.delays_us
                desk.shelves = dict(wanted.stock)


def watch(world: Simulation, mode: Mode, rules: Rules | None = None) -> None:
    """Put a world and its jobs under a scheduler and alert rules."""
    world.documents.put(WORLD, MONITOR_DOCUMENT, Monitor(is_live=mode == "live"))
    set_rules(world, load_rules() if rules is None else rules)
    for job in registry.all_jobs(world):
        job.is_scheduled = True
    for number in range(world.node_count):
        world.touch(number)


def arm(world: Simulation, faults: Sequence[PlannedFault], after_us: int) -> None:
    """On each node, the causes get the numbers 1, 2, ... in this order."""
    for planned in faults:
        how = replace(planned.how, after_us=after_us + planned.how.after_us)
        injection.arm(world, world.node(planned.node), planned.fault, planned.device, how)
    world.settle()


def stage(
    server: LocalServer,
    plan: Plan,
    mode: Mode,
    *,
    virtual: bool,
    is_named: bool = False,
    tells_seed: bool = False,
    after_us: int = 0,
    speed: float = 1.0,
    real_tools: bool = False,
) -> None:
    """Set a drill up, and bring it to its page: unless it is live, or a cluster must keep pace."""
    _surround(server, plan, mode, virtual)
    with server.change() as world:
        after_us = after_us if mode == "live" else plan.calm_us
        begins_us = world.now_us + after_us
        rehearsal = Rehearsal(
            plan=plan, mode=mode, is_named=is_named, tells_seed=tells_seed, begins_us=begins_us
        )
        world.documents.put(WORLD, _DOCUMENT, rehearsal)
        monitor(world).real_tools = real_tools
        arm(world, plan.faults, after_us)
        if mode == "live":
            world.clock.wait, world.clock.speed = True, speed
            world.clock.host = HostTime.now()
            for number in range(world.node_count):
                world.node(number).workshop.longest_us = LONGEST_LIVE_REPAIR_US
        elif not plan.in_kubernetes:
            world.run_until(_foresee_page(world, rehearsal))
        rehearsal.staged_entry, rehearsal.staged_us = world.journal.last_number(), world.now_us


def last_onset_us(rehearsal: Rehearsal) -> int:
    return rehearsal.begins_us + max(fault.how.after_us for fault in rehearsal.plan.faults)


def latest_page_us(rehearsal: Rehearsal) -> int:
    """When a person calls, or else when the wait for an alert is given up."""
    if (after_us := rehearsal.plan.scenario.paged_after_us) is not None:
        return rehearsal.begins_us + after_us
    return last_onset_us(rehearsal) + _PAGE_WITHIN_US


def page_of(world: Simulation, rehearsal: Rehearsal) -> Entry | None:
    """The alert that wakes the operator, once it has fired."""
    plan = rehearsal.plan
    if plan.scenario.paged_after_us is not None and rehearsal.mode != "live":
        return None
    real = [fault.how.after_us for fault in plan.faults if not fault.decoy]
    # A live drill skips nothing, so the team is woken by whichever alert comes first.
    wanted = None if rehearsal.mode == "live" else plan.scenario.paged_by
    for entry in world.journal.entries(
        ["event"], since_us=rehearsal.begins_us + min(real, default=0)
    ):
        if (fired := entry.read(AlertFired)) and (
            wanted or fired.alert
        ).lower() == fired.alert.lower():
            return entry
    return None


def _foresee_page(world: Simulation, rehearsal: Rehearsal) -> int:
    """Where no alert would ever fire, the briefing is all that the operator gets."""
    by_us = latest_page_us(rehearsal)
    if rehearsal.plan.scenario.paged_after_us is not None:
        return by_us
    paged_us = world.draft().run_to(lambda future: bool(page_of(future, rehearsal)), by_us)
    return paged_us or last_onset_us(rehearsal)
