"""How `npu info` draws a server and a device. The overview fits 80 columns."""

from npucli.cli.render import Cell, draw, fields, moment, status, table
from npucli.cli.styled import Styled, Table
from npucli.server.operations.devices import DeviceInfo, ServerInfo
from npucli.text import plain, ranges
from npucli.units import MIB, format_size

_BAR_COLUMNS = 8


def _title(info: ServerInfo) -> Styled:
    server = info.server
    versions = dict.fromkeys(d.firmware_version for d in info.devices if d.firmware_version)
    return Styled(
        (f"{server.device_count} x Ascend {plain(server.chip)}", "bold"),
        f"  {server.node if server.node_count > 1 else plain(server.name)}  ",
        (f"simulated time {moment(server.time)}\n", "dim"),
        f"driver {server.driver_version}   firmware {', '.join(versions) or 'none'}",
        f"   toolkit {server.toolkit_version}",
    )


def _bar(share: float) -> Styled:
    filled = round(share * _BAR_COLUMNS)
    style = "red" if share > 0.95 else "cyan"
    return Styled(("━" * filled, style), ("┄" * (_BAR_COLUMNS - filled), "dim"))


def _with_unit(value: float | None, unit: str) -> str | None:
    return None if value is None else f"{value}{unit}"


def _row(device: DeviceInfo, has_twins: bool) -> list[Cell]:
    memory = device.memory
    # What a lost device held is sip's record, and no reading.
    is_lost = device.state == "lost"
    hot = "yellow" if device.throttled_by == "temperature" else ""
    return [
        device.id,
        f"{device.card}/{device.chip}" if has_twins else device.card,
        status(device.standing),
        status(device.health),
        Styled((_with_unit(device.temperature_c, "C") or "-", hot)),
        None if device.power_w is None else f"{device.power_w:.0f}W",
        _with_unit(device.aicore_percent, "%"),
        None if is_lost else f"{memory.used_bytes // MIB} / {memory.total_bytes // MIB}",
        "" if is_lost else _bar(memory.used_bytes / memory.total_bytes),
    ]


def _processes(devices: list[DeviceInfo]) -> Styled | Table:
    rows: list[list[Cell]] = [
        [device.id, process.pid, process.memory_bytes // MIB, process.name]
        for device in devices
        for process in device.processes
    ]
    if not rows:
        return Styled(("No processes.", "dim"))
    return table([">ID", ">PID", ">Memory MiB", "~Process"], rows)


def _remarks(devices: list[DeviceInfo]) -> list[str]:
    """What the columns have no room for."""
    remarks = []
    for device in devices:
        if device.isolation_reason:
            remarks.append(f"Device {device.id} is isolated: {device.isolation_reason}.")
        if device.throttled_by and device.state == "ready":
            cause = device.throttled_by.replace("_", " ")
            remarks.append(f"Device {device.id} is held to {device.clock_mhz} MHz by its {cause}.")
    if len({device.firmware_version for device in devices}) > 1:
        for version in dict.fromkeys(device.firmware_version for device in devices):
            ids = ranges([device.id for device in devices if device.firmware_version == version])
            remarks.append(f"Firmware {version or 'none'}: device {ids}.")
    return [plain(remark) for remark in remarks]


def draw_overview(info: ServerInfo) -> None:
    devices = info.devices
    has_twins = any(device.chip for device in devices)
    memory = f">{devices[0].memory.kind} MiB"
    headers = [">ID", ">Card", "State", "Health", ">Temp", ">Power", ">Load", memory, ""]
    overview = table(headers, [_row(device, has_twins) for device in devices])
    remarks = _remarks(devices)
    draw(_title(info), overview, *(["\n".join(remarks)] if remarks else []), _processes(devices))


def draw_detail(info: ServerInfo) -> None:
    (device,) = info.devices
    memory, ecc, link = device.memory, device.ecc, device.link
    used = f"{format_size(memory.used_bytes)} used of {format_size(memory.total_bytes)}"
    free = (
        f"{format_size(memory.free_bytes)}, largest hole {format_size(memory.largest_free_bytes)}"
    )
    cap = f", capped at {device.power_cap_w:g} W" if device.power_cap_w else ""
    own_w = f"{device.power_w} W" if device.power_w is not None else None
    card_w = f"{device.card_power_w} W for the card" if device.card_power_w is not None else None
    power = own_w or card_w
    pairs: list[tuple[str, Cell]] = [
        ("Device", f"{device.id} (card {device.card}, chip {device.chip})"),
        ("Bus id", device.bus_id),
        ("Serial number", device.serial_number),
        ("State", status(device.state)),
        ("Health", Styled(status(device.health), "  ", " ".join(device.event_ids))),
        ("Scheduling", status(device.restriction or "open")),
        ("Microcode", ", ".join(device.features) or None),
        ("Temperature", _with_unit(device.temperature_c, " C")),
        ("Power", power and power + cap),
        ("AI Core load", _with_unit(device.aicore_percent, "%")),
        ("Clock", _with_unit(device.clock_mhz, " MHz")),
        ("Masked cores", ranges(device.masked_cores) or None),
        (memory.kind, f"{used} (the system holds {format_size(memory.system_bytes)})"),
        ("Free", free),
    ]
    if ecc:
        pairs += [
            ("ECC", "on" if ecc.enabled else "off"),
            ("Single-bit", f"{ecc.single_bit_errors} ({ecc.lifetime_single_bit_errors} lifetime)"),
            ("Double-bit", f"{ecc.double_bit_errors} ({ecc.lifetime_double_bit_errors} lifetime)"),
            ("Retired pages", f"{ecc.retired_pages} ({ecc.pending_pages} pending)"),
        ]
    if link:
        rest = f", {link.bandwidth_percent}% of its bandwidth, dropped {link.down_count} times"
        pairs.append(("Link", Styled(status(link.state), rest)))
    draw(_title(info), fields(pairs), *_remarks([device]), _processes([device]))
