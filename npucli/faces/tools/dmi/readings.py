"""`ascend-dmi -i` and `-c`. The JSON has the keys that public tools read; the tables are ours."""

import json
from collections.abc import Sequence
from typing import Any

from npucli.catalog.presets import find_toolkit
from npucli.faces.arguments import Arguments
from npucli.faces.console import Console
from npucli.faces.view import ChipView, View

TOOLBOX_VERSION = "6.0.0"
_HEADINGS = (
    "Device ID", "Chip Name", "Bus ID", "Health", "Used Memory", "AI Core Usage", "Power",
    "Temperature", "Voltage",
)  # fmt: skip


def ruled(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [[str(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["    ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    rule = "-" * max(67, *map(len, lines))
    return [rule, lines[0], rule, *lines[1:], rule]


def _with_unit(value: object, unit: str) -> str:
    return "NA" if value is None else f"{value}{unit}"


def _device(chip: ChipView, is_detailed: bool) -> dict[str, Any]:
    device, (used_mb, total_mb) = chip.device, chip.memory_mb
    voltage_v = chip.model.power.voltage_v if chip.answers else None
    brief = {
        "card_id": device.card,
        "chip_id": device.chip,
        "device_id": chip.logic_id,
        "chip_name": f"Ascend {chip.name}",
        "bus_id": device.bus_id,
        "health": device.health,
        "temperature": _with_unit(device.temperature_c, " C"),
        "voltage": _with_unit(voltage_v, " V"),
        "ai_core_information": {"ai_core_usage": _with_unit(device.aicore_percent, " %")},
        "memory_information": {"used": f"{used_mb} MB", "total": f"{total_mb} MB"},
        "power_information": {"realtime_power": _with_unit(chip.power_w, " W")},
        "pcie_information": {"bus_id": device.bus_id},
    }
    details = {
        "ai_core_count": chip.model.cores.ai_cores - len(device.masked_cores),
        "ai_core_frequency": _with_unit(device.clock_mhz, " MHz"),
        "cpu_affinity": chip.slot.cpu_affinity,
        "ecc_information": {
            "single_bit_error_count": device.ecc and device.ecc.single_bit_errors,
            "double_bit_error_count": device.ecc and device.ecc.double_bit_errors,
        },
        "pcie_information": {"bus_id": device.bus_id, "link_width": f"x{chip.access.pcie_lanes}"},
        "error_codes": device.event_ids,
    }
    return brief | details if is_detailed else brief


def information(given: Arguments, view: View, console: Console) -> int:
    is_detailed = "--detail" in given
    devices = [_device(chip, is_detailed) for chip in view.chips]
    kind = view.definition.chip.board.product_name or view.summary.name
    if given.get("--fmt") == "json":
        server = {"type": kind, "npu_count": len(devices), "devices": devices}
        key = "hardware_details" if is_detailed else "hardware_brief"
        console.print(json.dumps({key: {"server": server}}, indent=4))
        return 0
    console.print(f"Type: {kind}", f"NPU Count: {len(devices)}")
    if is_detailed:
        console.print(*(line for device in devices for line in ("", *_listed(device))))
    else:
        console.print(*ruled(_HEADINGS, [_row(device) for device in devices]))
    return 0


def _row(device: dict[str, Any]) -> list[object]:
    return [
        *(device[key] for key in ("device_id", "chip_name", "bus_id", "health")),
        "{used} / {total}".format(**device["memory_information"]),
        device["ai_core_information"]["ai_core_usage"],
        device["power_information"]["realtime_power"],
        device["temperature"],
        device["voltage"],
    ]


def _listed(values: dict[str, Any], depth: int = 0) -> list[str]:
    lines = []
    for key, value in values.items():
        name = "    " * depth + key.replace("_", " ").title().replace("Id", "ID").replace(
            "Ai", "AI"
        )
        if isinstance(value, dict):
            lines += [name, *_listed(value, depth + 1)]
        else:
            lines.append(
                f"{name:32}: {' '.join(value) or 'NA' if isinstance(value, list) else value}"
            )
    return lines


def compatibility(view: View, console: Console) -> int:
    driver = view.driver_version
    toolkit = find_toolkit(view.summary.toolkit_version, driver)
    firmware = {c.device.firmware_version or "NA": c.device.firmware_compatible for c in view.chips}
    packages = [
        ("npu-driver", driver, True),
        *(("npu-firmware", version, fits) for version, fits in firmware.items()),
        ("toolkit", toolkit.version, toolkit.accepts(driver)),
        ("toolbox", TOOLBOX_VERSION, True),
    ]
    rows = [(name, version, "OK" if fits else "INCOMPATIBLE") for name, version, fits in packages]
    console.print(*ruled(("Package", "Version", "Status"), rows))
    return int(not all(fits for _, _, fits in packages))
