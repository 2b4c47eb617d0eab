"""The first process of a run. It starts the command, and does what the session asks of it.

It ends when the session's socket closes, however the session ended, and takes the rest along.
"""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import fcntl
import marshal
import os
import select
import sys
import termios

from . import kernel, proc
from .frames import receive, send
from .reads import Reads
from .stand_ins import StandIns
from .tree import Tree


class Init:
    def __init__(self, session: _socket.socket, outcome: int) -> None:
        self._session, self._outcome = session, outcome
        self._command: int | None = None
        self._is_sandboxed = os.getpid() == 1
        self._stand_ins = StandIns()
        tree = Tree()
        self.build, self.mask, self.write = tree.build, tree.mask, tree.write
        self._reads, self.listening = Reads(), proc.listening_ports
        self.keep, self.watch = self._stand_ins.keep, self._reads.watch

    def take_news(self) -> tuple[list[int], list[str]]:
        """The stand-ins that were killed, and the watched files that were read."""
        return self._stand_ins.take_killed(), self._reads.take()

    def listen(self, port: int) -> None:
        """Hand the session a socket on our loopback."""
        listener = _socket.socket()
        listener.bind(("127.0.0.1", port))
        listener.listen(_socket.SOMAXCONN)
        number = listener.fileno().to_bytes(4, sys.byteorder)
        self._session.sendmsg([b"\0"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, number)])
        listener.close()

    def start(
        self, words: list[str], variables: dict[str, str], folder: str, streams: list[int]
    ) -> None:
        """Raises OSError if the command cannot be run."""
        failure, report = os.pipe()
        if (pid := os.fork()) == 0:
            try:
                self._become(words, variables, folder, streams)
            except OSError as error:
                os.write(report, b"%d" % (error.errno or 0))
            finally:
                os._exit(1)
        for descriptor in (report, *streams):
            os.close(descriptor)
        if number := os.read(failure, 16):
            raise OSError(int(number), os.strerror(int(number)))
        self._command = pid

    def _become(
        self, words: list[str], variables: dict[str, str], folder: str, streams: list[int]
    ) -> None:
        if self._is_sandboxed:
            kernel.drop_capabilities()
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.setsid()
        for standard, stream in enumerate(streams):
            os.dup2(stream, standard)
        if variables.pop("NPU_OWN_TERMINAL", ""):
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        os.chdir(folder)
        os.execvpe(words[0], words, variables)

    def processes(self) -> list[tuple[int, str, str, int, str]]:
        """The command's own: each one's pid, name, state, parent and command line."""
        found = proc.descendants().items()
        return [(p, *row, proc.command_line_of(p)) for p, row in found if p not in self._stand_ins]

    def is_busy(self) -> bool:
        """Also once the command has ended: what it left asleep must not move the clock."""
        found = proc.descendants()
        return self._command not in found or any(row[1] in "RD" for row in found.values())

    def signal(self, pid: int | None, number: int) -> None:
        """Only ever a process that we started, or its offspring. None is the command's group."""
        if pid is None and self._command:
            os.killpg(self._command, number)
        elif pid in proc.descendants():
            os.kill(pid, number)
        else:
            raise ProcessLookupError(3, "No such process")

    def reap(self) -> None:
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if pid == 0:
                return
            self._stand_ins.note_end(pid)
            if pid == self._command:
                os.write(self._outcome, b"%d" % os.waitstatus_to_exitcode(status))

    def end_all(self) -> None:
        """In a sandbox the kernel does this, when its first process ends."""
        groups = [-self._command] if self._command else []
        while not self._is_sandboxed and (left := [*groups, *proc.descendants()]):
            groups = []
            for pid in left:
                try:
                    os.kill(pid, signal.SIGKILL)
                except PermissionError:
                    return
                except ProcessLookupError:
                    continue


def _serve(init: Init, session: _socket.socket) -> None:
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.signal(signal.SIGCHLD, lambda number, frame: None)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    while True:
        if woken in select.select([woken, session.fileno()], [], [])[0]:
            os.read(woken, 4096)
            init.reap()
            continue
        name, arguments = marshal.loads(receive(session)[0])
        try:
            answer = True, getattr(init, name)(*arguments)
        except OSError as error:
            answer = False, (error.errno, error.strerror, error.filename)
        send(session, marshal.dumps(answer))


def main() -> None:
    """The arguments are the open files: the session's socket, the outcome's pipe, the streams."""
    control, outcome, *streams = map(int, sys.argv[1:])
    for descriptor in (control, outcome, *streams):
        os.set_inheritable(descriptor, False)
    # With no handler, a namespace's first process gets no signal from within it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if os.getpid() == 1:
        kernel.rename_self("/sbin/init")
    else:
        kernel.adopt_orphans()
    init = Init(session := _socket.socket(fileno=control), outcome)
    try:
        _serve(init, session)
    except (EOFError, ConnectionError):
        pass
    finally:
        init.end_all()
    os._exit(0)
