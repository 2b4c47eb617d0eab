"""Turning a paste into a server's definition, and the scene to put on it."""

from collections import Counter

from msgspec import Struct
from msgspec.structs import replace

from npucli.catalog.chips import Chip
from npucli.catalog.events import load_catalogue, with_severity, word_for, word_of
from npucli.catalog.presets import DeviceEntry, ServerFile, define
from npucli.catalog.servers import MAX_DEVICES, Definition
from npucli.driver.physics import PAGE_BYTES, RETIRED_LIMIT_PAGES
from npucli.driver.state import Ecc
from npucli.errors import BadInput
from npucli.faces.clone import gaps, hardware
from npucli.faces.clone.details import HEALTHS, Detail, read_details
from npucli.faces.clone.layout import learn_layout
from npucli.faces.clone.paste import MAX_PASTE_BYTES, lines_of
from npucli.faces.clone.readings import Fit, fit_readings
from npucli.faces.clone.table import ProcessRow, Table, read_table
from npucli.faces.smi.layouts import usual_layout
from npucli.faces.view import hugepages_taken
from npucli.host.reading import decode_text, read_bytes
from npucli.sip.state import Listing
from npucli.units import MIB
from npucli.world.cloning import UNEXPLAINED, Scene, SeenDevice, SeenProcess
from npucli.world.state import Rank


class Clone(Struct, frozen=True):
    definition: Definition
    scene: Scene
    # What had to be guessed or left out, for the user to know.
    notes: list[str]


class _Memory(Struct, frozen=True):
    """How a chip's used memory is divided, in bytes."""

    system: int
    processes: list[int]
    unexplained: int


def read_clone(
    text: str, origin: str, *, seed: int = 0, driver_version: str | None = None
) -> Clone:
    """Read pasted npu-smi output. `origin` names it in errors."""
    lines, notes = lines_of(text, origin), list[str]()
    table = read_table(lines, origin)
    hardware.check_memory(table)
    chip = hardware.choose_chip(table, notes)
    version = driver_version or table.driver_version
    if version is None:
        version = hardware.likeliest_driver(table, chip)
        notes.append(f"The table gives no version, so the driver is {version}.")
    gaps.fill_masks(table, notes)
    unknown = gaps.unknown_cards(table, usual_layout(chip, version), notes)
    details = read_details(lines, table)
    seen = [
        _seen_device(table, device, chip, [d for on, d in details if on == device], notes)
        for device in range(len(table.chips))
    ]
    listed = [[row for row in table.processes if row.place == c.place] for c in table.chips]
    working = [bool(rows or c.whole("aicore")) for rows, c in zip(listed, table.chips, strict=True)]
    chip, fits = fit_readings(chip, table.chips, working)
    memories = [_divide(table, d, chip, listed[d], seen[d]) for d in range(len(seen))]
    definition = _define(table, chip, version, seed, fits, memories)
    slots = (replace(s, has_known_processes=s.card not in unknown) for s in definition.slots)
    definition = replace(definition, slots=tuple(slots))
    if table.driver_version in (None, version):
        definition = replace(definition, table=learn_layout(table, usual_layout(chip, version)))
    for device, memory in enumerate(memories):
        if listed[device] or not working[device]:
            seen[device] = replace(seen[device], unexplained_bytes=memory.unexplained)
    scene = Scene(tuple(seen), tuple(_processes(table, listed, fits, memories)))
    return Clone(definition, scene, notes)


def read_clone_file(path: str, *, seed: int = 0, driver_version: str | None = None) -> Clone:
    """The same from a file, or with `-` from stdin."""
    data = read_bytes("/dev/stdin" if path == "-" else path, MAX_PASTE_BYTES)
    origin = "stdin" if path == "-" else path
    # A prompt or a remark may be in any encoding. The table itself is ASCII.
    text = decode_text(data, origin, lossy=True)
    return read_clone(text, origin, seed=seed, driver_version=driver_version)


