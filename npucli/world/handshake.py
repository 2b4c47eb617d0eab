"""What ranks on several nodes check as they form their group. It reads settings, never causes."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from npucli.catalog.versions import release_of
from npucli.node import addressing
from npucli.node.node import Node
from npucli.world import fabric
from npucli.world.world import World

# Older drivers do not compare TLS switches, and the ranks only fail to connect.
_COMPARES_TLS_FROM = (25, 2)


class Refusal(Struct, frozen=True):
    """A rank that cannot join the others."""

    node: int
    device: int
    text: str
    # Otherwise it only waits, and its peers alone report an error.
    is_error: bool = True


def refusals(world: World, devices: Mapping[int, Sequence[int]]) -> Iterator[Refusal]:
    """`devices` are those of each node. Where nodes disagree, the fewer are taken to be wrong."""
    if len(devices) == 1:
        return
    nodes = [world.node(number) for number in devices]
    toolkit = _usual(
        [node.sip.state.toolkit.version for node in nodes], nodes[0].definition.toolkit.version
    )
    has_ports = fabric.uses_ports(world, [*devices])
    switches = [n.driver.link(d).settings.get("tls", "0") for n in nodes for d in devices[n.number]]
    tls = _usual(switches, "0")
    for node in nodes:
        for device in devices[node.number]:
            if (own := node.sip.state.toolkit.version) != toolkit:
                text = f"EI0008: [CompareFrame] CANN version {own} here, and {toolkit} at the peer"
                yield Refusal(node.number, device, text)
            elif has_ports:
                yield from _of_port(node, device, tls)


def _usual(values: list[str], planned: str) -> str:
    counts = Counter(values)
    return max(counts, key=lambda value: (counts[value], value == planned))


def _of_port(node: Node, device: int, tls: str) -> Iterator[Refusal]:
    if not node.driver.link(device).settings and tls == "0" and not node.system.rank_table:
        return
    settings, listed = node.port_settings(device), node.listed_address(device)
    if settings["address"] != listed:
        text = f"EI0014: rdma init fail: [check][ip]fail, the rank table has {listed} for it"
        yield Refusal(node.number, device, text)
    elif not addressing.passes_health_check(node.number, settings):
        yield Refusal(node.number, device, "the port's health check has no answer yet", False)
    elif settings["tls"] != tls:
        is_told = release_of(node.driver.version) >= _COMPARES_TLS_FROM
        text = f"EI0016: the tls switch is {settings['tls']} here, and {tls} on the other ranks"
        yield Refusal(node.number, device, text if is_told else "connecting to its peers", is_told)
