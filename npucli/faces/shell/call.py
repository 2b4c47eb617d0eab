"""One run of a simulated program: the process that asked, and all that the program may use."""

import os
import select
import shlex
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol

from msgspec import Struct

from npucli.errors import BadInput, NotFound, NpuError
from npucli.faces.console import Console, not_simulated
from npucli.faces.shell import sandbox
from npucli.faces.shell.gateway import sandbox_pid
from npucli.faces.shell.inside.frames import receive, send
from npucli.faces.shell.settings import Settings
from npucli.faces.shell.supervisor import Supervisor
from npucli.faces.shell.timekeeper import Timekeeper
from npucli.server import Server
from npucli.text import plain
from npucli.units import SECOND

_MOST_LISTED = 200


class Become(Struct, frozen=True):
    """A program's end as another, which the same process runs with the script's own rights."""

    program: str
    words: Sequence[str]
    variables: dict[str, str] = {}


class Login(Protocol):
    def __call__(
        self, node: str, command: Sequence[str], streams: Sequence[int], check: Callable[[], None]
    ) -> int:
        """Run a command on a node for as long as `check` does not raise, and give its exit code."""


class Place(Struct, frozen=True, kw_only=True):
    """What all the programs of one run share."""

    settings: Settings
    supervisor: Supervisor
    time: Timekeeper
    # The folders whose programs are the site's shims, or ours.
    trusted: Sequence[str]
    login: Login
    on_unsimulated: Callable[[str], None]


class Call(Console):
    def __init__(self, connection: socket.socket, server: Server, place: Place) -> None:
        self._connection, self.server, self.place = connection, server, place
        words = [os.fsdecode(field) for field in receive(connection)]
        if len(words) < 2 or not words[0].isdecimal():
            raise EOFError
        self.pid, self.name, self.arguments = int(words[0]), words[1], words[2:]

    def shown_pid(self, pid: int) -> int:
        """For a pid inside a log's text, which the gateway does not see."""
        return sandbox_pid(pid) if self.place.settings.sandbox else pid

    def write(self, data: bytes, stream: int = 1) -> None:
        send(self._connection, b"print", b"%d" % stream, data)

    def print(self, *lines: str) -> None:
        self.write(_encode(lines))

    def complain(self, *lines: str) -> None:
        self.write(_encode(lines), 2)

    def read_line(self) -> str:
        return os.fsdecode(self._ask(b"read-line"))

    def folder(self) -> str:
        return os.fsdecode(self._ask(b"cwd"))

    def read_file(self, path: str) -> bytes:
        """`-` is the standard input."""
        return self._ask(b"read", os.fsencode(path))

    def read_text(self, path: str) -> str:
        """A file that the command line names."""
        try:
            return self.read_file(path).decode(errors="replace")
        except OSError as error:
            message = f"cannot read {path}: {error.strerror}."
            raise BadInput("unreadable_file", message, "Check its path.") from None

    def write_file(self, path: str, data: bytes) -> None:
        self._ask(b"write", os.fsencode(path), data)

    def _ask(self, *question: bytes) -> bytes:
        with self.place.time.resting():
            send(self._connection, *question)
            error, answer = receive(self._connection)
        if number := int(error):
            raise OSError(number, os.strerror(number))
        return answer

    def streams(self) -> list[int]:
        """The process's standard three, which the caller must close."""
        send(self._connection, b"lend-streams")
        return socket.recv_fds(self._connection, 1, 3)[1]

    def check(self) -> None:
        """Raises EOFError if the process has been killed. It sends nothing unasked."""
        poller = select.poll()
        poller.register(self._connection, select.POLLIN)
        if poller.poll(0):
            raise EOFError

    def now_us(self) -> int:
        return self.place.time.read(self.server)

    def sleep(self, duration_us: int) -> None:
        self.place.time.sleep(self.server, duration_us, self.check)

    def lacks_simulation(self) -> None:
        """On a node, a check that was never made must not read as one that passed."""
        raise not_simulated()

    def pause(self, seconds: int) -> None:
        self.sleep(seconds * SECOND)

    def wait(self, seconds: float) -> None:
        """A hang takes wall time, so that any time limit sees it. Under `timeout` it need not."""
        if (due_us := self.place.time.next_deadline_us()) is not None:
            self.sleep(max(0, min(due_us - self.now_us(), SECOND)))
        else:
            with self.place.time.resting():
                super().wait(seconds)
        self.check()

    def original(self, *arguments: str, variables: dict[str, str] | None = None) -> Become:
        """Hand over to the host's own program of this name."""
        settings = self.place.settings
        program = sandbox.original(self.name, sandboxed=settings.sandbox, lent=settings.lent)
        if program is None:
            message = f"This needs the host's own `{self.name}`, which is not installed."
            raise NotFound("not_simulated", message, "Install it.")
        return Become(program, [self.name, *arguments], variables or {})

    def note_unsimulated(self) -> None:
        words = os.fsencode(shlex.join([self.name, *self.arguments]))
        line = plain(words.decode(errors="replace"))[:_MOST_LISTED]
        self.place.on_unsimulated(line)
        # A reader's token may not, and the script is told all the same.
        with suppress(NpuError):
            self.server.system.note_unsimulated(line)

    def end(self, result: int | Become) -> None:
        if isinstance(result, Become):
            variables = "\0".join(f"{name}={value}" for name, value in result.variables.items())
            fields = map(os.fsencode, (result.program, variables, *result.words))
            send(self._connection, b"become", *fields)
        else:
            send(self._connection, b"exit", b"%d" % result)


def _encode(lines: Sequence[str]) -> bytes:
    return os.fsencode("".join(f"{line}\n" for line in lines))
