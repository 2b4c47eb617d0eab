"""A command's standard streams: kept for a report, or on a terminal of its own."""

import os
import select
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

_KEPT_BYTES = 4000
_POLL_S = 0.1


@contextmanager
def captured(tail: bytearray) -> Iterator[list[int]]:
    """No input, and the end of both outputs in `tail`."""
    source, sink = os.pipe()

    def keep() -> None:
        with open(source, "rb", buffering=0) as pipe:
            while piece := pipe.read(1 << 16):
                tail[:] = (tail + piece)[-_KEPT_BYTES:]

    (reader := threading.Thread(target=keep, daemon=True)).start()
    with open(os.devnull, "rb") as nothing:
        try:
            yield [nothing.fileno(), sink, sink]
        finally:
            os.close(sink)
            reader.join(1)


@contextmanager
def own_terminal() -> Iterator[list[int]]:
    """A new terminal, relayed to ours. On ours, a script could type into the user's shell."""
    import termios
    import tty

    outer, inner = os.openpty()
    earlier = termios.tcgetattr(0)
    termios.tcsetattr(inner, termios.TCSANOW, earlier)
    termios.tcsetwinsize(outer, termios.tcgetwinsize(0))

    def relay() -> None:
        sinks = {0: outer, outer: 1}
        # Reading fails once nobody has the other end open.
        with suppress(OSError, termios.error):
            while True:
                for source in select.select(list(sinks), [], [], _POLL_S)[0]:
                    if not (data := os.read(source, 1 << 16)):
                        return
                    while data:
                        data = data[os.write(sinks[source], data) :]
                termios.tcsetwinsize(outer, termios.tcgetwinsize(0))

    with ExitStack() as stack:
        stack.callback(os.close, outer)
        stack.callback(termios.tcsetattr, 0, termios.TCSADRAIN, earlier)
        tty.setraw(0, termios.TCSANOW)
        (thread := threading.Thread(target=relay, daemon=True)).start()
        stack.callback(thread.join, 1)
        stack.callback(os.close, inner)
        yield [inner, inner, inner if os.isatty(2) else 2]
