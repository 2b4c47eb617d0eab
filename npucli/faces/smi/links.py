"""`npu-smi info -t hccs` and `-t pcie-err`."""

from npucli.faces.ports import HCCS_PACKET_BYTES, LANES, hccs_of
from npucli.faces.view import ChipView
from npucli.server import Server

_LANE_GBIT_S = 56
_HCCS_FAULTS = ("HCCS_TIMEOUT", "HCCS_LINK_ERROR", "HCCS_LANE_DEGRADED")


def hccs(server: Server, chip: ChipView) -> dict[str, object]:
    """Empty for a chip that has none. An event names no link, so the first is shown with it."""
    if (found := hccs_of(chip)) is None:
        return {}
    errors = [
        e
        for e in server.on(chip.host.node).errors.query(chip.device.id).errors
        if e.name in _HCCS_FAULTS
    ]
    active = {error.name for error in errors if error.active}
    lanes = LANES // 2 if "HCCS_LANE_DEGRADED" in active else LANES
    count = sum(error.count or 1 for error in errors)

    def row(first: object, others: object) -> str:
        return f"[{''.join(f'{cell!s:13}' for cell in (first, *[others] * (found.links - 1)))}]"

    size_bytes = found.packets * HCCS_PACKET_BYTES
    return {
        "hccs health status": "NOK" if active else "OK",
        "hccs lane mode": row(lanes, LANES),
        "hccs link lane list": row(("1" * lanes).ljust(LANES, "0"), "1" * LANES),
        "hccs link speed": row(lanes * _LANE_GBIT_S, LANES * _LANE_GBIT_S),
        "hccs tx packets": row(found.packets, found.packets),
        "hccs tx bytes": row(size_bytes, size_bytes),
        "hccs rx packets": row(found.packets, found.packets),
        "hccs rx bytes": row(size_bytes, size_bytes),
        "hccs retry count": row(count, 0),
        "hccs error count": row(count, 0),
        "hccs first error lane": LANES - 1 if count else None,
    }


def pcie_errors(server: Server, chip: ChipView) -> dict[str, object]:
    """Empty for a chip that has no such counters, as on most A3 products."""
    if chip.model.family not in ("A2", "310P", "910"):
        return {}
    errors = server.on(chip.host.node).errors.query(chip.device.id).errors
    count = sum(error.count or 1 for error in errors if error.name == "PCIE_ERROR")
    return {
        "TX Error Count": 0,
        "RX Error Count": count,
        "Lcrc Error Count": count,
        "Ecrc Error Count": 0,
        "Retry Count": count,
    }


QUERIES = {"hccs": hccs, "pcie-err": pcie_errors}