def _seen_device(
    table: Table, device: int, chip: Chip, details: list[Detail], notes: list[str]
) -> SeenDevice:
    rows, counters = table.chips[device], dict[str, int]()
    health, codes = rows.values["health"].lower(), list[int]()
    for detail in details:
        counters |= detail.counters.get(chip.memory.kind, {})
        if any(any(c.values()) for k, c in detail.counters.items() if k != chip.memory.kind):
            notes.append(f"Line {detail.line.number}: only {chip.memory.kind} counts are kept.")
        if detail.codes and detail.health in HEALTHS:
            if detail.health != health:
                notes.append(f"Line {detail.line.number}: this health replaces the table's.")
            health, codes = detail.health, detail.codes
    for field, what in (("temp", "temperature"), ("aicore", "AI Core figure")):
        if rows.answers and rows.number(field) is None:
            notes.append(f"Line {rows.upper.number}: the chip has no {what}, so it is simulated.")
    # The chip's own verdict outranks the catalogue's severities.
    level = HEALTHS.index(health) if health in HEALTHS else 0
    events = [load_catalogue().by_id(code) for code in codes]
    severities = [min(level, e.severity) if e and e.is_described else level for e in events]
    if codes and max(severities) < level:
        severities[severities.index(max(severities))] = level
    words = [with_severity(word_for(c), s) for c, s in zip(codes, severities, strict=True)]
    if level and not codes:
        words.append(with_severity(word_of("UNEXPLAINED_HEALTH"), level))
    ecc = Ecc(
        single_bit=counters.get("single_bit_errors", 0),
        double_bit=counters.get("double_bit_errors", 0),
        lifetime_single_bit=counters.get("lifetime_single_bit_errors", 0),
        lifetime_double_bit=counters.get("lifetime_double_bit_errors", 0),
        single_bit_retired=counters.get("single_bit_retired_pages", 0),
    )
    return SeenDevice(
        answers=rows.answers,
        words=tuple(dict.fromkeys(words)),
        ecc=ecc,
        retired_pages=min(counters.get("retired_pages", 0), RETIRED_LIMIT_PAGES),
    )


