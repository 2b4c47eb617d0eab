"""Messages on a stream socket. Each is a list of byte strings, and each length comes first."""

from __future__ import annotations

import _socket

# Where a sandbox has its socket, for programs that were started without their environment.
SOCKET_PATH = "/run/npu/socket"
_MOST_BYTES = 1 << 28


def connect(url: str) -> _socket.socket:
    """`url` is the value of NPU_SERVER."""
    connection = _socket.socket(_socket.AF_UNIX)
    connection.connect(url[5:] if url.startswith("unix:") else SOCKET_PATH)
    return connection


def send(connection: _socket.socket, *fields: bytes) -> None:
    connection.sendall(_sized(b"".join(map(_sized, fields))))


def receive(connection: _socket.socket) -> list[bytes]:
    """Raises EOFError when the other end has gone."""
    size = int.from_bytes(_exactly(connection, 4), "big")
    if size > _MOST_BYTES:
        raise EOFError
    body, fields, start = _exactly(connection, size), [], 0
    while start < size:
        end = start + 4 + int.from_bytes(body[start : start + 4], "big")
        fields.append(body[start + 4 : end])
        start = end
    return fields


def _sized(data: bytes) -> bytes:
    return len(data).to_bytes(4, "big") + data


def _exactly(connection: _socket.socket, size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        piece = connection.recv(min(size - len(data), 1 << 20))
        if not piece:
            raise EOFError
        data += piece
    return bytes(data)
