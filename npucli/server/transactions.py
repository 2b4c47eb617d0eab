"""A world in a state file: following the file, its transactions, and waiting for timed work."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import (
    AbstractContextManager,
    ExitStack,
    contextmanager,
    nullcontext,
    suppress,
)
from typing import TypeVar

from npucli.errors import BadInput, StateError, TaskFailed
from npucli.host.processes import HostProcess
from npucli.node.node import Node
from npucli.server.caller import Caller
from npucli.store.database import Database, missing
from npucli.store.symlinks import real_state
from npucli.store.tables import Tables
from npucli.world.simulation import Simulation
from npucli.world.world import World

T = TypeVar("T")
# When to look again at work that is under way; None once it is done.
Pending = Callable[[World], int | None]

# How long a read waits to save what it caught up on.
_READ_PATIENCE_S = 0.5
_POLL_S = 0.05
# Saving looks at every document that is loaded, so a world with more is not kept.
_MOST_KEPT_DOCUMENTS = 100


def until(end_us: int) -> Pending:
    return lambda world: end_us if world.now_us < end_us else None


def while_working(node: Node, devices: list[int]) -> Pending:
    """Pending while any of the devices loads or resets."""

    def pending(world: World) -> int | None:
        times = [world.node(node.number).sip.devices[device].due_us for device in devices]
        return min((time_us for time_us in times if time_us is not None), default=None)

    return pending


def while_any(pendings: list[Pending]) -> Pending:
    def pending(world: World) -> int | None:
        return min(filter(None, (each(world) for each in pendings)), default=None)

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
        self.spent_stand_ins: list[HostProcess] = []
        self.is_bulk = False
        # In bulk: the world whose documents are ahead of the file's.
        self.unsaved: Simulation | None = None

    def save(self) -> None:
        if self.unsaved:
            with self.unsaved.tables.database.write():
                self.unsaved.save()
            self.unsaved = None


class Transactions:
    home_contexts = 0
    on_wait: Callable[[str, int], None] | None = None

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
        self._together: _Together | None = None
        # What the last change left, and the state of the file then.
        self._left: tuple[Simulation, tuple[int, int]] | None = None
        # Passes wall time. The daemon lets other requests have their turn meanwhile.
        self.sleep: Callable[[float], None] = time.sleep
        self.follow()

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
                from npucli.world.building import create_default

                create_default(database)
            self._database = database
        return self._database

    def world_in(self, database: Database) -> Simulation:
        if self._together:
            self._together.save()
        tables = Tables(database)
        if not tables.nodes.count:
            raise missing(self.path)
        return Simulation(tables, self.caller.name)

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
                    if self._database and self.is_uncommitted:
                        self._database.connection.rollback()
                        self._left = None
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
        try:
            together.save()
            if self._database:
                self._database.commit()
        except BaseException:
            self._left = None
            raise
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
            from npucli.host import children

            children.stop(spent)

    def stand_in(self, name: str, virtual: bool) -> AbstractContextManager[HostProcess | None]:
        """The real process behind a job, around the change that stores the job."""
        if virtual or self.caller.is_remote:
            return nullcontext()
        from npucli.node import stand_ins

        return self.until_commit(stand_ins.started(self.path, name))

    def _attach(self, name: str) -> None:
        """Give a process to a job that was started within a transaction, where none can be."""
        from npucli.world import registry

        with suppress(TaskFailed), self.stand_in(name, False) as host, self.change() as world:
            if host and (job := registry.job_named(world, name)) and job.is_live:
                first = job.placements[0]
                process = world.hold(first.node).sip.processes.get(first.process)
                if process and not process.host:
                    process.host, process.pid = host, host.pid

    @contextmanager
    def change(self, *, settle: bool = True) -> Iterator[Simulation]:
        """The server, caught up, for one transaction. An exception undoes all of it.

        `settle=False` is for a change that no load, event or timer can follow from.
        """
        database, together = self.database(), self._together
        is_bulk = together is not None and together.is_bulk and self.is_uncommitted
        with database.explaining() if is_bulk else self.writing(database):
            version = database.version()
            world = self._take_left(database, version) or self.world_in(database)
            world.catch_up()
            yield world
            if settle:
                world.settle()
            if together and is_bulk:
                together.unsaved = world
            else:
                world.save()
            stamp = version, database.connection.total_changes
        spent, wanted = world.spent_stand_ins, world.wanted_stand_ins
        world.spent_stand_ins, world.wanted_stand_ins = [], []
        self._left = (world, stamp) if len(world.documents) <= _MOST_KEPT_DOCUMENTS else None
        if together:
            together.spent_stand_ins += spent
        else:
            self._stop(spent)
        for name in () if self.caller.is_remote else dict.fromkeys(wanted):
            self._attach(name)

    def _take_left(self, database: Database, version: int) -> Simulation | None:
        """A run of changes decodes the state only once, unless somebody else has changed it."""
        left, self._left = self._left, None
        stamp = version, database.connection.total_changes
        if left is None or left[0].tables.database is not database or left[1] != stamp:
            return None
        if left[0].actor != self.caller.name:
            return None
        left[0].let_go()
        return left[0]

    @contextmanager
    def look(self) -> Iterator[Simulation]:
        """The server, caught up, for reading. What fell due is saved if the file allows."""
        database = self.database()
        with database.read():
            world = self.world_in(database)
            if world.catch_up_quietly():
                yield world
                return
        with ExitStack() as stack:
            try:
                was_uncommitted = self.is_uncommitted
                with database.impatient(_READ_PATIENCE_S), self.change(settle=False):
                    pass
                if self._together and not was_uncommitted:
                    self._commit(self._together)
                stack.enter_context(database.read())
                world = self.world_in(database)
            except StateError as error:
                if error.code not in ("state_busy", "state_unwritable", "state_io"):
                    raise
                stack.enter_context(database.read())
                world = self.world_in(database).draft()
                world.catch_up()
            yield world

    def timed(
        self, what: str, begin: Callable[[Simulation], Pending], finish: Callable[[Simulation], T]
    ) -> T:
        """Start work that takes simulated time, and report on it at its end.

        The clock moves there within the same transaction, unless the server is set to wait, so
        `finish` must take anew any node that it changes.
        """
        with self.change() as world:
            pending = begin(world)
            world.settle()
            world.let_go()
            while not world.clock.wait and (time_us := pending(world)) is not None:
                world.run_until(time_us)
            if pending(world) is None:
                return finish(world)
        self._split()
        self._wait(what, pending)
        with self.change() as world:
            return finish(world)

    def _wait(self, what: str, pending: Pending) -> None:
        while True:
            with self.look() as world:
                time_us = pending(world)
                if time_us is None:
                    return
                left_us, speed = time_us - world.now_us, world.clock.speed
            if self.on_wait:
                self.on_wait(what, left_us)
            self.sleep(min(_POLL_S, max(0.001, left_us / 1e6 / speed)))
