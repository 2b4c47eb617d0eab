"""Picks the few lines of a log that are worth reading, in one pass at native speed.

A mark is a piece of text that such a line has: a known code, a message, or a word before a code.
"""

import heapq
import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache

import hyperscan

from npucli.catalog.event_ids import listed_ids
from npucli.catalog.events import load_catalogue
from npucli.catalog.log_messages import load_messages
from npucli.catalog.software_codes import listed_codes
from npucli.faces.triage.lines import MARKS

# A storm repeats one error for gigabytes. After this many hits that told nothing new, a mark's
# lines are only sampled. Each known code is a mark of its own, so a new one still gets read.
_PATIENCE_HITS = 100
_SAMPLE_EVERY_HITS = 64
_CHANCE_HITS = 500
# How much of an endless line is read on each side of a mark.
_REACH_BYTES = 4096
_NUMBER = re.compile(rb"[0-9A-Fa-f]{6,}")
_ANNOUNCING = re.compile(rb"(?i)code|ret|result|err|status|fail|event")
_LINE_END = re.compile(rb"[\r\n]")

# Takes a line and its number, and says whether it told anything new.
Reader = Callable[[bytes, int], bool]


class _Marks:
    def __init__(self) -> None:
        described = (number for e in load_catalogue().event for number in (e.id, e.older_id))
        codes = {
            *(code.removeprefix("0X") for code in listed_codes()),
            *(f"{number:08X}" for number in (*described, *listed_ids()) if number),
        }
        words = {*MARKS, *(mark for message in load_messages().values() for mark in message.marks)}
        self._marks = [mark.encode() for mark in (*words, *codes)]
        # One report of each mark in a block: a call into Python costs more than a line's scan.
        once = hyperscan.HS_FLAG_SINGLEMATCH
        flags = [once] * len(words) + [once | hyperscan.HS_FLAG_CASELESS] * len(codes)
        self._database = hyperscan.Database()
        ids = list(range(len(flags)))
        self._database.compile(expressions=self._marks, ids=ids, flags=flags, literal=True)

    def first_places(self, block: bytes) -> list[tuple[int, bytes]]:
        """Where each mark first stands in the block, and how it is spelt there."""
        places: list[tuple[int, bytes]] = []

        def note(mark: int, _start: int, end: int, _flags: int, _context: object) -> None:
            start = end - len(self._marks[mark])
            places.append((start, block[start:end]))

        self._database.scan(block, match_event_handler=note)
        return places


_load_marks = cache(_Marks)


class _Patience:
    """Counts the hits since the log last told anything new."""

    def __init__(self) -> None:
        self._by_mark = Counter[bytes]()
        self._hits = 0

    def allows(self, mark: bytes) -> bool:
        self._hits += 1
        self._by_mark[mark] += 1
        sampled = self._by_mark[mark] % _SAMPLE_EVERY_HITS == 0
        return self._by_mark[mark] <= _PATIENCE_HITS or sampled

    def doubts(self, mark: bytes) -> bool:
        """In a long log, a code's digits are mostly there by chance, in a count or an address."""
        return self._hits > _CHANCE_HITS and bool(_NUMBER.fullmatch(mark))


def sift(blocks: Iterable[bytes], read: Reader) -> None:
    """Give the lines that have a mark to `read`, in order."""
    marks, patience, line_number = _load_marks(), _Patience(), 1
    for block in blocks:
        counted_to, line_end = 0, 0
        places, resting = sorted(marks.first_places(block)), list[bytes]()
        while places:
            at, mark = heapq.heappop(places)
            is_allowed = patience.allows(mark)
            is_chance = patience.doubts(mark) and not _ANNOUNCING.search(block, max(0, at - 40), at)
            if is_allowed and at >= line_end and not is_chance:
                start, line_end = _line_around(block, at)
                line_number += _count_lines(block[counted_to:at])
                counted_to = at
                if read(block[start:line_end], line_number):
                    # The lines around a new error tell who failed, whatever their marks.
                    patience = _Patience()
                    while resting:
                        _push_next(places, block, resting.pop(), line_end)
            if is_allowed and not patience.doubts(mark):
                _push_next(places, block, mark, max(line_end, at + 1))
            else:
                resting.append(mark)
        line_number += _count_lines(block[counted_to:])


def _count_lines(text: bytes) -> int:
    # Twice as fast as `count`, which does not use memchr.
    return len(text) - len(text.replace(b"\n", b""))


def _push_next(places: list[tuple[int, bytes]], block: bytes, mark: bytes, start: int) -> None:
    if (at := block.find(mark, start)) >= 0:
        heapq.heappush(places, (at, mark))


def _line_around(block: bytes, at: int) -> tuple[int, int]:
    least = max(0, at - _REACH_BYTES)
    start = max(least, *(block.rfind(end, least, at) + 1 for end in (b"\n", b"\r")))
    end = _LINE_END.search(block, at, at + _REACH_BYTES)
    return start, end.start() if end else at + _REACH_BYTES
