"""`kubectl logs`: the console of a pod's ranks. Its times are simulated."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

from aiohttp import web
from msgspec.structs import replace

from npucli.faces.kubernetes.node import demand
from npucli.faces.kubernetes.node.checkpoint import Attempt
from npucli.faces.kubernetes.node.containers import Tenant
from npucli.faces.logs.jobs import CONSOLES, JobScribe
from npucli.faces.view import View
from npucli.server import Server
from npucli.store.journal import Entry
from npucli.units import SECOND, format_time
from npucli.world.events import JobLine

_FOLLOW_S = 0.25
_NO_COMMAND = "This node is simulated, and does not run a container's command."

# When a line was written, and its text.
Line = tuple[int, str]


class _Console:
    """Of one start of a container. Each read gives the lines that are new."""

    def __init__(self, server: Server, tenant: Tenant, attempt: Attempt) -> None:
        self._server, self._devices = server.on(tenant.node.name), tenant.state.devices
        self._scribe = JobScribe(View(self._server), lambda pid: pid)
        self._after = attempt.after_entry
        self.now_us = attempt.started_us

    def read(self, attempt: Attempt) -> list[Line]:
        if not attempt.job:
            return [(attempt.started_us, attempt.exit.message)] if attempt.exit else []
        records = self._server.system.records(after=self._after)
        self._after, self.now_us = records.last, records.now_us
        own = [job for job in records.jobs if job.job == attempt.job]
        # Once the container has ended, the job's pace is that of another.
        still = [replace(job, steps_per_s=0) for job in own]
        parts = [
            (entry.time_us, replace(records, now_us=entry.time_us, entries=[entry], jobs=still))
            for entry in records.entries
            if _is_of(entry, attempt)
        ]
        if attempt.last_entry is None:
            parts.append((records.now_us, replace(records, entries=[], jobs=own)))
        lines: list[Line] = []
        for time_us, part in parts:
            written = self._scribe.lines(part)
            texts = [t for p, d, t in written if p.startswith(CONSOLES) and d in self._devices]
            # What every rank prints alike is shown once.
            lines += [(time_us, text) for text in dict.fromkeys(texts)]
        return lines


def _is_of(entry: Entry, attempt: Attempt) -> bool:
    line = entry.read(JobLine)
    is_later = attempt.last_entry is not None and entry.number > attempt.last_entry
    return line is not None and line.job == attempt.job and not is_later


async def answer(
    request: web.Request, server: Server, find: Callable[[], Tenant]
) -> web.StreamResponse:
    tenant, query = find(), request.query
    state, is_previous = tenant.state, query.get("previous") == "true"
    attempt = state.previous if is_previous and state.stage != "backoff" else state.attempt
    if attempt is None:
        raise web.HTTPBadRequest(text="previous terminated container not found")
    is_main = request.match_info["container"] == demand.main_container(tenant.pod).name
    if not is_main or not (state.devices or attempt.exit):
        return web.Response(text=f"{_NO_COMMAND}\n")
    console = _Console(server, tenant, attempt)
    lines = _chosen(console.read(attempt), request, console.now_us)
    if state.stage == "waiting" and not is_previous:
        lines = [(attempt.started_us, "Waiting for the other pods of this job.")]
    response, left = web.StreamResponse(), int(query.get("limitBytes", 1 << 62))
    await response.prepare(request)
    stamp = query.get("timestamps") == "true"
    # The pod, or the reader, may go at any time.
    with suppress(web.HTTPException, ConnectionError):
        while True:
            text = "".join(f"{format_time(t)} " * stamp + f"{line}\n" for t, line in lines)
            await response.write(data := text.encode()[:left])
            left -= len(data)
            if query.get("follow") != "true" or attempt.exit or not left:
                break
            await asyncio.sleep(_FOLLOW_S)
            now = find().state
            attempt = now.attempt if now.restarts == state.restarts else now.previous or attempt
            lines = console.read(attempt)
    return response


def _chosen(lines: list[Line], request: web.Request, now_us: int) -> list[Line]:
    query, since_us = request.query, 0
    if "sinceSeconds" in query:
        since_us = now_us - int(query["sinceSeconds"]) * SECOND
    if "sinceTime" in query:
        since_us = int(datetime.fromisoformat(query["sinceTime"]).timestamp()) * SECOND
    lines = [line for line in lines if line[0] >= since_us]
    return lines[max(0, len(lines) - int(query.get("tailLines", len(lines)))) :]
