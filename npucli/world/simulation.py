"""The event loop that moves a world through time."""

from collections.abc import Callable

from npucli.errors import BadInput
from npucli.node.node import Node
from npucli.sip.state import Process
from npucli.store.tables import Tables
from npucli.world.clock import LAST_US
from npucli.world.world import World


class Simulation(World):
    def settle(self) -> None:
        """Work out all that follows from a command's changes."""
        for number in self.held_nodes:
            self.touch(number)
        self._settle()

    def _settle(self) -> None:
        from npucli.world import settling

        settling.settle(self)

    def run_until(self, time_us: int, on_stop: Callable[[int], None] | None = None) -> None:
        """Move on to a time, stopping only where something happens, with so much time left."""
        if time_us > LAST_US:
            hint = "Advance it less, or start again with `npu init`."
            raise BadInput("bad_duration", "The clock cannot pass the year 9000.", hint)
        while (due_us := self.queue.next_due()) is not None and due_us <= time_us:
            self.clock.now_us = max(self.now_us, due_us)
            self._settle()
            if on_stop:
                on_stop(time_us - self.now_us)
        self.clock.now_us = max(self.now_us, time_us)

    def catch_up(self) -> None:
        """Bring the state to the clock's present."""
        now_us, self.clock.host = self.clock.read()
        self.run_until(now_us)
        self.end_dead_processes()

    def catch_up_quietly(self) -> bool:
        """Bring the state to the present if only the time changes; else say that more is due."""
        now_us, due_us = self.clock.read()[0], self.queue.next_due()
        if (due_us is not None and due_us <= now_us) or self._dead_processes():
            return False
        self.clock.now_us = now_us
        return True

    def guests(self) -> list[tuple[Node, Process]]:
        """The processes that live by a process of the host, or by a lease."""
        numbers = {row.number for row in self.tables.nodes.with_guests()} | self.held_nodes
        return [
            (node, process)
            for node in map(self.node, sorted(numbers))
            for process in node.sip.state.processes
            if process.host or process.lease
        ]

    def _dead_processes(self) -> list[tuple[Node, Process]]:
        if not (guests := self.guests()):
            return []
        from npucli.world.leases import is_dead

        return [(node, process) for node, process in guests if is_dead(self, process)]

    def end_dead_processes(self) -> None:
        if dead := self._dead_processes():
            from npucli.world import jobs

            for node, process in dead:
                reason = "its lease ended" if process.lease else "its process was killed"
                jobs.end_process(self, node, process, reason)
            self._settle()

    def draft(self) -> "Simulation":
        """A copy to try things on, which costs only what it touches and is never saved."""
        return Simulation(Tables(self.tables.database, self.tables))

    def run_to(self, happened: Callable[["Simulation"], bool], by_us: int) -> int | None:
        """Move on until something is true, and say when that is; None if it is not by then."""
        while not happened(self):
            due_us = self.queue.next_due()
            if due_us is None or due_us > min(LAST_US, by_us):
                return None
            self.run_until(due_us)
        return self.now_us
