"""The loop that keeps the world and the cluster in step. Its cost follows what has changed."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from npucli.errors import NpuError
from npucli.faces.kubernetes.api import RETRY_S, Api, ApiError
from npucli.faces.kubernetes.mirrors import Mirrors
from npucli.faces.kubernetes.news import News
from npucli.faces.kubernetes.node import device_info, fault_config
from npucli.faces.kubernetes.node.kubelets import Kubelets, Told
from npucli.faces.kubernetes.node.node_object import NODES, Endpoint
from npucli.faces.kubernetes.objects import Write
from npucli.faces.kubernetes.setup import Setup
from npucli.server import LocalServer
from npucli.sip.manager import ESCALATION_DOCUMENT
from npucli.store.documents import WORLD
from npucli.world.world import World

# How soon a change to the world is seen, in wall time.
_POLL_S = 0.1
# So many nodes in one transaction, so that no command waits long for the state.
_NODES_AT_ONCE = 100
_REQUESTS_AT_ONCE = 32


class Agent:
    def __init__(self, server: LocalServer, api: Api, setup: Setup, endpoint: Endpoint) -> None:
        self._server, self._api, self._setup, self._endpoint = server, api, setup, endpoint
        self._wake, self._turn = asyncio.Event(), asyncio.Lock()
        self._slots = asyncio.Semaphore(_REQUESTS_AT_ONCE)
        self._news = News()
        self._stale: set[str] = set()
        self._events: list[Write] = []
        self._due_us: dict[str, int] = {}
        self._refusal: str | None = None
        self.mirrors = Mirrors(api, setup, self._wake)
        self.rules = fault_config.FaultConfig()
        # The world's nodes, by their names in the cluster.
        self.numbers: dict[str, int] = {}

    @property
    def problem(self) -> str | None:
        unread = (str(mirror.problem) for mirror in self.mirrors.all if mirror.problem)
        return next(unread, self._refusal)

    @property
    def next_due_us(self) -> int | None:
        return min(self._due_us.values(), default=None)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for mirror in self.mirrors.all:
                tasks.create_task(mirror.follow())
            while True:
                self._wake.clear()
                await self.step()
                if self._refusal:
                    await asyncio.sleep(RETRY_S)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._wake.wait(), _POLL_S)

    async def catch_up(self) -> bool:
        """With all that was done before the call. Says whether there was nothing left to do."""
        await asyncio.gather(*(mirror.read() for mirror in self.mirrors.all))
        return await self.step()

    async def step(self) -> bool:
        """Says whether there was nothing to do."""
        async with self._turn:
            if not all(mirror.is_listed for mirror in self.mirrors.all):
                return False
            try:
                told = self._work()
            except NpuError as error:
                self._refusal = error.message
                return False
            self._refusal = None
            events, self._events = self._events, []
            # Allocatable falls before a pod fails, or its replacement would be sent back there.
            await asyncio.gather(*(self._send(n, t.node) for n, t in told.items() if t.node))
            await asyncio.gather(
                *(self._send(name, each.rest) for name, each in told.items() if each.rest),
                *(self._send(None, [event]) for event in events),
            )
            return not (events or self._stale or any(t.node or t.rest for t in told.values()))

    def _work(self) -> dict[str, Told]:
        self._server.follow()
        with self._server.look() as world:
            is_new = self._read_world(world)
        if self.mirrors.rules.take_changed() or is_new:
            self._take_rules()
        self._stale |= self.mirrors.take_changed_nodes()
        told = {name: self._removal(name) for name in self._stale - self.numbers.keys()}
        self._stale -= told.keys()
        names = sorted(self._stale, key=self.numbers.__getitem__)
        for first in range(0, len(names), _NODES_AT_ONCE):
            with self._server.change(settle=False) as world:
                known = self.mirrors, self.numbers, self.rules.levels, self._endpoint
                kubelets = Kubelets(world, self._setup, *known)
                told |= kubelets.run(names[first : first + _NODES_AT_ONCE])
            self._stale |= kubelets.reached
        self._stale -= told.keys()
        for name, each in told.items():
            self._due_us.pop(name, None)
            if each.due_us is not None:
                self._due_us[name] = each.due_us
        return told

    def _read_world(self, world: World) -> bool:
        """Find the nodes that have news. Says whether it is another world than before."""
        found = self._news.read(world)
        if found.is_new:
            self.numbers = {self._setup.name_of(row.name): row.number for row in world.rows()}
            self._stale |= {node.metadata.name for node in self.mirrors.nodes.by_uid.values()}
            self._stale |= self.numbers.keys()
        self._stale |= {self._setup.name_of(world.name_of(number)) for number in found.nodes}
        self._stale |= {name for name, due_us in self._due_us.items() if due_us <= world.now_us}
        for entry in found.events:
            node = world.node(entry.node)
            if "device-plugin" not in node.system.stopped:
                name = self._setup.name_of(node.name)
                write = device_info.event_for(self._setup, name, node, entry, self.rules.levels)
                self._events += filter(None, [write])
        return found.is_new

    def _take_rules(self) -> None:
        found = self.mirrors.rules.get(fault_config.NAME)
        self.rules = fault_config.read(found.data if found else {})
        self._stale |= self.numbers.keys()
        with self._server.change(settle=False) as world:
            world.documents.put(WORLD, ESCALATION_DOCUMENT, self.rules.escalation)
        if found:
            self._events += fault_config.warnings(self._setup, found, self.rules)

    def _removal(self, name: str) -> Told:
        """Of what we made for a node that the world has no more."""
        paths = [f"{NODES}/{name}"] if self.mirrors.node(name) else []
        if (found := self.mirrors.device_info(name)) and found.metadata.name != name:
            paths.append(f"{device_info.CONFIG_MAPS}/{found.metadata.name}")
        return Told([Write("DELETE", path) for path in paths], [], None)

    async def _send(self, name: str | None, writes: Iterable[Write]) -> None:
        """A node's are worked out again if one fails. An event is kept until it is taken."""
        async with self._slots:
            for write in writes:
                try:
                    await self._write(write)
                except ApiError as error:
                    if error.status == 409 and write.is_once:
                        continue
                    if name is not None:
                        self._stale.add(name)
                    elif error.may_pass:
                        self._events.append(write)
                    # These mean that somebody else was quicker, which the watch is about to tell.
                    if write.method == "POST" or error.status not in (404, 409):
                        self._refusal = str(error)
                    if error.may_pass or write.method == "POST":
                        return

    async def _write(self, write: Write) -> None:
        try:
            answer = await self._api.call(write.method, write.path, write.body)
        except ApiError as error:
            if error.status != 404 or not write.otherwise:
                raise
            await self._write(write.otherwise)
            return
        if write.method != "DELETE":
            self.mirrors.note_written(write.path, answer, is_new=write.method == "POST")
