"""Every simulated program: it sends its command line to the session, and does as it is told.

So the logic lives once, beside the state, while files are touched with the script's own rights.
"""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import os
import sys

from .frames import connect, receive, send

# As a shell exits.
_NOT_RUNNABLE, _NOT_FOUND = 126, 127
_MOST_READ_BYTES = 1 << 26


def main() -> None:
    # They end it as they end the real program, and must not stay ignored for one that it becomes.
    for number in (signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        session = connect(os.environ.get("NPU_SERVER", ""))
        send(session, b"%d" % os.getpid(), *map(os.fsencode, sys.argv[1:]))
        while True:
            _obey(session, *receive(session))
    except (EOFError, OSError):
        sys.exit(f"{sys.argv[1]}: the simulated node is out of reach")


def _obey(session: _socket.socket, order: bytes, *fields: bytes) -> None:
    if order == b"print":
        with open(int(fields[0]), "wb", closefd=False) as stream:
            stream.write(fields[1])
    elif order == b"exit":
        os._exit(int(fields[0]))
    elif order == b"become":
        _become(*fields)
    elif order == b"lend-streams":
        streams = b"".join(number.to_bytes(4, sys.byteorder) for number in range(3))
        session.sendmsg([b"\0"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
    else:
        try:
            answer = b"0", _answer(order, *fields)
        except OSError as error:
            answer = b"%d" % (error.errno or 1), b""
        send(session, *answer)


def _become(program: bytes, variables: bytes, *words: bytes) -> None:
    os.environb.update(pair.partition(b"=")[::2] for pair in variables.split(b"\0") if pair)
    try:
        os.execvp(program, words)
    except OSError as error:
        os.write(2, os.fsencode(f"{sys.argv[1]}: {os.fsdecode(words[0])}: {error.strerror}\n"))
        os._exit(_NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_RUNNABLE)


def _read_line() -> bytes:
    """Byte by byte, since what follows the line is the next program's."""
    with open(0, "rb", buffering=0, closefd=False) as stream:
        return stream.readline(4096)


def _read(path: bytes) -> bytes:
    with open(0 if path == b"-" else path, "rb", closefd=path != b"-") as file:
        return file.read(_MOST_READ_BYTES)


def _write(path: bytes, data: bytes) -> bytes:
    os.makedirs(os.path.dirname(path) or b".", exist_ok=True)
    with open(path, "wb") as file:
        file.write(data)
    return b""


def _answer(question: bytes, *fields: bytes) -> bytes:
    if question == b"read-line":
        return _read_line()
    if question == b"cwd":
        return os.getcwdb()
    return _read(*fields) if question == b"read" else _write(*fields)
