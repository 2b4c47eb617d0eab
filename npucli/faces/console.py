"""Where a program of ours reads and writes, so that it runs in a process or inside another."""

import io
import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import NoReturn, TextIO

from msgspec import Struct

from npucli.errors import BadInput
from npucli.host.writing import write_file
from npucli.server import Server
from npucli.units import MIB

MOST_READ_BYTES = 64 * MIB


def not_simulated(what: str = "", hint: str = "--shims can put your own in its place.") -> BadInput:
    """For what a real node would do and ours does not. `what` is a part of the command, or all."""
    return BadInput("not_simulated", f"{what or 'This command'} is not simulated.", hint)


def missing_attribute(namespace: str, name: str) -> NoReturn:
    """The `__getattr__` of a module or a class that stands in for a real one."""
    raise AttributeError(f"{namespace}.{name} is not simulated, or does not exist.")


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
            return self.read_line().strip() in ("y", "Y")
        except (UnicodeDecodeError, OSError):
            return False

    def read_line(self) -> str:
        return self._stdin.readline(256) if self._stdin else ""

    def complain(self, *lines: str) -> None:
        sys.stderr.write("".join(f"{line}\n" for line in lines))

    def wait(self, seconds: float) -> None:
        """While a device keeps the program waiting."""
        time.sleep(seconds)

    def lacks_simulation(self) -> None:
        """Before saying that the device lacks something which real ones have. It may raise."""

    def pause(self, seconds: int) -> None:
        """Between the samples of a program that watches."""
        time.sleep(seconds)

    # The files are those of whoever ran the program. Each raises OSError.

    def folder(self) -> str:
        return os.getcwd()

    def read_file(self, path: str) -> bytes:
        with open(path, "rb") as file:
            return file.read(MOST_READ_BYTES)

    def write_file(self, path: str, data: bytes) -> None:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        write_file(path, data)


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
