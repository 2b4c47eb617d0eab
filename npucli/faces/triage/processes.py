"""Sorts a log's lines by the process that wrote them, keeping each clue's first appearance."""

import os
import re

from msgspec import Struct

from npucli.faces.triage.clues import Clue
from npucli.faces.triage.lines import Line, read_line, tidy
from npucli.faces.triage.logs import Log
from npucli.faces.triage.times import Stamp

# These bound the memory. Past them, a log adds only clues that it has not shown yet.
_MOST_PROCESSES = 10_000
_MOST_FINDINGS = 50_000
_MOST_CLUES = 2_000
# An error spans lines of which only some have a time.
_SAME_ERROR_LINES = 40
_RANK_IN_PATH = re.compile(r"(?i)rank[-_ ]?(\d{1,9})|worker_(\d{1,9})\.log")
_DEVICE_IN_PATH = re.compile(r"(?:dev-os|device)-(\d{1,3})/")


class Finding(Struct):
    clue: Clue
    line_number: int
    line: bytes
    device: int | None
    stamp: Stamp | None


class Process(Struct, eq=False):
    """What one process wrote in one log. Lines that name none, as in dmesg, also make one."""

    log: Log
    labels: dict[str, int] = {}
    facts: dict[str, str] = {}
    findings: dict[tuple[str, int | None], Finding] = {}
    # The last time seen, and its line.
    clock: tuple[Stamp, int] | None = None

    @property
    def pid(self) -> int | None:
        return self.labels.get("pid", self.labels.get("prefix_pid"))

    @property
    def rank(self) -> int | None:
        """From the surest source that the log has."""
        in_path = _RANK_IN_PATH.findall(self.log.name)
        sources = (
            *(self.labels.get(name) for name in ("rank", "rank_id", "worker")),
            "".join(in_path[-1]) if in_path else None,
            *(self.facts.get(name) for name in ("world_rank", "group_rank")),
        )
        return next((int(source) for source in sources if source is not None), None)

    @property
    def device(self) -> int | None:
        if "device" in self.facts:
            return int(self.facts["device"])
        # A chip of two dies is two devices, and only its second die gives that away.
        if "chip" in self.facts:
            chip, die = int(self.facts["chip"]), int(self.facts.get("die", 0))
            return chip * 2 + die if die else chip
        in_path = _DEVICE_IN_PATH.findall(self.log.name)
        return int(in_path[-1]) if in_path else None

    def may_have_written(self, line: Line) -> bool:
        return all(self.labels.get(name, value) == value for name, value in line.labels.items())


class Sorter:
    """Takes the lines of one log."""

    def __init__(self, log: Log) -> None:
        self.processes = [Process(log)]
        self._log = log
        self._last = self.processes[0]
        self._by_label: dict[tuple[str, int], Process] = {}
        self._clues: set[str] = set()
        self._findings = 0

    def read(self, raw: bytes, line_number: int) -> bool:
        """Say whether the line told anything new."""
        line = read_line(tidy(raw.decode("ascii", "replace")), is_typed=self._log.is_typed)
        is_full = len(self.processes) >= _MOST_PROCESSES or self._findings >= _MOST_FINDINGS
        if is_full and (len(self._clues) >= _MOST_CLUES or self._clues >= _keys(line)):
            return False
        process = self._last = self._writer(line)
        before = len(process.labels), len(process.facts), len(process.findings)
        process.labels |= line.labels
        process.facts = line.facts | process.facts
        self._by_label |= dict.fromkeys(line.labels.items(), process)
        stamp = _keep_time(process, line.stamp, line_number)
        device = int(line.facts["device"]) if "device" in line.facts else None
        for clue in line.clues:
            finding = Finding(clue, line_number, raw, device, stamp)
            process.findings.setdefault((key_of(clue), device), finding)
        self._clues |= _keys(line)
        self._findings += len(process.findings) - before[2]
        return before != (len(process.labels), len(process.facts), len(process.findings))

    def _writer(self, line: Line) -> Process:
        """One that shares a label with the line, else the last line's, else a new one."""
        for process in (*map(self._by_label.get, line.labels.items()), self._last):
            if process and process.may_have_written(line):
                return process
        self.processes.append(Process(self._log))
        return self.processes[-1]


def key_of(clue: Clue) -> str:
    return clue.text if clue.is_code else clue.name


def _keys(line: Line) -> set[str]:
    return set(map(key_of, line.clues))


def _keep_time(process: Process, stamp: Stamp | None, line_number: int) -> Stamp | None:
    """The line's time. Lines with none take that of a line of their process nearby."""
    if stamp is None:
        stamp, seen_at = process.clock or (None, 0)
        return stamp if line_number - seen_at <= _SAME_ERROR_LINES else None
    process.clock = stamp, line_number
    for finding in reversed(process.findings.values()):
        if finding.stamp or line_number - finding.line_number > _SAME_ERROR_LINES:
            break
        finding.stamp = stamp
    return stamp


def share_identities(processes: list[Process]) -> None:
    """A plog has its errors in one file, and its rank in another of the same pid.

    Hosts reuse each other's pids, so the nearest file in the tree speaks, and only if it is alone.
    """
    ranked: dict[int | None, list[Process]] = {}
    for process in processes:
        if process.pid and (process.labels.keys() - {"pid"} or "world_rank" in process.facts):
            ranked.setdefault(process.pid, []).append(process)
    for process in processes:
        others = [other for other in ranked.get(process.pid, ()) if other.log is not process.log]
        if not process.findings or not others or process.labels.keys() - {"pid"}:
            continue
        nearness = [_nearness(process.log.name, other.log.name) for other in others]
        nearest = [o for o, near in zip(others, nearness, strict=True) if near == max(nearness)]
        if len({other.rank for other in nearest}) == 1 and nearest[0].rank is not None:
            process.facts.setdefault("world_rank", str(nearest[0].rank))
            if nearest[0].device is not None:
                process.facts.setdefault("device", str(nearest[0].device))


def _nearness(path: str, other: str) -> int:
    shared = os.path.commonpath([os.path.abspath(path), os.path.abspath(other)])
    return len(shared)
