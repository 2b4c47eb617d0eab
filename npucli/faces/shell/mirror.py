"""Keeping a sandbox's files and processes in step with the state, both ways."""

from contextlib import suppress

from npucli.errors import NpuError
from npucli.faces.shell.files import File, device_file, node_files
from npucli.faces.shell.supervisor import Supervisor
from npucli.faces.view import View
from npucli.server import Server


class Mirror:
    def __init__(self, server: Server, supervisor: Supervisor) -> None:
        self._server, self._supervisor = server, supervisor
        self._files: dict[str, File] = {}
        self._processes: dict[int, tuple[str, list[str]]] = {}

    def pull(self) -> None:
        """A stand-in that the script has killed takes its simulated process along."""
        for pid in self._supervisor.ask("take_killed"):
            self._processes.pop(pid, None)
            # It may have ended by itself, or be a program of the host, which we never signal.
            with suppress(NpuError):
                self._server.jobs.kill(job=str(pid))

    def push(self) -> None:
        view = View(self._server)
        files = node_files(view)
        gone = sorted(self._files.keys() - files.keys(), reverse=True)
        changes = [(path, 0, 0, b"") for path in gone]
        changes += [
            (path, file.mode, 0, file.text.encode())
            for path, file in files.items()
            if self._files.get(path) != file
        ]
        if changes:
            self._supervisor.ask("write", changes)
        self._files = files
        paths = {device.id: device_file(device) for device in view.mounted}
        processes = {
            process.pid: (process.name, ["/dev/davinci_manager", *opened])
            for process in self._server.jobs.processes()
            if (opened := [paths[device] for device in process.devices if device in paths])
        }
        if processes != self._processes:
            self._supervisor.ask("keep", processes)
        self._processes = processes
