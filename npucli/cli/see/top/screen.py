"""The full screen of `npu top`: keys, resizes, and leaving the terminal as it was."""

import os
import re
import select
import signal
import sys
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from rich.console import Console
from rich.text import Text

from npucli.cli.see.top.cluster import ClusterWatch
from npucli.cli.see.top.frame import View, compose
from npucli.cli.see.top.watch import Watch
from npucli.errors import NpuError
from npucli.text import plain

# The alternate screen, with no cursor and no wrapping; and back.
_ENTER, _LEAVE = "\033[?1049h\033[?25l\033[?7l", "\033[?7h\033[?25h\033[?1049l"
_KEY = re.compile(rb"\x1b[\[O][0-9;]*[A-Za-z~]|.", re.DOTALL)
_MOVES = {b"j": 1, b"\x1b[B": 1, b"\x1bOB": 1, b"k": -1, b"\x1b[A": -1, b"\x1bOA": -1}
_CONTROL_L = b"\x0c"
_SIGNALS = (signal.SIGWINCH, signal.SIGTERM, signal.SIGHUP, signal.SIGTSTP)


def is_possible() -> bool:
    has_terminal = bool(sys.stdin) and sys.stdin.isatty() and sys.stdout.isatty()
    return has_terminal and os.environ.get("TERM") != "dumb"


def run(watch: Watch | ClusterWatch, every_s: float) -> None:
    # The first reading is taken on the plain screen, so that its failure is an error like any.
    watch.read()
    screen = _Screen(watch, every_s)
    with _signals() as signals:
        while True:
            with _full_screen():
                ending = screen.show(signals)
            if ending != signal.SIGTSTP:
                break
            os.kill(os.getpid(), signal.SIGSTOP)
    if ending:
        signal.raise_signal(ending)


class _Screen:
    def __init__(self, watch: Watch | ClusterWatch, every_s: float) -> None:
        self._watch, self._every_s = watch, every_s
        self._console = Console(highlight=False, markup=False, emoji=False)
        # Until a key chooses, the graphs are of the first device in trouble.
        self._chosen: int | None = None
        self._is_paused = False
        self._drawn: dict[int, str] = {}
        self._problem: NpuError | None = None

    def show(self, signals: int) -> int | None:
        """Until the user leaves, or a signal asks for the terminal back: then that signal."""
        due = time.monotonic() + self._every_s
        self._drawn.clear()
        while True:
            self._draw()
            timeout_s = None if self._is_paused else max(0.0, due - time.monotonic())
            ready = select.select([sys.stdin.fileno(), signals], [], [], timeout_s)[0]
            for number in os.read(signals, 64) if signals in ready else b"":
                if number in _SIGNALS and number != signal.SIGWINCH:
                    return number
                self._drawn.clear()
            if sys.stdin.fileno() in ready and not self._press(os.read(sys.stdin.fileno(), 1024)):
                return None
            if not self._is_paused and time.monotonic() >= due:
                self._read()
                due = time.monotonic() + self._every_s

    def _read(self) -> None:
        # A daemon that restarts must not take the room's screen with it.
        try:
            self._watch.read()
            self._problem = None
        except NpuError as error:
            self._problem = error

    def _press(self, typed: bytes) -> bool:
        """Act on keys, and say whether to go on."""
        for key in _KEY.findall(typed):
            if key in (b"q", b"Q", b"\x1b"):
                return False
            if key == _CONTROL_L:
                self._drawn.clear()
            self._is_paused ^= key == b" "
            self._watch.is_attended = True
            if key in _MOVES and isinstance(watch := self._watch, Watch):
                self._chosen = (self._place(watch) + _MOVES[key]) % len(watch.frame.devices)
        return bool(typed)

    def _place(self, watch: Watch) -> int:
        devices = watch.frame.devices
        if self._chosen is None:
            troubles = [(device.health != "OK", bool(device.throttled_by)) for device in devices]
            return troubles.index(max(troubles))
        return min(self._chosen, len(devices) - 1)

    def _draw(self) -> None:
        width, height = os.get_terminal_size(sys.stdout.fileno())
        pace = ("PAUSED", "reverse") if self._is_paused else (f"every {self._every_s:g} s", "dim")
        watch = self._watch
        keys = f"q quit  {'j/k device  ' * isinstance(watch, Watch)}space pause  "
        footer = Text.assemble((keys, "dim"), pace)
        if self._problem:
            footer = Text(f"STALE: {plain(self._problem.message)}", "bold reverse red")
        with self._console.capture() as captured:
            if isinstance(watch, Watch):
                view = View(height=height or 24, chosen=self._place(watch), footer=footer)
                self._console.print(compose(watch, width or 80, view), soft_wrap=True, end="")
            else:
                self._console.print(watch.compose(height or 24, footer), width=width or 80)
        lines = captured.get().split("\n")[: height or None]
        lines += [""] * (len(self._drawn) - len(lines))
        # Only the lines that changed are drawn, over the old ones, so that nothing flickers.
        for number, line in enumerate(lines, 1):
            if self._drawn.get(number) != line:
                self._drawn[number] = line
                sys.stdout.write(f"\033[{number};1H\033[K{line}")
        sys.stdout.flush()


@contextmanager
def _full_screen() -> Iterator[None]:
    settings = termios.tcgetattr(sys.stdin)
    try:
        tty.setcbreak(sys.stdin)
        sys.stdout.write(_ENTER)
        yield
    finally:
        sys.stdout.write(_LEAVE)
        sys.stdout.flush()
        termios.tcsetattr(sys.stdin, termios.TCSADRAIN, settings)


@contextmanager
def _signals() -> Iterator[int]:
    """A descriptor from which the numbers of signals are read, so that one wait serves keys too."""

    def wake(number: int, frame: FrameType | None) -> None:
        pass

    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    handlers = {number: signal.signal(number, wake) for number in _SIGNALS}
    earlier = signal.set_wakeup_fd(writer)
    try:
        yield reader
    finally:
        signal.set_wakeup_fd(earlier)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        os.close(reader)
        os.close(writer)
