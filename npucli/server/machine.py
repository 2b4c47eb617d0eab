"""The server as one transaction sees it, and the event loop that moves it through time."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from npucli.catalog.servers import Definition
from npucli.driver.device import Driver
from npucli.driver.state import Hardware
from npucli.errors import BadInput, NotFound
from npucli.host import processes as host
from npucli.server.clock import LAST_US, Clock
from npucli.server.interface import Card, Which
from npucli.server.state import Causes, Leases, Workload, Workshop
from npucli.sip.manager import Sip
from npucli.sip.state import Process
from npucli.store.database import Database
from npucli.store.documents import Documents
from npucli.store.journal import Journal

if TYPE_CHECKING:
    from npucli.server.exercise.state import Exercise

# A state that holds this document is in a drill.
DRILL_DOCUMENT = "drill"
# Far more rounds than any chain of consequences takes.
_MOST_ROUNDS = 100


class Machine:
    def __init__(self, database: Database, documents: Documents, actor: str | None = None) -> None:
        self.database = database
        self.documents = documents
        self.actor = actor
        self.journal = Journal(database.connection)
        self.clock = documents.get("clock", Clock)
        self.definition = documents.constant("definition", Definition)
        self.driver = Driver(self.definition, documents.get("hardware", Hardware))
        self.sip = Sip(self.driver, database, documents, lambda: self.clock.now_us)
        # Processes that we started for jobs which have now ended; stopped after the commit.
        self.spent_stand_ins: list[host.HostProcess] = []
        # Jobs that the scheduler restarted, and that get their process after the commit.
        self.wanted_stand_ins: list[str] = []

    @cached_property
    def workload(self) -> Workload:
        return self.documents.get("workload", Workload)

    @cached_property
    def causes(self) -> Causes:
        return self.documents.get("causes", Causes)

    @cached_property
    def workshop(self) -> Workshop:
        return self.documents.get("workshop", Workshop)

    @cached_property
    def leases(self) -> Leases:
        return self.documents.get("leases", Leases)

    @property
    def in_drill(self) -> bool:
        return DRILL_DOCUMENT in self.documents

    @cached_property
    def exercise(self) -> "Exercise":
        from npucli.server.exercise.state import Exercise

        return self.documents.get(DRILL_DOCUMENT, Exercise)

    @property
    def now_us(self) -> int:
        return self.clock.now_us

    def record(self, command: str, devices: Iterable[int], message: str, **detail: object) -> None:
        """Journal what the caller did."""
        self.journal.append(
            self.now_us, "command", command, devices, message, actor=self.actor, detail=detail
        )

    # Devices

    def select(self, which: Which) -> list[int]:
        slots = self.definition.slots
        if which is None:
            return [slot.id for slot in slots]
        if isinstance(which, Card):
            chips = [slot for slot in slots if slot.card == which.card]
            if not chips:
                hint = f"The cards are {', '.join(dict.fromkeys(str(s.card) for s in slots))}."
                raise NotFound("no_such_device", f"There is no card {which.card}.", hint)
            if found := [slot.id for slot in chips if which.chip_id in (None, slot.chip_id)]:
                return found
            message = f"Card {which.card} has no chip {which.chip_id}."
            raise NotFound("no_such_device", message, f"Its chips are 0 to {len(chips) - 1}.")
        devices = [which] if isinstance(which, int) else list(dict.fromkeys(which))
        if not devices:
            raise BadInput("bad_device", "No device was given.", "Name one, such as 0.")
        for device in devices:
            if not 0 <= device < len(slots):
                hint = f"The devices are 0 to {len(slots) - 1}. For npu-smi's ids, use --card."
                message = f"There is no device {device}."
                raise NotFound("no_such_device", message, hint, acl_code=107001)
        return devices

    def select_one(self, which: Which) -> int:
        devices = self.select(which)
        if len(devices) != 1:
            message = f"This takes one device, and {len(devices)} were given."
            raise BadInput("bad_device", message, "Name one with -i, or add --chip-id to --card.")
        return devices[0]

    # Time

    def dead_processes(self) -> list[Process]:
        return [process for process in self.sip.state.processes if self._is_dead(process)]

    def _is_dead(self, process: Process) -> bool:
        if process.lease:
            lease = self.leases.held.get(process.lease)
            return lease is None or lease.has_lapsed
        return process.host is not None and not host.is_alive(process.host)

    def catch_up(self) -> None:
        """Bring the state to the clock's present."""
        now_us, self.clock.host = self.clock.read()
        self.run_until(now_us)
        self.end_dead_processes()

    def end_dead_processes(self) -> None:
        if dead := self.dead_processes():
            from npucli.server import jobs

            for process in dead:
                reason = "its lease ended" if process.lease else "its process was killed"
                jobs.end_process(self, process, reason)
            self.settle()

    def catch_up_quietly(self) -> bool:
        """Bring the state to the present if only the time changes; else say that more is due."""
        now_us, _ = self.clock.read()
        if (self.clock.due_us is not None and self.clock.due_us <= now_us) or self.dead_processes():
            return False
        self.clock.now_us = now_us
        return True

    def run_until(self, time_us: int) -> None:
        """Move on to a time, stopping only where something happens."""
        if time_us > LAST_US:
            hint = "Advance it less, or start again with `npu init`."
            raise BadInput("bad_duration", "The clock cannot pass the year 9000.", hint)
        while self.clock.due_us is not None and self.clock.due_us <= time_us:
            self.clock.now_us = max(self.now_us, self.clock.due_us)
            self.settle()
        self.clock.now_us = max(self.now_us, time_us)

    def settle(self) -> None:
        """Work out all that follows at this instant, and find the next at which anything will."""
        from npucli.server import causes, jobs, repairs

        if self.in_drill:
            from npucli.server.exercise import recording, scheduler

        for _ in range(_MOST_ROUNDS):
            repairs.update(self)
            causes.update(self)
            self.sip.poll()
            jobs.update(self)
            self.sip.reconcile()
            is_quiet = self.driver.is_settled and not causes.drop_cured(self)
            if is_quiet and not (self.in_drill and scheduler.update(self)):
                break
        else:
            raise AssertionError("the simulation does not come to rest")
        times = [
            self.driver.next_due(),
            self.sip.next_due(),
            *(job.due_us for job in self.workload.jobs),
            *(time_us for c in self.causes.causes for time_us in (c.strike_us, c.ends_us)),
            *(repair.due_us for repair in self.workshop.repairs),
            *(recording.at_rest(self) if self.in_drill else ()),
        ]
        self.clock.due_us = min((t for t in times if t is not None), default=None)

    def foresee(self, happened: Callable[["Machine"], bool], within_us: int) -> int | None:
        """When something will first be true if nobody acts, found by trying and undoing."""
        self.documents.save()
        with self.database.tentative():
            future = Machine(self.database, Documents(self.database))
            while not happened(future):
                due_us = future.clock.due_us
                if due_us is None or due_us > min(LAST_US, self.now_us + within_us):
                    return None
                future.run_until(due_us)
            return future.now_us
