"""Sorts a log's lines by the process that wrote them, keeping each clue's first appearance."""

import os
import re
from itertools import takewhile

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

    def agrees_with(self, labels: dict[str, int]) -> bool:
        return all(self.labels.get(name, value) == value for name, value in labels.items())

    def absorb(self, other: "Process") -> None:
        """Take in what turned out to be more of this process's lines."""
        merged = sorted(
            (*self.findings.items(), *other.findings.items()), key=lambda item: item[1].line_number
        )
        self.labels |= other.labels
        self.facts = other.facts | self.facts
        self.findings = {}
        for key, finding in merged:
            finding.stamp = finding.stamp or self.time_at(finding.line_number)
            finding.stamp = finding.stamp or other.time_at(finding.line_number)
            self.findings.setdefault(key, finding)

    def time_at(self, line_number: int) -> Stamp | None:
        stamp, seen_at = self.clock or (None, 0)
        return stamp if abs(line_number - seen_at) <= _SAME_ERROR_LINES else None


class Sorter:
    """Takes the lines of one log, in which the lines of many processes may be mixed."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._last, self._last_line = Process(log), 0
        # Each process, and the one that wrote just before its first line, which may be the same.
        self._neighbours: dict[Process, Process | None] = {self._last: None}
        self._by_label: dict[tuple[str, int], Process] = {}
        self._clues: set[str] = set()
        self._findings = 0

    def read(self, raw: bytes, line_number: int) -> bool:
        """Say whether the line told anything new."""
        line = read_line(tidy(raw.decode("ascii", "replace")), is_typed=self._log.is_typed)
        is_new = not self._clues >= _keys(line)
        is_full = len(self._neighbours) >= _MOST_PROCESSES or self._findings >= _MOST_FINDINGS
        if is_full and (len(self._clues) >= _MOST_CLUES or not is_new):
            return False
        process = self._writer(line, line_number)
        self._last, self._last_line = process, line_number
        before = len(process.labels), len(process.facts), len(process.findings)
        process.labels |= line.labels
        process.facts = line.facts | process.facts
        self._by_label |= dict.fromkeys(_links(line.labels), process)
        stamp = _keep_time(process, line.stamp, line_number)
        device = int(line.facts["device"]) if "device" in line.facts else None
        for clue in line.clues:
            finding = Finding(clue, line_number, raw, device, stamp)
            process.findings.setdefault((key_of(clue), device), finding)
        self._clues |= _keys(line)
        self._findings += len(process.findings) - before[2]
        after = len(process.labels), len(process.facts), len(process.findings)
        return is_new or (before != after and bool(process.labels))

    def processes(self) -> list[Process]:
        """Join the lines that name one process in different ways, now that all are known."""
        joined: dict[Process, Process] = {}
        for process, neighbour in self._neighbours.items():
            named = [self._by_label[link] for link in _links(process.labels)]
            for other in filter(None, (*named, neighbour)):
                is_named = other in named
                while other in joined:
                    other = joined[other]
                is_other_pid = not is_named and len({process.pid, other.pid} - {None}) > 1
                if other is not process and other.agrees_with(process.labels) and not is_other_pid:
                    other.absorb(process)
                    joined[process] = other
                    break
        return [process for process in self._neighbours if process not in joined]

    def _writer(self, line: Line, line_number: int) -> Process:
        last, is_near = self._last, line_number - self._last_line <= _SAME_ERROR_LINES
        # Python prints an exception before the line that says which process raised it.
        if not line.labels and not (line.is_exception and last.labels):
            return last
        named = filter(None, map(self._by_label.get, _links(line.labels)))
        process = next((p for p in named if p.agrees_with(line.labels)), None)
        if process is None:
            process = Process(self._log)
            self._neighbours[process] = last if is_near and last.labels else None
        if is_near and not last.labels:
            self._neighbours[last] = process
        return process


def _links(labels: dict[str, int]) -> list[tuple[str, int]]:
    """A launcher's prefix most often has the process's own pid."""
    return [(name.removeprefix("prefix_"), value) for name, value in labels.items()]


def key_of(clue: Clue) -> str:
    return clue.text if clue.is_code else clue.name


def _keys(line: Line) -> set[str]:
    return set(map(key_of, line.clues))


def _keep_time(process: Process, stamp: Stamp | None, line_number: int) -> Stamp | None:
    """The line's time. Lines with none take that of a line of their process nearby."""
    if stamp is None:
        return process.time_at(line_number)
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
        nearness = {other: _shared_folders(process.log.name, other.log.name) for other in others}
        most = max(nearness.values())
        nearest = [other for other in others if nearness[other] == most]
        if len({other.rank for other in nearest}) == 1 and nearest[0].rank is not None:
            process.facts.setdefault("world_rank", str(nearest[0].rank))
            if nearest[0].device is not None:
                process.facts.setdefault("device", str(nearest[0].device))


def _shared_folders(path: str, other: str) -> int:
    pairs = zip(path.split(os.sep)[:-1], other.split(os.sep)[:-1], strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
