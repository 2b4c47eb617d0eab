"""How a chip's network port is set up: as it was planned, and as it is now."""

from collections.abc import Mapping

NETMASK = "255.255.255.0"
MTU_BYTES = 8192


def network_of(node: int) -> str:
    """Both ranges are nobody's: one is kept for documentation, and the larger is reserved."""
    return "240.{}.{}".format(*divmod(node, 256)) if node else "192.0.2"


def owner_of(address: str) -> int:
    """The number of the node whose ports are given addresses of this network."""
    first, high, low, _ = map(int, address.split("."))
    return 256 * high + low if first == 240 else 0


def planned(node: int, device: int) -> dict[str, str]:
    network = network_of(node)
    return {
        "address": f"{network}.{10 + device}",
        "netmask": NETMASK,
        "gateway": f"{network}.1",
        "netdetect": f"{network}.1",
        "mtu": str(MTU_BYTES),
        "tls": "0",
        "fec": "rs",
        "roce_port": "0",
    }


def is_routed(node: int, settings: Mapping[str, str]) -> bool:
    """Whether a port's settings lead to its leaf's address."""
    from ipaddress import IPv4Address, IPv4Network

    network = IPv4Network(f"{settings['address']}/{settings['netmask']}", strict=False)
    gateway = settings["gateway"]
    return gateway == f"{network_of(node)}.1" and IPv4Address(gateway) in network


def passes_health_check(node: int, settings: Mapping[str, str]) -> bool:
    """The port probes its `netdetect` address, and only the gateway answers."""
    return is_routed(node, settings) and settings["netdetect"] == settings["gateway"]
