"""A chip's network port, optical module and HCCS links, as every face shows them.

The simulation knows a link's state and how long it has carried work that spans chips. How the
figures here follow from that is ours. Names, units and healthy values follow public captures.
"""

from msgspec import Struct

from npucli.faces.view import ChipView
from npucli.node import addressing

LANES = 4
HCCS_PACKET_BYTES = 20
# A job at full load keeps its links busy for this share of the time.
_DUTY = 0.2
_PACKET_BYTES = 4096
# Of the packets on a degraded link, and of all packets (congestion notices).
_LOST_SHARE, _NOTICE_SHARE = 1e-4, 1e-5
# The longest pause lasts 168 us at 200 Gb/s, and is renewed. HCCL's traffic has priority 4.
_PAUSES_PER_S = 6000
# A dark lane reads noise, and a dirty one lies under the module's threshold of 0.1445 mW.
_DARK_MW, _DIM_MW = 0.0001, 0.0954

# In the order of `hccn_tool -stat`.
COUNTERS = (
    "mac_tx_mac_pause_num",
    "mac_rx_mac_pause_num",
    *(
        f"mac_{way}_pfc_{priority}pkt_num"
        for way in ("tx", "rx")
        for priority in ("", *(f"pri{n}_" for n in range(8)))
    ),
    *(
        f"mac_{way}_{kind}_{unit}_num"
        for way in ("tx", "rx")
        for kind in ("total", "bad")
        for unit in ("pkt", "oct")
    ),
    *(f"roce_{way}_{kind}_pkt_num" for way in ("rx", "tx") for kind in ("rc", "all", "err")),
    "roce_cqe_num",
    "roce_rx_cnp_pkt_num",
    "roce_tx_cnp_pkt_num",
    "roce_unexpected_ack_num",
    "roce_out_of_order_num",
    "roce_verification_err_num",
    "roce_qp_status_err_num",
    "roce_new_pkt_rty_num",
    "roce_ecn_db_num",
    *(f"nic_{way}_all_{unit}_num" for way in ("tx", "rx") for unit in ("pkg", "oct")),
)


class Optics(Struct, frozen=True, kw_only=True):
    temperature_c: int
    vcc_mv: float
    # By lane.
    tx_power_mw: tuple[float, ...]
    rx_power_mw: tuple[float, ...]
    # No light arrives, which the module flags as loss of signal and of lock.
    is_dark: bool


class Port(Struct, frozen=True, kw_only=True):
    address: str
    gateway: str
    # What the gateway must be for any traffic to leave.
    switch_address: str
    settings: dict[str, str]
    mac: str
    is_up: bool
    speed_mbit_s: int
    # What it carries now, which is the same each way.
    traffic_mb_s: float
    # By the names in COUNTERS, in their order.
    counters: dict[str, int]
    optics: Optics


class Hccs(Struct, frozen=True, kw_only=True):
    """Each of a chip's HCCS links. They share the traffic evenly, and carry the same each way."""

    links: int
    packets: int
    traffic_gb_s: float


def settings_of(chip: ChipView) -> dict[str, str]:
    """As the port was set up, with what an operator has changed since."""
    return addressing.planned(chip.host.node_number, chip.device.id) | chip.access.port_settings


def port_of(chip: ChipView) -> Port | None:
    """None for a chip that has no port, or that does not answer."""
    link, traffic = chip.device.link, chip.access.port_traffic
    if link is None:
        return None
    rated_mbit_s = round(8000 * chip.model.links.network_gb_s)
    full_bytes_s = _DUTY * rated_mbit_s * 1e6 / 8
    settings = settings_of(chip)
    return Port(
        address=settings["address"],
        gateway=settings["gateway"],
        switch_address=f"{addressing.network_of(chip.host.node_number)}.1",
        settings=settings,
        # Locally administered, so that it is no maker's.
        mac=bytes((2, 0, 0, *divmod(chip.host.node_number, 256), 10 + chip.device.id)).hex(":"),
        is_up=link.state != "down",
        speed_mbit_s=rated_mbit_s * link.bandwidth_percent // 100,
        traffic_mb_s=round(traffic.share * full_bytes_s / 1e6, 2),
        counters=_counters(
            int(traffic.carried_s * full_bytes_s / _PACKET_BYTES),
            int(traffic.lossy_s * full_bytes_s / _PACKET_BYTES * _LOST_SHARE),
            {"tx": traffic.pausing_s, "rx": traffic.paused_s},
        ),
        optics=_optics(chip, link.state),
    )


def hccs_of(chip: ChipView) -> Hccs | None:
    """None for a chip that has no HCCS, or that does not answer."""
    links, traffic = chip.model.links, chip.access.traffic
    if not (links.hccs_links and chip.answers):
        return None
    full_gb_s = _DUTY * links.hccs_link_gb_s
    return Hccs(
        links=links.hccs_links,
        # The hardware counts in 32 bits.
        packets=int(traffic.carried_s * full_gb_s * 1e9 / HCCS_PACKET_BYTES) % (1 << 32),
        traffic_gb_s=round(traffic.share * full_gb_s, 2),
    )


def _counters(packets: int, lost: int, paused_s: dict[str, float]) -> dict[str, int]:
    counts = dict.fromkeys(COUNTERS, 0)
    for way in ("tx", "rx"):
        for name in ("mac_{}_total_pkt_num", "roce_{}_rc_pkt_num", "roce_{}_all_pkt_num"):
            counts[name.format(way)] = packets
        counts[f"mac_{way}_total_oct_num"] = packets * _PACKET_BYTES
        counts[f"roce_{way}_cnp_pkt_num"] = int(packets * _NOTICE_SHARE)
        pauses = int(paused_s[way] * _PAUSES_PER_S)
        counts[f"mac_{way}_pfc_pkt_num"] = counts[f"mac_{way}_pfc_pri4_pkt_num"] = pauses
    for name in ("mac_rx_bad_pkt_num", "roce_rx_err_pkt_num", "roce_new_pkt_rty_num"):
        counts[name] = lost
    return counts | {"mac_rx_bad_oct_num": lost * _PACKET_BYTES}


def _optics(chip: ChipView, state: str) -> Optics:
    def lanes(way: str, usual_mw: float) -> list[float]:
        return [round(usual_mw * (0.95 + 0.1 * chip.trait(way, n)), 4) for n in range(LANES)]

    received = lanes("rx", 1.01)
    if state == "down":
        received = [_DARK_MW] * LANES
    elif state == "degraded" or chip.access.is_dim:
        received[int(LANES * chip.trait("weak lane"))] = _DIM_MW
    return Optics(
        temperature_c=44 + int(6 * chip.trait("module")),
        vcc_mv=round(3250 + 30 * chip.trait("vcc"), 1),
        tx_power_mw=tuple(lanes("tx", 1.42)),
        rx_power_mw=tuple(received),
        is_dark=state == "down",
    )
