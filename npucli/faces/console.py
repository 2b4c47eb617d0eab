"""Where a program of ours reads and writes, so that it runs in a process or inside another."""

import io
import sys
from collections.abc import Callable, Sequence
from typing import TextIO

from msgspec import Struct

from npucli.server import Server


class Console:
    def __init__(self, stdin: TextIO | None = None, stdout: TextIO | None = None) -> None:
        self._stdin = stdin or sys.stdin
        self._stdout = stdout or sys.stdout

    def print(self, *lines: str) -> None:
        self._stdout.write("".join(f"{line}\n" for line in lines))
        self._stdout.flush()

    def agrees(self, question: str) -> bool:
        """Ask, terminal or not. The end of the input is a no."""
        self.print(f"{question}(Y/N)")
        try:
            return self._stdin is not None and self._stdin.readline(256).strip() in ("y", "Y")
        except (UnicodeDecodeError, OSError):
            return False


# Takes the arguments after the program's name, and gives the exit code.
Program = Callable[[Sequence[str], Server, Console], int]


class Reply(Struct, frozen=True):
    text: str
    exit_code: int


def call(program: Program, arguments: Sequence[str], server: Server, stdin: str = "") -> Reply:
    """Run a program in this process, and keep what it prints."""
    stdout = io.StringIO()
    exit_code = program(arguments, server, Console(io.StringIO(stdin), stdout))
    return Reply(stdout.getvalue(), exit_code)
