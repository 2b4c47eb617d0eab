"""Our end of a run's first process, `inside.init`, which may be within bubblewrap."""

import fcntl
import marshal
import os
import select
import socket
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from subprocess import Popen
from typing import Any

from msgspec import Struct

from npucli.errors import BadInput
from npucli.faces.shell import sandbox
from npucli.faces.shell.exposure import Shown
from npucli.faces.shell.inside.frames import receive, send
from npucli.faces.shell.launchers import inside_command
from npucli.faces.shell.layer import upper_name
from npucli.host.children import PIPE, child, start_detached

_END_WAIT_S = 5.0


class OwnProcess(Struct, frozen=True):
    """One that the command started, with the pid that it has there."""

    pid: int
    name: str
    state: str
    parent: int
    command_line: str


class Supervisor:
    def __init__(self, control: socket.socket, outcome: int, streams: list[int]) -> None:
        self._control, self._streams = control, streams
        self._lock = threading.Lock()
        # Readable once the command has ended.
        self.outcome = outcome

    def ask(self, name: str, *arguments: Any) -> Any:
        """Call a method of `inside.init.Init`. Raises its OSError, or EOFError if it has gone."""
        with self._lock:
            try:
                send(self._control, marshal.dumps((name, arguments)))
                succeeded, result = marshal.loads(receive(self._control)[0])
            except OSError:
                raise EOFError from None
        if not succeeded:
            raise OSError(*result)
        return result

    def listen(self, port: int) -> socket.socket:
        """A socket that listens on the sandbox's own loopback. Ask before the command starts."""
        with self._lock:
            send(self._control, marshal.dumps(("listen", (port,))))
            [descriptor] = socket.recv_fds(self._control, 1, 1)[1]
            receive(self._control)
        return socket.socket(fileno=descriptor)

    def build(self, shown: Sequence[Shown], work: str) -> list[str]:
        """Make the node's tree. Gives a note on each folder that is not as it was asked for."""
        mounts = [(path, "direct", "") for path in sandbox.FRESH]
        for item in shown:
            is_written = item.access in ("system", "layered")
            mounts.append((item.path, item.access, upper_name(item.path) if is_written else ""))
        try:
            return self.ask("build", sorted(mounts), work)
        except OSError as error:
            raise sandbox.unusable(f"mounting {error.filename} failed ({error.strerror})") from None

    def start(self, command: Sequence[str], variables: dict[str, str], folder: str) -> None:
        try:
            self.ask("start", list(command), variables, folder, self._streams)
        except OSError as error:
            message = f"Cannot run {command[0]!r}: {error.strerror}."
            hint = "A script must start with #! and an interpreter that exists, and have LF line "
            hint += "ends. --mount shows the node a folder outside the working one."
            raise BadInput("cannot_run", message, hint) from error

    def processes(self) -> list[OwnProcess]:
        return [OwnProcess(*row) for row in self.ask("processes")]

    def listening(self) -> set[int]:
        """The TCP ports on which something in the sandbox listens."""
        return set(self.ask("listening"))

    def signal(self, pid: int | None, number: int) -> bool:
        """Signal one of the command's processes, or with None its group. False if there is none."""
        with suppress(OSError, EOFError):
            self.ask("signal", pid, int(number))
            return True
        return False


def _copy(descriptor: int, stack: ExitStack) -> int:
    """Above the standard three, which the child's own take the place of."""
    copy = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 3)
    stack.callback(os.close, copy)
    return copy


@contextmanager
def supervising(streams: Sequence[int], options: Iterable[str] | None) -> Iterator[Supervisor]:
    """`options` are bubblewrap's, and None is for none of it. Nothing outlives the block."""
    with ExitStack() as stack, ExitStack() as lent:
        ours, theirs = map(stack.enter_context, socket.socketpair())
        outcome, report = os.pipe()
        stack.callback(os.close, outcome)
        lent.callback(os.close, report)
        given = [_copy(descriptor, lent) for descriptor in (theirs.fileno(), report, *streams)]
        theirs.close()
        command, process = [*inside_command("init"), *map(str, given)], None
        if options is None:
            # No watchdog may kill it: it must outlive us, to end what the command left.
            start_detached(command, pass_fds=given)
        else:
            # In a file, they stay out of `ps`.
            lent.callback(os.close, listed := os.memfd_create("options"))
            os.pwrite(listed, b"".join(os.fsencode(word) + b"\0" for word in options), 0)
            command = [sandbox.require(), "--args", str(listed), *command]
            started = child(command, pass_fds=[listed, *given], stderr=PIPE, env=_loader_path())
            process = stack.enter_context(started)
        lent.close()
        try:
            yield Supervisor(ours, outcome, given[2:])
        except EOFError:
            raise _ended_early(process) from None
        finally:
            ours.close()
            # The pipe closes when the first process ends. bubblewrap ends after all the others.
            while select.select([outcome], [], [], _END_WAIT_S)[0]:
                if not os.read(outcome, 16):
                    if process:
                        process.wait()
                    break


def _loader_path() -> dict[str, str]:
    """All that the first process is given. Some builds of Python cannot start without it."""
    return {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}


def _ended_early(process: Popen[bytes] | None) -> BadInput:
    if process is None or process.stderr is None:
        return BadInput("cannot_run", "The command's supervisor was killed.", "Run it again.")
    said = process.stderr.read().decode(errors="replace").strip().splitlines()
    return sandbox.unusable(said[-1].rstrip(".") if said else "bubblewrap ended without a word")
