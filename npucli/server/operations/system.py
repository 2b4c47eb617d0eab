"""A node's operating system: its services, its driver, and what its logs are made from."""

import os
from typing import Literal

from msgspec import Struct

from npucli.errors import NotFound, NotReady, suggest
from npucli.node import repairs
from npucli.node.node import Node
from npucli.node.selection import Which
from npucli.node.system import SERVICES
from npucli.server import events
from npucli.server.caller import Role
from npucli.server.operation import Operations, operation
from npucli.server.operations.history import journal_for
from npucli.server.transactions import Pending, while_working
from npucli.sip import admission
from npucli.store.censored import CensoredJournal
from npucli.store.journal import Entry, Journal
from npucli.units import HOUR
from npucli.world import registry
from npucli.world.events import JobLine
from npucli.world.state import Job
from npucli.world.world import World

Action = Literal["start", "stop", "restart", "enable", "disable"]
Doing = Literal["stepping", "collective", "data", "storage"]
Log = Literal["kernel-log", "device-log", "job-logs"]

_EVENTS: dict[Action, type[events.ServiceStarted]] = {
    "start": events.ServiceStarted,
    "stop": events.ServiceStopped,
    "restart": events.ServiceRestarted,
    "enable": events.ServiceEnabled,
    "disable": events.ServiceDisabled,
}
# How long a node has been up when its world is made (ours).
_UP_AT_FIRST_US = 2 * HOUR
# What lies further back has been rotated out of the logs.
_MOST_ENTRIES = 20_000
_MOST_TEXT = 2000


class Service(Struct, frozen=True, kw_only=True):
    unit: str
    description: str
    active: bool
    enabled: bool
    since_us: int


class SystemStatus(Struct, frozen=True, kw_only=True):
    booted_us: int
    driver_loaded: bool
    kernel: str
    # A service that has taken nearly all of the memory, and what the disk has run out of.
    swollen: str | None
    disk_lacks: Literal["space", "inodes"] | None
    services: list[Service]


class LocalRanks(Struct, frozen=True, kw_only=True):
    """A job's part on one node, and the pace that it has kept since `since_us`."""

    job: str
    pid: int | None
    first_rank: int
    rank_count: int
    devices: tuple[int, ...] = ()
    nodes: tuple[int, ...] = ()
    # What `py-spy` would find the process doing.
    doing: Doing = "stepping"
    since_us: int
    steps: float
    steps_per_s: float


class Records(Struct, frozen=True, kw_only=True):
    now_us: int
    # When the node first started, and last.
    first_boot_us: int
    booted_us: int
    # Pass it as `after` to read on from there.
    last: int
    entries: list[Entry]
    jobs: list[LocalRanks]


