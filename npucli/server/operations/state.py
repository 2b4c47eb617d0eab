"""The state as a whole: making it, auditing it and keeping snapshots of it."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from msgspec import Struct

from npucli.catalog.clusters import Cluster
from npucli.catalog.servers import Definition
from npucli.errors import BadInput, StateError
from npucli.host.folders import scratch_folder
from npucli.names import check_name
from npucli.server import events
from npucli.server.caller import Role
from npucli.server.operation import Operations, operation
from npucli.server.operations.devices import ServerInfo, describe
from npucli.store import schema, snapshots
from npucli.store.database import Database, damaged
from npucli.store.receipts import Receipts
from npucli.store.tables import Tables
from npucli.units import format_time
from npucli.world import building, cloning, jobs, leases, registry
from npucli.world.audit import problems_of
from npucli.world.clock import HostTime, Mode
from npucli.world.cloning import Scene
from npucli.world.simulation import Simulation
from npucli.world.state import JobSpec
from npucli.world.world import World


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
    subject = "state"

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
        """Make one server, with jobs `running` or a cloned `scene`. An old one needs `replace`."""
        cluster, scenes = Cluster.of(definition), [scene] if scene else []
        with self._making(cluster, clock, cold, False, scenes, keep_pids) as (world, stack):
            for spec in running or []:
                host = stack.enter_context(self.local.stand_in(check_name(spec.name), virtual))
                jobs.start(world, spec, [0], host)
            world.settle()
            building.warm_up(world, [world.node(0)])
            return self._install(world, replace)

    @operation(Role.DIRECTOR)
    def init_cluster(
        self,
        cluster: Cluster,
        *,
        clock: Mode = "real",
        cold: bool = False,
        busy: bool = False,
        replace: bool = False,
        scenes: list[Scene] | None = None,
        keep_pids: bool = False,
    ) -> ServerInfo:
        """Make a world of several nodes, and describe its first. `scenes` are by node."""
        with self._making(cluster, clock, cold, busy, scenes or [], keep_pids) as (world, _):
            return self._install(world, replace)

    @contextmanager
    def _making(
        self,
        cluster: Cluster,
        clock: Mode,
        cold: bool,
        busy: bool,
        scenes: list[Scene],
        keep_pids: bool,
    ) -> Iterator[tuple[Simulation, ExitStack]]:
        """A world that is built apart, so that a bad request leaves not even an empty file."""
        caller = self.local.caller
        if keep_pids and caller.is_remote:
            message = "A daemon's server cannot show pids that may be those of its clients."
            raise BadInput("bad_usage", message, "Drop --keep-pids.")
        with ExitStack() as stack:
            fresh = stack.enter_context(closing(Database.blank(self.local.path)))
            with fresh.write():
                world = building.build(
                    fresh, cluster, clock_mode=clock, cold=cold, busy=busy, actor=caller.name
                )
                for number, scene in zip(range(world.node_count), scenes, strict=False):
                    cloning.stage(world, world.node(number), scene, keep_pids=keep_pids)
                    building.warm_up(world, [world.node(number)])
                yield world, stack

    @operation(Role.READER)
    def check(self) -> Audit:
        """Audit the file's integrity and the memory's invariants."""
        database = self.local.database()
        with database.read():
            problems = database.integrity_problems()
            version = schema.format_version(database.connection)
        if not problems:
            with self.local.look() as world:
                problems = list(problems_of(world))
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
                world = self.local.world_in(copy)
                world.catch_up()
                world.save()
                Receipts(copy.connection).clear()
            yield copy

    def _restore(self, path: str, name: str) -> ServerInfo:
        try:
            source = snapshots.load(path)
        except StateError as error:
            said = error.message.replace(path, "the snapshot")
            message, hint = said[0].upper() + said[1:], "The server is unchanged. Use another."
            raise snapshots.BadSnapshot(error.code, message, hint) from None
        with closing(source), source.write():
            world = Simulation(Tables(source), self.local.caller.name)
            if problems := source.integrity_problems() or list(problems_of(world)):
                raise damaged("The snapshot", problems[0])
            # Time goes on from the snapshot's own, and none of its processes is on this host.
            world.clock.host = HostTime.now() if world.clock.mode == "real" else None
            for node in map(world.touch, range(world.node_count)):
                for process in list(node.sip.state.processes):
                    if process.kind == "context":
                        node.sip.processes.end(process)
                    else:
                        node.sip.processes.disown(process)
            leases.held(world).clear()
            for job in registry.all_jobs(world):
                job.virtual = True
            world.record(events.SnapshotRestored(), f"restored the snapshot {name}")
            return self._install(world, replace=True)

    def _install(self, world: Simulation, replace: bool) -> ServerInfo:
        """Make a world that was prepared in memory this state's server, in one transaction."""
        world.settle()
        world.save()
        database = self.local.database(create=True)
        with self.local.writing(database):
            if database.holds_server() and not replace:
                message = f"{self.local.path} already holds a server."
                raise BadInput("state_exists", message, "Add --yes to replace it.")
            database.take_rows(world.tables.database)
        return describe(world, world.node(0), world.node(0).select(None))


def _snapshot(name: str, path: str) -> Snapshot:
    server = time = None
    try:
        with closing(snapshots.load(path)) as database:
            world = World(Tables(database))
            server, time = world.name, format_time(world.now_us)
    except StateError:
        pass
    return Snapshot(name=name, server=server, time=time, size_bytes=os.path.getsize(path))
