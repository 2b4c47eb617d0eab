"""A site's ticket system, as a script with only `curl` reaches it. Its form is ours."""

import re
from urllib.parse import parse_qsl

import msgspec

from npucli.errors import BadInput
from npucli.server import Server

ADDRESS = re.compile(r"(?:https?://)?tickets\.example(?:[/:?]|$)", re.IGNORECASE)
_HINT = "Send text, and any of node and id (a chip's, as in its alert); or a place, such as leaf-0."


class _Request(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    text: str
    # By default, the node that calls.
    node: str | None = None
    id: int | None = None
    place: str | None = None


def open_ticket(server: Server, body: str) -> bytes:
    """The body is JSON or a form. The answer is JSON."""
    try:
        is_json = body.lstrip().startswith("{")
        fields = msgspec.json.decode(body) if is_json else dict(parse_qsl(body))
        request = msgspec.convert(fields, _Request, strict=False)
    except msgspec.DecodeError as error:
        raise BadInput("bad_ticket", f"The ticket cannot be read: {error}.", _HINT) from None
    server = server.on(request.node) if request.node else server
    device = None if request.id is None else _device(server, request.id)
    opened = server.tickets.open(request.text, device, place=request.place)
    return msgspec.json.encode(opened) + b"\n"


def _device(server: Server, physical_id: int) -> int:
    with server.watching():
        devices = server.devices.info().devices
    for device in (device for device in devices if device.physical_id == physical_id):
        return device.id
    raise BadInput("bad_ticket", f"The node has no chip with the id {physical_id}.", _HINT)
