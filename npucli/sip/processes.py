"""The processes on the devices: what each holds, and what becomes of it when one ends."""

from collections.abc import Callable

from msgspec.structs import replace

from npucli.driver.physics import PAGE_BYTES
from npucli.driver.signals import Abort
from npucli.host.processes import PID_LIMIT, HostProcess
from npucli.sip.memory import Memory
from npucli.sip.state import Management, Process, ProcessKind


class Processes:
    def __init__(self, state: Management, memory: Memory, now_us: Callable[[], int]) -> None:
        self._state = state
        self._memory = memory
        self._now_us = now_us

    def add(self, kind: ProcessKind, name: str, host: HostProcess | None = None) -> Process:
        self._memory.counters.last_process += 1
        number = self._memory.counters.last_process
        pid = host.pid if host else PID_LIMIT + number
        process = Process(
            number=number, kind=kind, name=name, pid=pid, started_us=self._now_us(), host=host
        )
        self._state.processes.append(process)
        return process

    def get(self, number: int | None) -> Process | None:
        for process in self._state.processes:
            if process.number == number:
                return process
        return None

    def owner(self, host: HostProcess, name: str) -> Process:
        """The record under which a host process holds plain buffers."""
        owners = (p for p in self._state.processes if p.kind == "owner" and p.host == host)
        return next(owners, None) or self.add("owner", name, host)

    def leased_owner(self, lease: str, name: str) -> Process:
        """The same for a process of another host."""
        owners = (p for p in self._state.processes if p.kind == "owner" and p.lease == lease)
        process = next(owners, None) or self.add("owner", name)
        process.lease = lease
        return process

    def on(self, device: int) -> list[Process]:
        return [process for process in self._state.processes if device in process.holds]

    def disown(self, process: Process) -> None:
        """Cut a record loose from its host process. From now on its pid is only a label."""
        process.host, process.lease, process.pid = None, None, PID_LIMIT + process.number
        for device, listing in process.listings.items():
            if listing.container_pid is not None:
                process.listings[device] = replace(listing, container_pid=process.pid)

    @property
    def has_kept_pids(self) -> bool:
        """Whether a pid that is shown could be a bystander's, as after `init --keep-pids`."""
        return any(p.host is None and p.pid <= PID_LIMIT for p in self._state.processes)

    def leave(self, process: Process, device: int) -> None:
        for block in self._memory.blocks.of_owner(process.number):
            if block.device == device:
                self._memory.free(block)
        process.holds.pop(device, None)
        process.load.pop(device, None)

    def end(self, process: Process) -> None:
        for block in self._memory.blocks.of_owner(process.number):
            self._memory.free(block)
        self._state.processes.remove(process)

    def forget_empty(self) -> None:
        """Drop the records that existed only to hold memory, and hold none."""
        for process in [p for p in self._state.processes if p.kind in ("owner", "dead")]:
            process.holds = {device: held for device, held in process.holds.items() if held}
            if not process.holds:
                self._state.processes.remove(process)

    def abort(self, abort: Abort) -> None:
        hit = [process for process in self.on(abort.device) if process.kind in ("job", "context")]
        if abort.address is not None:
            page = abort.address, abort.address + PAGE_BYTES
            owners = {block.owner for block in self._memory.blocks.overlapping(abort.device, *page)}
            hit = [process for process in hit if process.number in owners]
        for process in hit:
            if abort not in process.aborts:
                process.aborts.append(abort)
            if abort.tasks != "retry":
                process.load.pop(abort.device, None)

    def loads(self, *, spanning: bool = False) -> dict[int, float]:
        """Each device's load; with `spanning`, that of the processes which work on others too."""
        loads: dict[int, float] = {}
        for process in self._state.processes:
            if not spanning or len(process.load) > 1:
                for device, load in process.load.items():
                    loads[device] = loads.get(device, 0.0) + load
        return {device: load if load < 1 else 1.0 for device, load in loads.items()}
