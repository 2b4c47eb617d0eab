"""The process that libdcmi.so starts. It answers on its stdin, a socket, until that closes."""

import os
import sys
from contextlib import suppress
from struct import pack

from npucli.errors import NpuError
from npucli.faces.dcmi.calls import Calls
from npucli.faces.dcmi.readings import INTERNAL_ERROR, NOT_PERMITTED, Failed
from npucli.server import open_server
from npucli.text import plain

_MOST_DELAY_MS = (1 << 32) - 1


def serve() -> None:
    calls: Calls | None = None
    for line in sys.stdin.buffer:
        name, *numbers = line.decode().split()
        code, result = 0, b""
        try:
            calls = calls or Calls(open_server())
            result = calls.answer(name, *map(int, numbers))
        except Failed as failure:
            code = failure.code
        except NpuError as error:
            code = NOT_PERMITTED if error.code == "forbidden" else INTERNAL_ERROR
            _say(f"libdcmi (simulated): {plain(error.message)} {plain(error.hint)}")
        _close_stderr()
        delay_ms = min(calls.delay_us // 1000, _MOST_DELAY_MS) if calls else 0
        os.write(0, pack("iII", code, delay_ms, len(result)) + result)


def _say(message: str) -> None:
    with suppress(OSError):
        os.write(2, f"{message}\n".encode())


def _close_stderr() -> None:
    """After the first call, since whoever reads the program's errors would wait for their end."""
    os.dup2(1, 2)


if __name__ == "__main__":
    # It is no child of the program, holds none of its files, and does not get its Ctrl-C.
    if os.fork():
        os._exit(0)
    os.setsid()
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    with suppress(ConnectionError):
        serve()
