"""A job's logs as files, one folder for each rank, as an operator gathers them from the nodes."""

import os
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from npucli.errors import BadInput
from npucli.faces.logs.jobs import CONSOLES, PLOGS, JobScribe
from npucli.faces.view import View
from npucli.host.writing import write_file
from npucli.server import Server
from npucli.world.events import JobLine


def export(
    server: Server, job: str, nodes: list[str], folder: str, on_node: Callable[[int], None]
) -> int:
    """Write into a new or empty folder, and say how many files that made."""
    count = 0
    try:
        if os.path.lexists(folder) and os.listdir(folder):
            message = f"{folder} is not empty, and the logs would mix with what is there."
            raise BadInput("name_taken", message, "Name a new folder.")
        for node in nodes:
            files: dict[str, list[str]] = {}
            for name, text in _lines(server.on(node), job):
                files.setdefault(name, []).append(f"{text}\n")
            for name, texts in files.items():
                path = os.path.join(folder, node, name)
                os.makedirs(os.path.dirname(path), exist_ok=True)
                write_file(path, "".join(texts).encode())
            count += len(files)
            on_node(1)
    except OSError as error:
        message = f"Cannot write in {folder}: {error.strerror}."
        raise BadInput("unwritable_file", message, "Name another folder.") from None
    return count


def _lines(server: Server, job: str) -> Iterator[tuple[str, str]]:
    with server.watching():
        view, records = View(server), server.system.records(job=job)
    own = [entry for entry in records.entries if (line := entry.read(JobLine)) and line.job == job]
    # An earlier job may have had the name.
    own = [entry for entry in own if entry.job == own[-1].job]
    records = replace(records, entries=own, jobs=[j for j in records.jobs if j.job == job])
    for path, rank, text in JobScribe(view, lambda pid: pid).ranked_lines(records):
        name = "console.log" if path.startswith(CONSOLES) else path.removeprefix(f"{PLOGS}/")
        yield f"rank-{rank.rank}/{name}", text
