"""One port of the host's loopback, carried into a sandbox that has no network."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def forwarding(listener: socket.socket, port: int) -> Iterator[None]:
    """Whoever connects to `listener`, which is the sandbox's, reaches that port and no other."""

    def accept() -> None:
        with suppress(OSError):
            while True:
                threading.Thread(
                    target=_join, args=(listener.accept()[0], port), daemon=True
                ).start()

    with listener:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield
        finally:
            listener.shutdown(socket.SHUT_RDWR)


def _join(inner: socket.socket, port: int) -> None:
    with inner, suppress(OSError), socket.create_connection(("127.0.0.1", port)) as outer:
        (back := threading.Thread(target=_copy, args=(outer, inner), daemon=True)).start()
        _copy(inner, outer)
        back.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
