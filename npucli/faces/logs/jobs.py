"""Each rank's console and plog. The runtime names a plog after its process and its start."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property

from msgspec import Struct

from npucli.catalog.runtime_codes import ACL_NAMES
from npucli.faces.logs import job_errors
from npucli.faces.ports import port_of
from npucli.faces.view import View
from npucli.server.operations.system import LocalRanks, Records
from npucli.store.journal import Entry
from npucli.text import plain
from npucli.units import MINUTE, SECOND, stamped
from npucli.world.events import JobError, JobLine

CONSOLES = "/var/log/jobs"
PLOGS = "/root/ascend/log"
_STEP_LINE_EVERY_US = 1 * MINUTE
_MOST_STEP_LINES = 120
_MOST_NAME_LENGTH = 60

# A file's path, the device that it tells of, and a line of it.
Written = tuple[str, int, str]


class _Rank(Struct, frozen=True, dict=True):
    job: str
    rank: int
    ranks: int
    device: int
    pid: int
    started_us: int

    @cached_property
    def console(self) -> str:
        name = re.sub(r"[^\w.-]|^\.", "_", self.job)[:_MOST_NAME_LENGTH]
        return f"{CONSOLES}/{name}/rank-{self.rank}.log"

    def plog(self, kind: str) -> str:
        # The ranks of a node share one simulated pid, so each starts a millisecond later.
        start = stamped("%Y%m%d%H%M%S%f", self.started_us + 1000 * self.device)[:-3]
        return f"{PLOGS}/{kind}/plog/plog-{self.pid}_{start}.log"


_Ranked = tuple[str, _Rank, str]


class JobScribe:
    """Given each `Records` in turn, it gives the lines that are new. `shown` maps a pid."""

    def __init__(self, view: View, shown: Callable[[int], int]) -> None:
        self._view, self._shown = view, shown
        self._ranks: dict[str, list[_Rank]] = {}
        # For a job on several nodes, the ranks that have reported an error in this run.
        self._erred: dict[str, set[int] | None] = {}
        self._stepped_us: dict[str, int] = {}

    def lines(self, records: Records) -> Iterator[Written]:
        return ((path, rank.device, text) for path, rank, text in self.ranked_lines(records))

    def ranked_lines(self, records: Records) -> Iterator[_Ranked]:
        local = {job.job: job for job in records.jobs}
        for entry in records.entries:
            if line := entry.read(JobLine):
                yield from self._of(entry, line, local.get(line.job))
        for job in records.jobs:
            yield from self._steps(job, records.now_us)

    def _of(self, entry: Entry, line: JobLine, local: LocalRanks | None) -> Iterator[_Ranked]:
        if line.started or (line.job not in self._ranks and line.rank is None):
            yield from self._start(entry, line, local)
        for rank in self._ranks.get(line.job, ()):
            if line.writers and rank.rank not in line.writers:
                continue
            erred = self._erred[line.job]
            # A rank that hung, or whose node is gone, is not there to say that the job failed.
            if erred is not None and entry.is_a(JobError):
                if not line.writers and rank.rank not in erred:
                    continue
                erred.add(rank.rank)
            if line.code is None:
                said = entry.message
                if line.pid:
                    said = said.replace(f"PID {line.pid}", f"PID {self._shown(line.pid)}")
                yield rank.console, rank, _console_line(entry.time_us, entry.name, said)
                continue
            printed = job_errors.BY_CODE.get(line.code, job_errors.GENERAL)
            fields = self._fields(rank, entry.time_us, line.code)
            for path, texts in (
                (rank.console, printed.console),
                (rank.plog("debug"), printed.plog),
            ):
                yield from ((path, rank, text.format(**fields)) for text in texts)

    def _start(self, entry: Entry, line: JobLine, local: LocalRanks | None) -> Iterator[_Ranked]:
        here = self._view.summary.node_number
        nodes, pid, devices = line.nodes or (entry.node,), line.pid, entry.devices
        if local and (local.nodes == nodes or not line.started):
            first, count = local.first_rank, local.rank_count
            if entry.node != here:
                pid, devices = local.pid or pid, local.devices
        elif here in nodes:
            first, count = nodes.index(here) * len(devices), len(nodes) * len(devices)
        else:
            first, count, devices = 0, 0, ()
        self._erred[line.job] = set() if line.nodes else None
        self._ranks[line.job] = [
            _Rank(line.job, first + place, count, device, self._shown(pid or 1), entry.time_us)
            for place, device in enumerate(devices)
        ]
        for rank in self._ranks[line.job]:
            fields = self._fields(rank, entry.time_us, 0)
            for text in job_errors.STARTED + job_errors.JOINED * (count > 1):
                yield rank.plog("run"), rank, text.format(**fields)

    def _fields(self, rank: _Rank, time_us: int, code: int) -> dict[str, object]:
        ports = (port_of(chip) for chip in self._view.chips if chip.device.id == rank.device)
        return {
            "job": plain(rank.job),
            "node": self._view.summary.node,
            "pid": rank.pid,
            "rank": rank.rank,
            "ranks": rank.ranks,
            # In a ring each waits for its neighbour, which need not be the one that failed.
            "peer": (rank.rank - 1) % rank.ranks,
            "device": self._view.definition.slots[rank.device].physical_id,
            "address": next((port.address for port in ports if port), "0.0.0.0"),
            "code": code,
            "reason": ACL_NAMES.get(code, "task failed").lower().replace("_", " "),
            "time": stamped("%Y-%m-%d-%H:%M:%S.%F3", time_us),
            "second": stamped("%Y-%m-%d-%H:%M:%S", time_us),
        }

    def _steps(self, job: LocalRanks, now_us: int) -> Iterator[_Ranked]:
        """The state keeps only the present pace, so these go back no further than it does."""
        since_us = max(job.since_us, self._stepped_us.get(job.job, 0))
        self._stepped_us[job.job] = now_us
        if not job.steps_per_s:
            return
        minutes = range(since_us // _STEP_LINE_EVERY_US + 1, now_us // _STEP_LINE_EVERY_US + 1)
        for time_us in (minute * _STEP_LINE_EVERY_US for minute in minutes[-_MOST_STEP_LINES:]):
            step = int(job.steps + job.steps_per_s * (time_us - job.since_us) / SECOND)
            text = (
                f"iteration {step} | elapsed time per iteration (ms): {1e3 / job.steps_per_s:.1f}"
            )
            line = _console_line(time_us, "INFO", text)
            yield from ((rank.console, rank, line) for rank in self._ranks.get(job.job, ()))


def _console_line(time_us: int, level: str, text: str) -> str:
    return f"[{stamped('%Y-%m-%d %H:%M:%S', time_us)}] [{level}] {plain(text)}"
