"""What hccn_tool prints for each `-g`."""

import time
from collections.abc import Callable
from ipaddress import IPv4Address

from msgspec import Struct

from npucli.errors import BadInput
from npucli.faces.ports import LANES, Port, port_of
from npucli.faces.view import ChipView, View
from npucli.node import addressing
from npucli.server import Server
from npucli.units import SECOND, parse_time

_LINK_MODES = (
    "40000baseCR4", "40000baseSR4", "40000baseLR4", "25000baseCR", "25000baseSR", "50000baseCR2",
    "100000baseSR4", "100000baseCR4", "100000baseLR4_ER4", "50000baseSR2", "1000baseX",
    "10000baseCR", "10000baseSR", "10000baseLR", "50000baseLR_ER_FR", "200000baseSR4",
    "200000baseLR4_ER4_FR4", "200000baseCR4",
)  # fmt: skip
_PINGS = 3


class Asked(Struct, frozen=True):
    view: View
    chip: ChipView
    port: Port
    server: Server

    @property
    def id(self) -> int:
        return self.chip.device.physical_id


def _clock(iso_time: str) -> str:
    return time.asctime(time.gmtime(parse_time(iso_time) // SECOND))


def _history(asked: Asked) -> list[str]:
    link = asked.chip.device.link
    assert link
    lines = [
        f"current time        : {_clock(asked.view.summary.time)}",
        f"link up count       : {link.up_count}",
        f"link down count     : {link.down_count}",
        "link change records :",
        *(f"    {_clock(e.time)}    LINK {'UP' if e.up else 'DOWN'}" for e in link.history[::-1]),
    ]
    return [f"[devid {asked.id}]{line}" for line in lines]


def _is_routed(chip: ChipView, port: Port) -> bool:
    return addressing.is_routed(chip.host.node_number, port.settings)


def _net_health(asked: Asked) -> list[str]:
    port = asked.port
    is_found = addressing.passes_health_check(asked.chip.host.node_number, port.settings)
    status = "Receive timeout" if not port.is_up else "Success" if is_found else "Unreachable"
    return [f"net health status: {status}"]


def _tls(asked: Asked) -> list[str]:
    lines = [
        f"dev_id:{asked.id}, tls switch[{asked.port.settings['tls']}](0:disable, 1:enable),"
        " tls preconfigured[1](0:non-preset, 1:preset), tls alarm time threshold[60]days"
    ]
    for name in ("pub", "ca1", "ca2"):
        lines += [
            f"dev_id:{asked.id}, [{name} cert] info:",
            "         issuer[/O=SIMULATED/CN=npu]",
            "         start_time[Wed Jan  1 00:00:00 2025 GMT]",
            "         end_time[Mon Jan  1 00:00:00 2035 GMT]",
        ]
    return lines


def _optical(asked: Asked) -> list[str]:
    optics, lanes = asked.port.optics, range(LANES)
    alarm = "0xff" if optics.is_dark else "0x0"
    powers = {"Tx": optics.tx_power_mw, "Rx": optics.rx_power_mw}
    values = {
        "present": "present",
        "temperature": f"{optics.temperature_c} C",
        "high power enable reg": "enabled",
        "vendor name": "SIMULATED",
        "vendor part number": "SIM-QSFP56-SR4",
        "vendor serial number": f"SIM{int(asked.chip.trait('module serial') * 1e8):08}",
        "vendor org unique id": "0x0 0x0 0x0",
        "xsfp identifier": "QSFP+ or later",
        "xsfp wave length": "850 nm",
        "manufact date code": "2025.1.1",
        "Vcc": f"{optics.vcc_mv:.2f} mV",
        **{f"{way} Power{n}": f"{powers[way][n]:.4f} mW" for n in lanes for way in powers},
        "Vcc High Thres": "3465.00 mV",
        "Vcc Low Thres": "3135.00 mV",
        "Temp High Thres": "70 C",
        "Temp Low Thres": "0 C",
        "TxPower High Thres": "3.5481 mW",
        "TxPower Low Thres": "0.2818 mW",
        "RxPower High Thres": "3.5481 mW",
        "RxPower Low Thres": "0.1445 mW",
        **{f"Tx Bias{n}": f"{7.9 + asked.chip.trait('bias', n) / 20:.4f} mA" for n in lanes},
        "Tx Los Flag": "0x0",
        "Rx Los Flag": alarm,
        "Tx LoL Flag": "0x0",
        "Rx LoL Flag": alarm,
        **{f"Host SNR Lane{n}": "not supported" for n in lanes},
        **{f"Media SNR Lane{n}": f"{_snr_db(optics.rx_power_mw[n]):.4f} dB" for n in lanes},
    }
    return ["optical info:", *(f"{key:21}: {value}" for key, value in values.items())]


def _snr_db(received_mw: float) -> float:
    """Ours: about 23 dB at a healthy milliwatt, and nothing in the dark."""
    return 23 * received_mw**0.25 if received_mw > 0.001 else 0.0


def _lldp(asked: Asked) -> list[str]:
    """A port that is down hears no neighbour."""
    if not asked.port.is_up:
        return []
    cabling = asked.server.fabric.cabling()
    port = cabling.position * len(asked.view.definition.slots) + asked.chip.device.id
    high, low = divmod(cabling.leaf.number + 1, 256)
    return [
        "Chassis ID TLV",
        f"\tMAC: 02:00:00:ff:{0xFF - high:02x}:{low:02x}",
        "Port ID TLV",
        f"\tIfname: 400GE1/1/{port // 2 + 1}:{port % 2 + 1}",
        "System Description TLV",
        "\tSimulated switch",
        "",
        "System Capabilities TLV",
        "\tEnabled capabilities: Bridge, Router",
        "Management Address TLV",
        f"\tIPv4: {f'241.0.{high}' if high else '198.51.100'}.{low}",
        "System Name TLV",
        f"\t{cabling.leaf.name}",
        "Maximum Frame Size TLV",
        "\t9216",
        "End of LLDPDU TLV",
    ]


def _status(asked: Asked) -> list[str]:
    port = asked.port
    lines = [
        "Supported ports: [ FIBRE ]",
        f"Supported link modes:   {_LINK_MODES[0]}/Full",
        *(f"{'':24}{mode}/Full" for mode in _LINK_MODES[1:]),
        "Supported pause frame use: Symmetric",
        "Supports auto-negotiation: No",
        "Supported FEC modes: None        RS",
        "Advertised link modes:  Not reported",
        "Advertised pause frame use: No",
        "Advertised auto-negotiation: No",
        "Advertised FEC modes: None       RS",
        f"Speed: {port.speed_mbit_s}Mb/s" if port.is_up else "Speed: Unknown!",
        "Duplex: Full",
        "Auto-negotiation: off",
        "Port: FIBRE",
        "PHYAD: 0",
        "Transceiver: internal",
        "Current message level: 0x00000036 (54)",
        f"{'':23}probe link ifdown ifup",
        f"Link detected: {'yes' if port.is_up else 'no'}",
    ]
    return [f"Netdev status:Settings for eth{asked.id}:", *(f"{'':8}{line}" for line in lines)]


def _is_reachable(asked: Asked, address: str) -> bool:
    summary, server = asked.view.summary, asked.server
    if not (asked.port.is_up and _is_routed(asked.chip, asked.port)):
        return False
    if address == asked.port.switch_address:
        return True
    chips, node = asked.view.chips, addressing.owner_of(address)
    if node >= summary.node_count:
        return False
    if node != summary.node_number:
        here, there = server.fabric.cabling(), server.on(str(node)).fabric.cabling()
        if here.leaf != there.leaf and not (here.reaches_spines and there.reaches_spines):
            return False
        chips = View(server.on(str(node))).chips
    ports = ((chip, port) for chip in chips if (port := port_of(chip)))
    return any(p.address == address and p.is_up and _is_routed(chip, p) for chip, p in ports)


def ping(asked: Asked, address: str) -> list[str]:
    try:
        IPv4Address(address)
    except ValueError:
        raise BadInput("bad_usage", f"{address!r} is no address.", "Give an IPv4 one.") from None
    received = _PINGS * _is_reachable(asked, address)
    times_ms = (0.04 + 0.1 * asked.chip.trait("ping", address, n) for n in range(received))
    lost = 100 - 100 * received / _PINGS
    return [
        f"device {asked.id} PING {address}",
        *(f"recv seq={n},time={time_ms:.3f}000ms" for n, time_ms in enumerate(times_ms)),
        f"{_PINGS} packets transmitted, {received} received, {lost:.2f}% packet loss",
    ]


QUERIES: dict[str, Callable[[Asked], list[str]]] = {
    "-link": lambda a: [f"link status: {'UP' if a.port.is_up else 'DOWN'}"],
    "-link_stat": _history,
    "-net_health": _net_health,
    "-speed": lambda a: [f"Speed: {a.port.speed_mbit_s} Mb/s"],
    "-ip": lambda a: [f"ipaddr:{a.port.address}", f"netmask:{a.port.settings['netmask']}"],
    "-gateway": lambda a: [f"default gateway:{a.port.gateway}, Iface:eth{a.id}"],
    "-netdetect": lambda a: [f"netdetect address: {a.port.settings['netdetect']}"],
    "-mac": lambda a: [f"mac addr: {a.port.mac}"],
    "-mtu": lambda a: [f"mtu:{a.port.settings['mtu']}"],
    "-udp": lambda a: [f"udp_port:{a.port.settings['roce_port']}"],
    "-fec": lambda a: [f"fec mode: {a.port.settings['fec']} FEC mode"],
    "-bandwidth": lambda a: [
        f"Bandwidth {way}: {a.port.traffic_mb_s:.2f} MB/sec" for way in ("TX", "RX")
    ],
    "-stat": lambda a: ["packet statistics:", *(f"{k}:{n}" for k, n in a.port.counters.items())],
    "-tls": _tls,
    "-optical": _optical,
    "-lldp": _lldp,
    "-status": _status,
}
