"""Picks the few lines of a log that are worth reading, in one pass at native speed."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache

from ahocorasick_rs import BytesAhoCorasick, Implementation

from npucli.catalog.events import load_catalogue
from npucli.catalog.log_messages import load_messages
from npucli.catalog.software_codes import listed_codes
from npucli.faces.triage.lines import MARKS

# A storm repeats one error for gigabytes. After this many lines that told nothing new, the lines
# with a mark are only sampled. Each known code is a mark of its own, so a new one still gets read.
_PATIENCE_LINES = 200
_SAMPLE_EVERY_BLOCKS = 4
# How much of an endless line is read on each side of a mark.
_REACH_BYTES = 4096
_LINE_END = re.compile(rb"[\r\n]")

# Takes a line and its number, and says whether it told anything new.
Reader = Callable[[bytes, int], bool]


@cache
def _automaton() -> BytesAhoCorasick:
    events = load_catalogue().every_event()
    ids = [number for event in events for number in (event.id, event.older_id) if number]
    marks = {
        *MARKS,
        *(mark for message in load_messages().values() for mark in message.marks),
        *(code.removeprefix("0X") for code in listed_codes()),
        *(code[2:].lower() for code in listed_codes() if code.startswith("0X")),
        *(f"{number:08{case}}" for number in ids for case in "xX"),
    }
    return BytesAhoCorasick([mark.encode() for mark in marks], implementation=Implementation.DFA)


def sift(blocks: Iterable[bytes], read: Reader) -> None:
    """Give each line that has a mark to `read`, in order."""
    automaton, fruitless, line_number = _automaton(), Counter[int](), 1
    for count, block in enumerate(blocks, 1):
        counted_to, line_end = 0, -1
        for mark, at, _ in automaton.find_matches_as_indexes(block, overlapping=True):
            if fruitless[mark] >= _PATIENCE_LINES:
                continue
            fruitless[mark] += 1
            if at < line_end:
                continue
            start, line_end = _line_around(block, at)
            line_number += block.count(b"\n", counted_to, at)
            counted_to = at
            if read(block[start:line_end], line_number):
                fruitless.clear()
        line_number += block.count(b"\n", counted_to)
        if count % _SAMPLE_EVERY_BLOCKS == 0:
            fruitless.subtract([m for m, lines in fruitless.items() if lines >= _PATIENCE_LINES])


def _line_around(block: bytes, at: int) -> tuple[int, int]:
    least = max(0, at - _REACH_BYTES)
    start = max(least, *(block.rfind(end, least, at) + 1 for end in (b"\n", b"\r")))
    end = _LINE_END.search(block, at, at + _REACH_BYTES)
    return start, end.start() if end else at + _REACH_BYTES
