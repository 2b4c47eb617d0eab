"""`npu info --query`: fields by their JSON names, or by nvidia-smi's."""

import csv
import sys
from typing import Any

import msgspec

from npucli.cli.base import App
from npucli.errors import BadInput, suggest
from npucli.server.operations.devices import DeviceInfo, EccInfo, LinkInfo, MemoryInfo, ServerInfo
from npucli.text import spreadsheet_cell
from npucli.units import MIB

_DEFAULT = "id,name,state,health,temperature_c,power_w,aicore_percent,memory.used_bytes"
_NESTED = {"memory": MemoryInfo, "ecc": EccInfo, "link": LinkInfo}
_FIELDS = [
    "node",
    "time",
    "driver_version",
    "toolkit_version",
    *(name for name in DeviceInfo.__struct_fields__ if name not in (*_NESTED, "processes")),
    *(f"{key}.{name}" for key, kind in _NESTED.items() for name in kind.__struct_fields__),
]
_FIELDS.remove("link.history")

# nvidia-smi's names, with the unit that it prints in the header.
_ALIASES = {
    "index": ("id", ""),
    "timestamp": ("time", ""),
    "serial": ("serial_number", ""),
    "pci.bus_id": ("bus_id", ""),
    "temperature.gpu": ("temperature_c", ""),
    "utilization.gpu": ("aicore_percent", "%"),
    "power.draw": ("power_w", "W"),
    "power.limit": ("power_cap_w", "W"),
    "clocks.sm": ("clock_mhz", "MHz"),
    "memory.total": ("memory.total_bytes", "MiB"),
    "memory.used": ("memory.used_bytes", "MiB"),
    "memory.free": ("memory.free_bytes", "MiB"),
    "ecc.errors.corrected.volatile.total": ("ecc.single_bit_errors", ""),
    "ecc.errors.uncorrected.volatile.total": ("ecc.double_bit_errors", ""),
    "ecc.errors.corrected.aggregate.total": ("ecc.lifetime_single_bit_errors", ""),
    "ecc.errors.uncorrected.aggregate.total": ("ecc.lifetime_double_bit_errors", ""),
}
# The last part of a nested name will do where it is the only one.
_SHORT = {name.partition(".")[2]: name for name in _FIELDS if name.startswith("memory.")}


def _resolve(name: str) -> tuple[str, str]:
    if name in _FIELDS or name in _SHORT:
        return _SHORT.get(name, name), ""
    if alias := _ALIASES.get(name.replace(".npu", ".gpu")):
        return alias
    hint = f"{suggest(name, [*_FIELDS, *_ALIASES])}`npu info --query help` lists them."
    raise BadInput("unknown_field", f"There is no field {name!r}.", hint)


def _value(row: dict[str, Any], path: str, unit: str) -> Any:
    key, _, nested = path.partition(".")
    value: Any = (row[key] or {}).get(nested) if nested else row[key]
    return value // MIB if unit == "MiB" else value


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(str, value))
    if isinstance(value, str):
        return spreadsheet_cell(value)
    return "" if value is None else str(value).lower()


def show_fields(
    app: App, infos: list[ServerInfo], query: str | None, as_csv: bool, header: bool
) -> None:
    if query == "help":
        app.show({"fields": [*_FIELDS, *_ALIASES]}, lambda known: print(*known["fields"], sep="\n"))
        return
    default = "node," * bool(infos[1:]) + _DEFAULT
    names = [name.strip().lower() for name in (default if query is None else query).split(",")]
    columns = [_resolve(name) for name in names]
    devices = [
        msgspec.to_builtins(info.server) | msgspec.to_builtins(device)
        for info in infos
        for device in info.devices
    ]
    rows = [[_value(device, *column) for column in columns] for device in devices]
    titles = [f"{n} [{unit}]" if unit else n for n, (_, unit) in zip(names, columns, strict=True)]

    def render(_: object) -> None:
        cells = [[_cell(value) for value in row] for row in rows]
        if as_csv:
            csv.writer(sys.stdout, lineterminator="\n").writerows([titles] * header + cells)
        else:
            from npucli.cli.render import draw, table

            draw(table(titles, [[cell or None for cell in row] for row in cells]))

    picked = [dict(zip(names, row, strict=True)) for row in rows]
    app.show({"devices": picked}, render, streamed=True)
