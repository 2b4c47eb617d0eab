"""hccn_tool: the queries of a chip's network port that runbooks use."""

import time
from collections.abc import Callable, Sequence

from npucli.faces.console import Console
from npucli.faces.ports import MTU_BYTES, NETMASK, Port, port_of
from npucli.faces.view import ChipView, View
from npucli.server import Server
from npucli.server.operations.devices import LinkInfo
from npucli.units import SECOND, parse_time

_FAILED = 1


def _clock(iso_time: str) -> str:
    return time.asctime(time.gmtime(parse_time(iso_time) // SECOND))


def _link(view: View, chip: ChipView, link: LinkInfo, port: Port) -> list[str]:
    return [f"link status: {'DOWN' if link.state == 'down' else 'UP'}"]


def _history(view: View, chip: ChipView, link: LinkInfo, port: Port) -> list[str]:
    lines = [
        f"current time        : {_clock(view.summary.time)}",
        f"link up count       : {link.up_count}",
        f"link down count     : {link.down_count}",
        "link change records :",
        *(f"    {_clock(e.time)}    LINK {'UP' if e.up else 'DOWN'}" for e in link.history[::-1]),
    ]
    return [f"[devid {chip.device.physical_id}]{line}" for line in lines]


def _net_health(view: View, chip: ChipView, link: LinkInfo, port: Port) -> list[str]:
    return [f"net health status: {'Receive timeout' if link.state == 'down' else 'Success'}"]


def _speed(view: View, chip: ChipView, link: LinkInfo, port: Port) -> list[str]:
    return [f"Speed: {port.speed_mbit_s} Mb/s"]


def _ip(view: View, chip: ChipView, link: LinkInfo, port: Port) -> list[str]:
    return [f"ipaddr:{port.address}", f"netmask:{NETMASK}"]


def _gateway(view: View, chip: ChipView, link: LinkInfo, port: Port) -> list[str]:
    return [f"default gateway:{port.gateway}, Iface:eth{chip.device.physical_id}"]


_QUERIES: dict[str, Callable[[View, ChipView, LinkInfo, Port], list[str]]] = {
    "-link": _link,
    "-link_stat": _history,
    "-net_health": _net_health,
    "-speed": _speed,
    "-ip": _ip,
    "-gateway": _gateway,
    "-mac": lambda view, chip, link, port: [f"mac addr: {port.mac}"],
    "-mtu": lambda view, chip, link, port: [f"mtu:{MTU_BYTES}"],
}
_USAGE = f"Usage: hccn_tool -i <devid> <{'|'.join(_QUERIES)}> -g"


def run(arguments: Sequence[str], server: Server, console: Console) -> int:
    """`-i` is the chip's physical id, which on a card of two is not the card's."""
    match list(arguments):
        case ["-h" | "--help"]:
            console.print(_USAGE)
            return 0
        case ["-i", physical_id, query, "-g"] if query in _QUERIES:
            pass
        case _:
            console.print("This simulated hccn_tool does not have that command.", _USAGE)
            return _FAILED
    view = View(server)
    chip = next((c for c in view.chips if str(c.device.physical_id) == physical_id), None)
    if chip is None:
        console.print(f"Invalid device id {physical_id!r}.")
    elif not chip.model.links.network_port:
        console.print("This device does not support the command: it has no network port.")
    elif chip.device.link is None or (port := port_of(chip)) is None:
        console.print("Command execute failed!")
    else:
        console.print(*_QUERIES[query](view, chip, chip.device.link, port))
        return 0
    return _FAILED
