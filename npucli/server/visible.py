"""Which devices a program sees in a container, and under ASCEND_RT_VISIBLE_DEVICES."""

import os
from collections.abc import Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING

from npucli.catalog.runtime_codes import INVALID_DEVICEID, NO_DEVICE
from npucli.errors import NotFound
from npucli.server.interface import Server

if TYPE_CHECKING:
    from npucli.server.operations.devices import DeviceInfo

VARIABLE = "ASCEND_RT_VISIBLE_DEVICES"
# The card ids that `npu exec --devices` has mounted.
CARDS_VARIABLE = "NPU_CONTAINER_CARDS"
# The same for a thread that answers a program in another process's container.
cards_served: ContextVar[str] = ContextVar("cards_served")


def listed_cards(cards: Sequence[int] | None) -> str:
    """As `container_cards` reads them. None is no container, and one may have no cards."""
    return "" if cards is None else ",".join(map(str, cards)) or "none"


def container_cards() -> list[str] | None:
    text = cards_served.get(os.environ.get(CARDS_VARIABLE))
    return [card.strip() for card in text.split(",")] if text else None


def in_container(devices: "list[DeviceInfo]") -> "list[DeviceInfo]":
    cards = container_cards()
    return [device for device in devices if cards is None or str(device.card) in cards]


def in_reach(devices: "list[DeviceInfo]") -> "list[DeviceInfo]":
    """The devices on the bus and in this process's container. A place here is a logic id."""
    return [device for device in in_container(devices) if device.state != "lost"]


def _logic_ids(text: str, count: int) -> list[int]:
    """As in the real runtime, the list ends at its first entry that names no device."""
    ids: list[int] = []
    for entry in (entry.strip() for entry in text.split(",")):
        if not (entry.isascii() and entry.isdigit() and len(entry) < 10) or int(entry) >= count:
            break
        ids.append(int(entry))
    # CANN refuses such a list whole (gpustack/gpustack#2527).
    if ids != (ascending := sorted(set(ids))):
        raise NotFound(
            "no_such_device",
            f"No device is available: {VARIABLE}={text!r} is not in ascending order (EE1001).",
            f"Set {VARIABLE}={','.join(map(str, ascending))}.",
            layer="runtime",
            acl_code=NO_DEVICE,
        )
    return ids


def visible_devices(server: Server, indices: list[int] | None) -> list[int]:
    """The server's devices behind the indices that a program uses; with None, all it sees.

    The variable lists logic ids, which count from 0 without gaps and so are not card ids.
    """
    text = os.environ.get(VARIABLE)
    if text is None and container_cards() is None:
        return server.devices.select() if indices is None else indices
    present = [device.id for device in in_reach(server.devices.info().devices)]
    visible = present if text is None else [present[i] for i in _logic_ids(text, len(present))]
    if indices is None:
        indices = list(range(len(visible))) or [0]
    for index in indices:
        if not 0 <= index < len(visible):
            limit = "this container" if text is None else f"{VARIABLE}={text!r}"
            raise NotFound(
                "no_such_device",
                f"There is no device {index}: {limit} leaves {len(visible)} visible.",
                f"The logic ids are 0 to {len(present) - 1}, and -i counts the visible from 0.",
                layer="runtime",
                acl_code=INVALID_DEVICEID,
            )
    return [visible[index] for index in indices]
