"""What a transfer or a collective costs: pure functions of a chip and the state of its links."""

from npucli.interconnect.collectives import ALGORITHMS, Algorithm, Exchange, Kind, exchange, send_us
from npucli.interconnect.links import Fabric, Network, node_devices

__all__ = [
    "ALGORITHMS",
    "Algorithm",
    "Exchange",
    "Fabric",
    "Kind",
    "Network",
    "exchange",
    "node_devices",
    "send_us",
]
