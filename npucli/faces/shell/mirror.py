"""Keeping a sandbox's files and processes in step with the state, both ways."""

import stat
from collections.abc import Sequence
from contextlib import suppress

from npucli.errors import NpuError
from npucli.faces.shell import files
from npucli.faces.shell.daemons import daemons
from npucli.faces.shell.files import File
from npucli.faces.shell.gateway import sandbox_pid
from npucli.faces.shell.log_files import LogFiles
from npucli.faces.shell.software import software_files
from npucli.faces.shell.supervisor import Supervisor
from npucli.faces.view import View
from npucli.server import Server

_LOG_MODE = stat.S_IFREG | 0o640


class Mirror:
    """`library` is the path of libdcmi.so. Nothing is written in `spared`, which are the host's."""

    def __init__(
        self, server: Server, supervisor: Supervisor, library: str | None, spared: Sequence[str]
    ) -> None:
        self._spared = tuple(f"{folder}/" for folder in spared)
        self._server, self._supervisor, self._library = server, supervisor, library
        with server.watching():
            self._view = view = View(server)
            self._fixed = files.system_files(view.summary.node, server.on(None).nodes.select())
        self._logs = LogFiles(view, sandbox_pid)
        self._files: dict[str, File] = {}
        self._processes: dict[int, tuple[str, list[str]]] = {}
        self._uptime = File()
        self._units: dict[int, str] = {}
        # The journal's last entry that has been shown.
        self._shown = 0

    def pull(self) -> None:
        """Tell the state which stand-ins the script has killed, and which logs it has read."""
        killed, read = self._supervisor.ask("take_news")
        for log, device in dict.fromkeys(self._logs.subjects[path] for path in read):
            self._server.system.note_read(log, device)
        for pid in killed:
            self._processes.pop(pid, None)
            # It may have ended by itself, or be a program of the host, which we never signal.
            with suppress(NpuError):
                if pid in self._units:
                    self._server.system.control(self._units[pid], "restart")
                else:
                    self._server.jobs.kill(job=str(pid))

    def push(self, *, thorough: bool = False) -> None:
        """Unless `thorough`, only the logs are looked at while the journal has nothing new."""
        with self._server.watching():
            records = self._server.system.records(after=self._shown)
            if grown := list(self._logs.additions(records)):
                self._write([(path, _LOG_MODE, size, data) for path, size, data in grown])
                self._supervisor.ask("watch", [path for path, size, _ in grown if not size])
            if (uptime := files.uptime_file(records.now_us - records.booted_us)) != self._uptime:
                self._write([("/proc/uptime", uptime.mode, 0, uptime.text.encode())])
                self._uptime = uptime
            if thorough or records.last != self._shown:
                view = View(self._server) if self._shown else self._view
                self._push_files(view)
                self._push_processes(view)
        self._shown = records.last

    def _push_files(self, view: View) -> None:
        wanted = self._fixed | files.device_files(view) | files.pci_files(view)
        wanted |= files.kernel_files(self._server.system.status())
        wanted |= software_files(view, self._library)
        gone = sorted(self._files.keys() - wanted.keys(), reverse=True)
        changes = [(path, 0, 0, b"") for path in gone]
        changes += [
            (path, file.mode, 0, file.text.encode(errors="surrogateescape"))
            for path, file in wanted.items()
            if self._files.get(path) != file
        ]
        self._write(changes)
        self._files = wanted

    def _write(self, changes: list[tuple[str, int, int, bytes]]) -> None:
        if changes := [each for each in changes if not f"{each[0]}/".startswith(self._spared)]:
            self._supervisor.ask("write", changes)

    def _push_processes(self, view: View) -> None:
        paths = {device.id: files.device_file(device) for device in view.mounted}
        processes = {
            process.pid: (process.name, [*files.SHARED_DEVICES, *opened])
            for process in self._server.jobs.processes()
            if (opened := [paths[device] for device in process.devices if device in paths])
        }
        running = daemons(self._server, sandboxed=True)
        self._units = {daemon.pid: daemon.unit for daemon in running}
        processes |= {daemon.pid: (daemon.name, []) for daemon in running}
        if processes != self._processes:
            self._supervisor.ask("keep", processes)
        self._processes = processes
