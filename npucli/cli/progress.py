"""The line that shows a command at work: on a terminal, after a second, and gone afterwards.

Every command has it until it answers. One that knows how far it has come says so with `progress`,
and one that gives the terminal to the user or to another program calls `end_progress`.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from npucli.units import format_size

_AFTER_S, _EVERY_S = 1.0, 0.1
_BAR_COLUMNS = 20
_ERASE = "\r\033[K"


class _Step:
    def __init__(self, title: str, total: int | None = None, in_bytes: bool = False) -> None:
        self.title, self.total, self.done, self.remark = title, total, 0, ""
        self._amount: Callable[[int], str] = format_size if in_bytes else "{:,}".format

    def advance(self, amount: int) -> None:
        self.done, self.remark = self.done + amount, ""

    def __str__(self) -> str:
        count = self._amount(self.done) if self.done or self.total else ""
        if self.total:
            bar = ("#" * (_BAR_COLUMNS * self.done // self.total)).ljust(_BAR_COLUMNS, ".")
            count = f"[{bar}]  {count} of {self._amount(self.total)}"
        return "  ".join(filter(None, (self.title, count, self.remark)))


class _Line:
    """A thread draws it, so that it moves through work that reports nothing."""

    def __init__(self) -> None:
        self.step = _Step("Working")
        self.turn, self.is_over = threading.RLock(), threading.Event()
        self._is_drawn = False

    def keep_drawn(self) -> None:
        started_s, wait_s = time.monotonic(), _AFTER_S
        while not self.is_over.wait(wait_s):
            text, wait_s = f"{self.step}  {time.monotonic() - started_s:.0f} s", _EVERY_S
            with self.turn:
                if not self.is_over.is_set():
                    self._write(text[: _columns() - 1])

    def erase(self) -> None:
        if self._is_drawn:
            self._write("")

    def _write(self, text: str) -> None:
        self._is_drawn = bool(text)
        # Not through sys.stderr, whose lock a forked worker could inherit as held.
        with suppress(OSError):
            os.write(2, (_ERASE + text).encode())


def _columns() -> int:
    with suppress(OSError):
        return os.get_terminal_size(2).columns or 80
    return 80


_line = _Line()


def begin_progress() -> None:
    if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        threading.Thread(target=_line.keep_drawn, daemon=True).start()


def end_progress() -> None:
    with aside():
        _line.is_over.set()


def leave_room_to_type(*paths: str) -> None:
    """Before reading these, one of which may be the keyboard."""
    if sys.stdin.isatty() and {"-", "/dev/stdin"}.intersection(paths):
        end_progress()


@contextmanager
def aside() -> Iterator[None]:
    """Keep the line out of the way, to print or to ask something."""
    with _line.turn:
        _line.erase()
        yield


def remark(text: str) -> None:
    """Add to the line, until the work next advances."""
    _line.step.remark = text


@contextmanager
def progress(
    title: str, total: int | None, *, in_bytes: bool = False
) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each amount that is done."""
    earlier, _line.step = _line.step, _Step(title, total, in_bytes)
    try:
        yield _line.step.advance
    finally:
        _line.step = earlier
