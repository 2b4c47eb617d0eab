"""A server in a state file on this machine: its transactions, and how timed work is waited for."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from typing import Any, TypeVar

from msgspec.structs import replace

from npucli.errors import BadInput, StateError
from npucli.host.processes import HostProcess
from npucli.server.interface import Caller, Operation, Role, Server
from npucli.server.machine import DRILL_DOCUMENT, Machine
from npucli.store.database import Database, missing
from npucli.store.documents import Documents
from npucli.store.links import real_state

T = TypeVar("T")
# When to look again at work that is under way; None once it is done.
Pending = Callable[[Machine], int | None]

# How long a read waits to save what it caught up on.
_READ_PATIENCE_S = 0.5
_POLL_S = 0.05


def until(end_us: int) -> Pending:
    return lambda machine: end_us if machine.now_us < end_us else None


def while_working(devices: list[int]) -> Pending:
    """Pending while any of the devices loads or resets."""

    def pending(machine: Machine) -> int | None:
        times = [machine.sip.devices[device].due_us for device in devices]
        return min((time_us for time_us in times if time_us is not None), default=None)

    return pending


def _file_id(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


class _Together:
    """Changes that are committed as one, and what must wait for that."""

    def __init__(self, on_split: Callable[[], None] | None) -> None:
        self.on_split = on_split
        self.until_commit = ExitStack()
        # What the last change left, and how many rows the connection had changed by then.
        self.left: tuple[Machine, int] | None = None
        self.spent_stand_ins: list[HostProcess] = []
        self.is_bulk = False
        # In bulk: the machine whose documents are ahead of the file's.
        self.unsaved: Machine | None = None

    def save(self) -> None:
        if self.unsaved:
            with self.unsaved.database.write():
                self.unsaved.documents.save()
            self.unsaved = None


class LocalServer(Server):
    def __init__(
        self, path: str, *, is_default: bool = False, caller: Caller | None = None
    ) -> None:
        # The state that was named, and the one in use: a drill's, while there is one.
        self.home = self.path = real_state(path)
        self.drill_path = f"{self.home}.drill"
        self.is_default = is_default
        self.caller = caller or Caller()
        self._database: Database | None = None
        self._file_id: tuple[int, int] | None = None
        self._is_performing = self._has_met_drill = False
        # In a drill, the queries since the last that was charged for.
        self.paid_queries: set[str] = set()
        self._together: _Together | None = None
        # Passes wall time. The daemon lets other requests have their turn meanwhile.
        self.sleep: Callable[[float], None] = time.sleep
        self.follow()

    def perform(self, operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._is_performing:
            return operation.body(operation.group(self), *args, **kwargs)
        self.follow()
        is_sealable = operation.role > Role.OPERATOR and not operation.outlasts_drill
        if is_sealable or self.caller.role < operation.role:
            self.require(operation.role, operation.title)
        if self._is_all_or_nothing and self.role < Role.DIRECTOR and self.in_drill:
            message = "A drill is running, and a trainee may do nothing that can be undone."
            raise StateError("forbidden", message, "Leave out --atomic.", layer="sip")
        self._is_performing, self._has_met_drill = True, False
        try:
            result = operation.body(operation.group(self), *args, **kwargs)
            if self._has_met_drill and not self.caller.is_watching:
                from npucli.server.exercise import recording

                recording.note_query(self, operation, args, kwargs)
            return result
        finally:
            self._is_performing = False

    def environment(self) -> dict[str, str]:
        return {"NPU_STATE": self.home, "NPU_SERVER": ""}

    # Who asks

    @property
    def actor(self) -> str | None:
        return self.caller.name

    @property
    def in_drill(self) -> bool:
        try:
            if self._database:
                return self._database.holds_document(DRILL_DOCUMENT)
            with closing(Database.inspect(self.path)) as database:
                return database.holds_document(DRILL_DOCUMENT)
        except StateError as error:
            if error.code != "state_missing":
                raise
            return False

    @property
    def role(self) -> Role:
        caller = self.caller
        if caller.role > Role.OPERATOR and not caller.knows_drill and self.in_drill:
            return Role.OPERATOR
        return caller.role

    def require(self, role: Role, doing: str) -> None:
        """Refuse a caller who lacks a role. `doing` is such as "see hidden causes"."""
        if self.caller.role < role:
            has, needs = self.caller.role.name.lower(), role.name.lower()
            message = f"The role {has} may not do this ({doing}): it takes the role {needs}."
            hint = "Ask whoever runs the daemon for a token with that role."
            raise StateError("forbidden", message, hint, layer="sip")
        if role > Role.OPERATOR and self.role < role:
            message = f"A drill is running, and a trainee may not do this ({doing})."
            hint = "Finish it with `npu drill check`, or leave it with `npu drill abort`."
            raise StateError("forbidden", message, hint, layer="sip")

    @contextmanager
    def acting_as(self, caller: Caller) -> Iterator[None]:
        earlier, self.caller = self.caller, caller
        try:
            yield
        finally:
            self.caller = earlier

    def watching(self) -> AbstractContextManager[None]:
        return self.acting_as(replace(self.caller, is_watching=True))

    # The file

    def follow(self) -> None:
        """Turn to a drill's state, back from it, or to a file that has replaced the open one."""
        if self.is_uncommitted:
            return
        stays_home = self.home_contexts or self.caller.stays_home
        has_drill = not stays_home and os.access(self.drill_path, os.F_OK)
        path = os.path.realpath(self.drill_path) if has_drill else self.home
        if self._database and (path, _file_id(path)) != (self.path, self._file_id):
            self.close()
        self.path = path

    def close(self) -> None:
        if self._database:
            if self._together and self._together.on_split:
                self._split()
            self._database.close()
            self._database = None

    def database(self, *, create: bool = False) -> Database:
        if self._database is None:
            is_default = self.is_default and self.path == self.home
            database = Database.open(self.path, create=create or is_default)
            self._file_id = _file_id(self.path)
            if is_default and not create and not database.holds_server():
                from npucli.server.setup import create_default

                create_default(database)
            self._database = database
        return self._database

    def machine_in(self, database: Database) -> Machine:
        if self._together:
            self._together.save()
        documents = Documents(database)
        if not documents:
            raise missing(self.path)
        self._has_met_drill = DRILL_DOCUMENT in documents
        return Machine(database, documents, self.actor)

    # Transactions

    @property
    def is_uncommitted(self) -> bool:
        return self._database is not None and self._database.connection.in_transaction

    @property
    def _is_all_or_nothing(self) -> bool:
        together = self._together
        return together is not None and together.on_split is None and not together.is_bulk

    def atomically(self) -> AbstractContextManager[None]:
        return self.together(None)

    @contextmanager
    def in_bulk(self) -> Iterator[None]:
        """As `atomically`, and quicker for small changes, since none can be undone by itself.

        So when an operation fails, the caller must leave with an exception.
        """
        with self.together(None):
            assert self._together
            self._together.is_bulk = True
            yield

    @contextmanager
    def together(self, on_split: Callable[[], None] | None) -> Iterator[None]:
        """Commit the changes within as one, or with an exception none of them.

        No lock is held through a wait. What came before one is committed after `on_split` has
        added to it; with None, waiting is refused.
        """
        assert self._together is None
        together = self._together = _Together(on_split)
        try:
            with together.until_commit:
                try:
                    yield
                    self._commit(together)
                finally:
                    if self._database:
                        self._database.connection.rollback()
        finally:
            self._together = None

    def _split(self) -> None:
        if self._together is None:
            return
        if self._together.on_split is None:
            message = "The server is set to wait, and nothing may wait in an all-or-nothing batch."
            hint = "Run this command by itself, or first `npu clock set --no-wait`."
            raise BadInput("not_atomic", message, hint)
        if self.is_uncommitted:
            self._together.on_split()
            self._commit(self._together)

    def _commit(self, together: _Together) -> None:
        together.save()
        if self._database:
            self._database.commit()
        together.left = None
        together.until_commit.close()
        self._stop(together.spent_stand_ins)

    def until_commit(self, manager: AbstractContextManager[T]) -> AbstractContextManager[T]:
        """A block around a change that must not end before that change is committed."""
        if self._together is None:
            return manager
        return nullcontext(self._together.until_commit.enter_context(manager))

    def writing(self, database: Database) -> AbstractContextManager[None]:
        return database.write(keep_open=self._together is not None)

    def _stop(self, spent: list[HostProcess]) -> None:
        # No remote caller has anything signalled: a stand-in soon sees that its job is gone.
        if spent and not self.caller.is_remote:
            from npucli.server import stand_ins

            stand_ins.stop(spent)

    @contextmanager
    def change(self, *, settle: bool = True) -> Iterator[Machine]:
        """The server, caught up, for one transaction. An exception undoes all of it.

        `settle=False` is for a change that no load, event or timer can follow from.
        """
        database = self.database()
        left = self._take_left(database, is_wanted=not settle)
        bulk = self._together if left and self._together and self._together.is_bulk else None
        with database.explaining() if bulk else self.writing(database):
            machine = left or self.machine_in(database)
            machine.catch_up()
            yield machine
            if settle:
                machine.settle()
            if bulk:
                bulk.unsaved = machine
            else:
                machine.documents.save()
        if self._together:
            self._together.spent_stand_ins += machine.spent_stand_ins
            if not (settle or machine.in_drill or machine.wanted_stand_ins):
                machine.spent_stand_ins = []
                self._together.left = machine, database.connection.total_changes
        else:
            self._stop(machine.spent_stand_ins)
        if machine.wanted_stand_ins and not self.caller.is_remote:
            from npucli.server import stand_ins

            stand_ins.attach(self, machine.wanted_stand_ins)

    def _take_left(self, database: Database, *, is_wanted: bool) -> Machine | None:
        """A run of small changes in one transaction decodes the state only once."""
        if self._together is None or self._together.left is None:
            return None
        (machine, changes), self._together.left = self._together.left, None
        is_current = self.is_uncommitted and changes == database.connection.total_changes
        is_ours = machine.database is database and machine.actor == self.actor
        return machine if is_wanted and is_current and is_ours else None

    @contextmanager
    def look(self) -> Iterator[Machine]:
        """The server, caught up, for reading. What fell due is saved if the file allows."""
        database = self.database()
        with database.read():
            machine = self.machine_in(database)
            if machine.catch_up_quietly():
                yield machine
                return
        with ExitStack() as stack:
            try:
                was_uncommitted = self.is_uncommitted
                with database.impatient(_READ_PATIENCE_S), self.change(settle=False):
                    pass
                if self._together and not was_uncommitted:
                    self._commit(self._together)
                stack.enter_context(database.read())
                machine = self.machine_in(database)
            except StateError as error:
                if error.code not in ("state_busy", "state_unwritable", "state_io"):
                    raise
                copy = stack.enter_context(closing(database.in_memory()))
                stack.enter_context(copy.write())
                machine = self.machine_in(copy)
                machine.catch_up()
            yield machine

    def timed(
        self, what: str, begin: Callable[[Machine], Pending], finish: Callable[[Machine], T]
    ) -> T:
        """Start work that takes simulated time, and report on it at its end.

        The clock moves there within the same transaction, unless the server is set to wait.
        """
        with self.change() as machine:
            pending = begin(machine)
            machine.settle()
            while not machine.clock.wait and (time_us := pending(machine)) is not None:
                machine.run_until(time_us)
            if pending(machine) is None:
                return finish(machine)
        self._split()
        self._wait(what, pending)
        with self.change() as machine:
            return finish(machine)

    def _wait(self, what: str, pending: Pending) -> None:
        while True:
            with self.look() as machine:
                time_us = pending(machine)
                if time_us is None:
                    return
                left_us, speed = time_us - machine.now_us, machine.clock.speed
            if self.on_wait:
                self.on_wait(what, left_us)
            self.sleep(min(_POLL_S, max(0.001, left_us / 1e6 / speed)))
