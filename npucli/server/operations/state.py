"""The state as a whole: making it, auditing it and keeping snapshots of it."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from msgspec import Struct

from npucli.catalog.servers import Definition
from npucli.driver import defects
from npucli.errors import BadInput, StateError
from npucli.host.folders import scratch_folder
from npucli.server import cloning, jobs, setup
from npucli.server.clock import Clock, HostTime, Mode
from npucli.server.cloning import Scene
from npucli.server.interface import Operations, Role, operation
from npucli.server.machine import Machine
from npucli.server.names import check_name
from npucli.server.operations.devices import ServerInfo, describe
from npucli.server.operations.jobs import JobOperations
from npucli.server.state import JobSpec
from npucli.sip import audit
from npucli.store import schema, snapshots
from npucli.store.database import Database, damaged
from npucli.store.documents import Documents
from npucli.store.receipts import Receipts
from npucli.units import format_time


class Audit(Struct, frozen=True):
    passed: bool
    format_version: int
    problems: list[str]


class Snapshot(Struct, frozen=True, kw_only=True):
    name: str
    # Each is None where the file cannot be read.
    server: str | None
    time: str | None
    size_bytes: int


class SnapshotList(Struct, frozen=True):
    snapshots: list[Snapshot]


class StateOperations(Operations):
    @operation(Role.READER)
    def exists(self) -> bool:
        """Whether there is a server that `init` would replace. It makes none."""
        try:
            with closing(Database.inspect(self.local.path)) as database:
                return database.holds_server()
        except StateError as error:
            if error.code != "state_missing":
                raise
            return False

    @operation(Role.DIRECTOR)
    def init(
        self,
        definition: Definition,
        *,
        clock: Mode = "real",
        cold: bool = False,
        running: list[JobSpec] | None = None,
        virtual: bool = False,
        replace: bool = False,
        scene: Scene | None = None,
        keep_pids: bool = False,
    ) -> ServerInfo:
        """Make the server, with jobs `running` or a cloned `scene`. An old one needs `replace`."""
        local = self.local
        if keep_pids and local.caller.is_remote:
            message = "A daemon's server cannot show pids that may be those of its clients."
            raise BadInput("bad_usage", message, "Drop --keep-pids.")
        with ExitStack() as stack:
            # Built apart first, so that a bad request leaves not even an empty file.
            fresh = stack.enter_context(closing(Database.blank(local.path)))
            with fresh.write():
                machine = setup.build(
                    fresh, definition, clock_mode=clock, cold=cold, actor=local.actor
                )
                if scene:
                    cloning.stage(machine, scene, keep_pids=keep_pids)
                for spec in running or []:
                    machine.select(list(spec.devices))
                    stand_in = JobOperations(local).stand_in(check_name(spec.name), virtual)
                    jobs.start(machine, spec, stack.enter_context(stand_in))
                machine.settle()
                defects.settle_heat(machine.driver, machine.now_us)
                return self._install(machine, replace)

    @operation(Role.READER)
    def check(self) -> Audit:
        """Audit the file's integrity and the memory's invariants."""
        database = self.local.database()
        with database.read():
            problems = database.integrity_problems()
            version = schema.format_version(database.connection)
        if not problems:
            with self.local.look() as machine:
                problems = list(audit.problems(machine.sip))
        return Audit(not problems, version, problems)

    @operation(Role.DIRECTOR)
    def save_snapshot(self, name: str, *, replace: bool = False) -> Snapshot:
        """Keep the whole server under a name, beside the state file."""
        path = snapshots.path_of(self.local.path, name)
        if os.path.exists(path) and not replace:
            hint = "Choose another name, or add --force to replace it."
            raise BadInput("name_taken", f"There is already a snapshot {name!r}.", hint)
        with self._caught_up_copy() as copy:
            snapshots.write(copy, path)
        return _snapshot(name, path)

    @operation(Role.DIRECTOR)
    def export_snapshot(self) -> bytes:
        """The whole server as the bytes of one file."""
        with self._caught_up_copy() as copy, snapshots.packed(copy) as file:
            return file.read()

    @operation(Role.DIRECTOR)
    def snapshots(self) -> SnapshotList:
        """The snapshots that are kept beside the state file."""
        state = self.local.path
        self.local.database()
        return SnapshotList(
            [_snapshot(n, snapshots.path_of(state, n)) for n in snapshots.names(state)]
        )

    @operation(Role.DIRECTOR)
    def restore_snapshot(self, name: str) -> ServerInfo:
        """Replace the server with a kept one. Its jobs come back as virtual ones."""
        return self._restore(snapshots.path_of(self.local.path, name, existing=True), name)

    @operation(Role.DIRECTOR)
    def import_snapshot(self, data: bytes) -> ServerInfo:
        """Replace the server, or make it, from the bytes of a snapshot's file."""
        with scratch_folder("snapshot") as folder:
            with open(path := os.path.join(folder, "snapshot"), "wb") as file:
                file.write(data)
            return self._restore(path, "from a file")

    @contextmanager
    def _caught_up_copy(self) -> Iterator[Database]:
        with closing(self.local.database().in_memory()) as copy:
            with copy.write():
                machine = self.local.machine_in(copy)
                machine.catch_up()
                machine.documents.save()
                Receipts(copy.connection).clear()
            yield copy

    def _restore(self, path: str, name: str) -> ServerInfo:
        try:
            source = snapshots.load(path)
        except StateError as error:
            message = error.message.replace(path, "The snapshot")
            raise StateError(error.code, message, "The server is unchanged. Use another.") from None
        with closing(source), source.write():
            machine = Machine(source, Documents(source), self.local.actor)
            if problems := source.integrity_problems() or list(audit.problems(machine.sip)):
                raise damaged("The snapshot", problems[0])
            # Time goes on from the snapshot's own, and none of its processes is on this host.
            machine.clock.host = HostTime.now() if machine.clock.mode == "real" else None
            for process in list(machine.sip.state.processes):
                if process.kind == "context":
                    machine.sip.processes.end(process)
                else:
                    machine.sip.processes.disown(process)
            machine.leases.held.clear()
            for job in machine.workload.jobs:
                job.virtual = True
            machine.record("snapshot-restore", [], f"restored the snapshot {name}")
            return self._install(machine, replace=True)

    def _install(self, machine: Machine, replace: bool) -> ServerInfo:
        """Make a machine that was prepared in memory this state's server, in one transaction."""
        machine.settle()
        machine.documents.save()
        database = self.local.database(create=True)
        with self.local.writing(database):
            if database.holds_server() and not replace:
                message = f"{self.local.path} already holds a server."
                raise BadInput("state_exists", message, "Add --yes to replace it.")
            database.take_rows(machine.database)
        return describe(machine, machine.select(None))


def _snapshot(name: str, path: str) -> Snapshot:
    server = time = None
    try:
        with closing(Database.inspect(path)) as database, database.read():
            documents = Documents(database)
            server = documents.get("definition", Definition).name
            time = format_time(documents.get("clock", Clock).now_us)
    except StateError:
        pass
    return Snapshot(name=name, server=server, time=time, size_bytes=os.path.getsize(path))