def _shares(total: int, weights: list[int]) -> list[int]:
    """Whole parts of a total, in proportion. The largest takes what rounding leaves."""
    parts = [total * weight // max(1, sum(weights)) for weight in weights]
    if parts:
        parts[weights.index(max(weights))] += total - sum(parts)
    return parts


def _divide(
    table: Table, device: int, chip: Chip, rows: list[ProcessRow], seen: SeenDevice
) -> _Memory:
    used_mb, total_mb = hardware.memory_mb(table, table.chips[device])
    usual = chip.memory.system_bytes
    if not total_mb:
        return _Memory(usual, [0] * len(rows), 0)
    used = max(0, min(used_mb, total_mb) * MIB - seen.retired_pages * PAGE_BYTES)
    reported = [row.memory_mb * MIB for row in rows]
    rest = used - sum(reported)
    # Idle chips differ by some hundreds of MB. Beyond that it is not the system's.
    if rest > usual * 1.25 + 128 * MIB or rest >= total_mb * MIB:
        system = min(usual, rest // 2)
        return _Memory(system, reported, rest - system)
    if not rows or rest >= usual * 0.75:
        return _Memory(rest, reported, 0)
    # The processes claim more than there is, so their blocks share what is in use.
    system = min(usual, used - min(used, len(rows) * MIB))
    return _Memory(system, [mb * MIB for mb in _shares((used - system) // MIB, reported)], 0)


def _define(
    table: Table, chip: Chip, version: str, seed: int, fits: list[Fit], memories: list[_Memory]
) -> Definition:
    usual = hardware.usual_server(table, chip)
    entries = [_entry(table, d, usual, fits[d], memories[d]) for d in range(len(fits))]
    server = replace(
        usual, name="clone", devices=len(entries), device=tuple(entries), driver_version=version
    )
    try:
        definition = define(server, seed, chip=chip)
    except BadInput as error:
        device, _, problem = error.message.removeprefix("Device ").partition(": ")
        if device.isdigit():
            raise table.chips[int(device)].lower.error(problem.rstrip(".")) from None
        raise (table.banner or table.titles[0]).error(error.message[:-1], error.hint) from None
    slots = []
    for slot, rows, memory in zip(definition.slots, table.chips, memories, strict=True):
        taken = hugepages_taken(chip.family, sum(memory.processes) + memory.unexplained)
        pages = rows.whole("pages_used") - taken, rows.whole("pages") - taken
        has_meter = rows.power_w is not None or not rows.answers
        slots.append(replace(slot, hugepages=pages, has_meter=has_meter))
    return replace(definition, slots=tuple(slots))


def _entry(table: Table, device: int, usual: ServerFile, fit: Fit, memory: _Memory) -> DeviceEntry:
    rows = table.chips[device]
    card, chip_id = rows.place
    physical_id = rows.number("physical_id" if table.has("physical_id") else "device")
    if physical_id is None and not any(
        c.place[1] or c.place[0] >= MAX_DEVICES for c in table.chips
    ):
        physical_id = card
    bus_id = rows.values["bus"].upper()
    return DeviceEntry(
        card=card,
        chip_id=chip_id,
        physical_id=physical_id,
        bus_id=bus_id,
        cpu_affinity=next((e.cpu_affinity for e in usual.device if e.bus_id == bus_id), None),
        memory_bytes=hardware.memory_mb(table, rows)[1] * MIB or None,
        system_memory_bytes=memory.system,
        control_memory_bytes=rows.whole("ddr") * MIB if table.has("hbm") else 0,
        control_memory_used_bytes=rows.whole("ddr_used") * MIB if table.has("hbm") else 0,
        temperature_offset_c=fit.temperature_offset_c,
        power_offset_w=fit.power_offset_w,
    )


def _processes(
    table: Table, listed: list[list[ProcessRow]], fits: list[Fit], memories: list[_Memory]
) -> list[SeenProcess]:
    """One for each pid, on all of its chips; and one, unlisted, for load that has no process."""
    found: dict[tuple[int | None, str, int], list[tuple[int, Rank, Listing]]] = {}
    for device, rows in enumerate(listed):
        aicore, load = table.chips[device].whole("aicore"), fits[device].load_percent
        memory = memories[device]
        if aicore and not rows:
            unlisted = Listing(name=None, aicore_percent=aicore)
            found[None, UNEXPLAINED, device] = [(device, Rank(memory.unexplained, load), unlisted)]
        weights = [row.memory_mb for row in rows]
        parts = zip(
            rows, memory.processes, _shares(load, weights), _shares(aicore, weights), strict=True
        )
        # A pid that one chip lists twice is two processes.
        repeats: Counter[tuple[int | None, str]] = Counter()
        for place, (row, held, own_load, own_aicore) in enumerate(parts):
            listing = Listing(
                name=row.name,
                row=place,
                extra_bytes=row.memory_mb * MIB - held,
                aicore_percent=own_aicore,
                container_pid=row.container_pid,
            )
            key = row.pid, row.name, repeats[row.pid, row.name]
            found.setdefault(key, []).append((device, Rank(held, own_load), listing))
            repeats[row.pid, row.name] += 1
    processes: dict[str, SeenProcess] = {}
    for (pid, name, _), places in found.items():
        job_name, number = name or "unnamed", 1
        while job_name in processes:
            job_name = f"{name or 'unnamed'}-{(number := number + 1)}"
        devices, ranks, listings = zip(*places, strict=True)
        processes[job_name] = SeenProcess(
            job_name=job_name, pid=pid, devices=devices, ranks=ranks, listings=listings
        )
    return list(processes.values())
