"""A folder with NAME.log for each job, which a runbook finds in NPU_LOG_DIR."""

import os
import sys
from contextlib import suppress
from urllib.parse import quote

from npucli.errors import NotFound
from npucli.faces.shell.inside.reads import Reads
from npucli.host.writing import write_file
from npucli.server import Server
from npucli.text import plain
from npucli.units import MINUTE

_MOST_NAME_BYTES = 200


class JobLogs:
    def __init__(self, folder: str) -> None:
        os.makedirs(folder)
        self.folder = folder
        self._written: tuple[list[int], int] | None = None
        # By path, the job's name.
        self._jobs: dict[str, str] = {}
        self._reads = Reads()

    def close(self) -> None:
        self._reads.close()

    def note_reads(self, server: Server) -> None:
        """A file that the script has read counts as the query that made it."""
        for job in dict.fromkeys(self._jobs[path] for path in self._reads.take()):
            with suppress(NotFound):
                server.jobs.logs(job)

    def update(self, server: Server) -> None:
        """This follows each of a script's commands, so it writes only for a new line or minute."""
        with server.watching():
            latest = server.history.entries(kinds=["job"], last=1).entries
            moment = [entry.number for entry in latest], server.clock.read().time_us // MINUTE
            if moment == self._written:
                return
            self._written = moment
            for job in server.jobs.query().jobs:
                name = quote(job.name, safe="")[:_MOST_NAME_BYTES]
                text = "".join(f"{plain(line.text)}\n" for line in server.jobs.logs(job.name).lines)
                write_file(path := os.path.join(self.folder, f"{name}.log"), text.encode())
                self._jobs[path] = job.name
        if sys.platform == "linux":
            self._reads.watch(list(self._jobs))