class SystemOperations(Operations):
    subject = "system"

    @operation(Role.READER)
    def status(self) -> SystemStatus:
        """The node's services, and whether its driver is loaded."""
        with self.local.look() as world:
            node = self.local.one_node(world)
            booted_us = node.system.booted_us or _first_boot_us(world)
            services = [
                Service(
                    unit=unit,
                    description=description,
                    active=unit not in node.system.stopped and node.state == "up",
                    enabled=unit not in node.system.disabled,
                    since_us=node.system.changed_us.get(unit, booted_us),
                )
                for unit, description in SERVICES.items()
            ]
            return SystemStatus(
                booted_us=booted_us,
                driver_loaded=node.driver.is_loaded,
                kernel=node.system.kernel,
                swollen=node.system.swollen,
                disk_lacks=node.system.disk_lacks,
                services=services,
            )

    @operation(Role.OPERATOR)
    def control(self, unit: str, action: Action) -> None:
        """Act on a service. A node whose kubelet is stopped takes no new jobs."""
        if unit not in SERVICES:
            hint = f"{suggest(unit, SERVICES)}Known: {', '.join(SERVICES)}."
            raise NotFound("no_such_service", f"There is no service {unit!r}.", hint)
        with self._change_node() as node:
            node.require_up()
            system = node.system
            listed = system.disabled if action in ("enable", "disable") else system.stopped
            is_listed = action in ("stop", "disable")
            if action == "restart" or is_listed != (unit in listed):
                listed[:] = sorted({*listed, unit} if is_listed else {*listed} - {unit})
                if listed is system.stopped:
                    system.changed_us[unit] = node.now_us
                    system.swollen = None if system.swollen == unit else system.swollen
                node.record(_EVENTS[action](unit), [], f"systemctl {action} {unit}")

    @operation(Role.OPERATOR)
    def load_driver(self, loaded: bool) -> None:
        """Unload the idle driver, which hides every device, or load it, which resets them."""

        def begin(world: World) -> Pending:
            node = self.local.one_node(world)
            node.require_up()
            devices = node.select(None)
            if loaded and not node.system.has_driver:
                message = f"The driver was not built for kernel {node.system.kernel}."
                hint = f"Install it again: `npu set driver-version {node.driver.version}`."
                raise NotReady("no_driver", message, hint)
            if loaded and not node.driver.is_loaded:
                node.record(events.DriverLoaded(), devices, "loaded the driver")
                repairs.begin_reset(node, [d for d in devices if node.driver.is_on_bus(d)])
            elif not loaded and node.driver.is_loaded:
                admission.require_idle(node.sip, devices, "End that work.", buffers_count=False)
                node.record(events.DriverUnloaded(), devices, "unloaded the driver")
            node.driver.set_loaded(loaded)
            return while_working(node, devices)

        self.local.timed("the driver", begin, lambda world: None)

    @operation(Role.READER)
    def records(self, *, after: int = 0, job: str | None = None) -> Records:
        """The journal's entries that a node's logs are made from. None tells a hidden cause.

        `job` adds one that once ran here and has moved on.
        """
        with self.local.look() as world:
            node, first_boot_us = self.local.one_node(world), _first_boot_us(world)
            journal = journal_for(self.local.role, world)
            jobs, last = registry.jobs_of(world, node), journal.last_number()
            moved = [found] if job and (found := registry.job_named(world, job)) else []
            told = {each.number: each for each in (*jobs, *moved)}.values()
            return Records(
                now_us=world.now_us,
                first_boot_us=first_boot_us,
                booted_us=node.system.booted_us or first_boot_us,
                last=last,
                entries=_entries(journal, node, [*told], after) if last > after else [],
                jobs=[_local_ranks(node, job) for job in jobs],
            )

    @operation(Role.READER)
    def note_read(self, log: Log, devices: Which = None) -> None:
        """Say that the caller has read one of a node's logs, which a drill counts as evidence."""
        with self.local.look() as world:
            node = self.local.one_node(world)
            self.local.shows(world, log, [node.number], self.local.selected(world, devices))

    @operation(Role.OPERATOR)
    def log(self, sender: str, text: str) -> None:
        """Put a line in the node's system log."""
        with self._change_node(settle=False) as node:
            node.record(events.Logged(_kept(sender)), [], _kept(text))

    @operation(Role.OPERATOR)
    def note_webhook(self, url: str, body: str) -> None:
        """Record a call to a webhook, such as one that pages somebody. Nothing is sent."""
        with self._change_node(settle=False) as node:
            event = events.WebhookCalled(_kept(url), _kept(body))
            node.record(event, [], f"called the webhook {event.url}")

    @operation(Role.OPERATOR)
    def note_unsimulated(self, line: str) -> None:
        """Record a command that failed because it is not simulated."""
        with self._change_node(settle=False) as node:
            node.record(events.NotSimulated(_kept(line)), [], f"not simulated: {_kept(line)}")

    @operation(Role.OPERATOR)
    def disk(self) -> str:
        """A name for the node's disk, which is another once the node is made anew."""
        with self._look_at_node() as node:
            if node.system.disk:
                return node.system.disk
        with self._change_node(settle=False) as node:
            node.system.disk = node.system.disk or os.urandom(8).hex()
            return node.system.disk


def _kept(text: str) -> str:
    return text[:_MOST_TEXT].encode(errors="replace").decode()


def _first_boot_us(world: World) -> int:
    return world.journal.first_time_us() - _UP_AT_FIRST_US


def _entries(
    journal: Journal | CensoredJournal, node: Node, jobs: list[Job], after: int
) -> list[Entry]:
    found = journal.entries(
        ["command", "event", "job"], nodes=[node.number], after_number=after, last=_MOST_ENTRIES
    )
    # What concerns all the ranks of a job is filed under its first node.
    for job in (job for job in jobs if job.spec.nodes > 1):
        lines = journal.entries(["job"], job=job.number, after_number=after)
        found += [e for e in lines if e.node != node.number and e.expect(JobLine).rank is None]
    told = (entry for entry in found if not entry.is_a(events.ClockAdvanced))
    return sorted(told, key=lambda entry: entry.number)


def _doing(node: Node, job: Job) -> Doing:
    if job.on(node.number).stuck_on is not None:
        return "data"
    return "storage" if job.awaits_storage else "stepping" if job.steps_per_s else "collective"


def _local_ranks(node: Node, job: Job) -> LocalRanks:
    process = node.sip.processes.get(job.on(node.number).process)
    return LocalRanks(
        job=job.spec.name,
        pid=process.pid if process else None,
        first_rank=job.first_rank_on(node.number),
        rank_count=job.rank_count,
        devices=job.devices_on(node.number),
        nodes=tuple(job.nodes),
        doing=_doing(node, job),
        since_us=job.since_us,
        steps=job.steps,
        steps_per_s=job.steps_per_s,
    )
