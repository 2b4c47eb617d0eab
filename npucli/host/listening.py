"""Listening on a port of the host."""

import errno
import os
import socket

from npucli.errors import StateError

BACKLOG = 1024


def listen(family: socket.AddressFamily, address: tuple[str, int]) -> socket.socket:
    try:
        return socket.create_server(address, family=family, backlog=BACKLOG)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            message = f"Port {address[1]} on {address[0]} is in use."
            hint = "Stop what listens there, or choose another with --port (0 takes a free one)."
            raise StateError("port_in_use", message, hint) from None
        message = (
            f"Cannot listen on {address[0]}, port {address[1]}: {os.strerror(error.errno or 0)}."
        )
        raise StateError("cannot_listen", message, "Check the address and --port.") from None
