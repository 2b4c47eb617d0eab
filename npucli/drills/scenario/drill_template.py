"""A first draft of a drill: the template file, or a real incident with a solution to match."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

import tomli_w

from npucli.catalog import presets
from npucli.catalog.chips import Chip, load_chip
from npucli.catalog.effects import Remedy
from npucli.catalog.events import load_catalogue
from npucli.catalog.faults import lacks
from npucli.catalog.servers import Definition
from npucli.catalog.shipped import shipped, shipped_names
from npucli.catalog.toml import Document
from npucli.drills.scenario.incident_csv import Occurrence, read_events
from npucli.drills.scenario.plan import Drill
from npucli.drills.scenario.schema import FORMAT, NAME_PATTERN, Action
from npucli.errors import BadInput
from npucli.host.reading import read_text
from npucli.text import counted, plain
from npucli.units import MIB, MINUTE, SECOND, format_duration
from npucli.world.building import busy_jobs

if TYPE_CHECKING:
    from npucli.faces.clone import Clone

Table = dict[str, object]
# A job's devices, and its other keys.
JobDraft = tuple[tuple[int, ...], Table]

_HELD_PAGE = "HBM_MULTI_BIT_ECC"
# For a capture that comes with no events.
_PRESET_WITH_EVERY_PART = "910a"
_SAMPLE_EVENT = "FIRMWARE_HEARTBEAT_LOST"
_STEPS: dict[Remedy, tuple[Action, ...]] = {
    "fan": ("repair-fan",),
    "link": ("repair-link",),
    "card": ("isolate", "repair-card"),
    "reset": ("isolate", "reset"),
}


def write_drill(name: str, capture: str | None, events: str | None) -> tuple[str, list[str]]:
    """The file's text, and what had to be guessed."""
    if not re.match(NAME_PATTERN, name):
        hint = "Use up to 64 letters, digits, dots and dashes."
        raise BadInput("bad_name", f"{name!r} cannot be a drill's name.", hint)
    keys = "\n" + read_text(shipped("state", "drills", "_keys.toml"))
    if capture is None and events is None:
        template = read_text(shipped("state", "drills", "_template.toml"))
        return template.replace('"NAME"', f'"{name}"') + keys, []
    notes, server, jobs = list[str](), dict[str, object](), list[JobDraft]()
    definition = presets.define(presets.load_preset())
    if capture is not None:
        from npucli.faces.clone import read_clone_file

        clone = read_clone_file(capture)
        definition, notes = clone.definition, list(clone.notes)
        server, jobs = _server(definition), list(_jobs(clone))
    elif events is not None and (part := _missing_part(events, definition)):
        notes.append(f"A {definition.chip.name} has no {part}, so the drill is on a 910A.")
        server = {"preset": _PRESET_WITH_EVERY_PART}
        definition = presets.define(presets.load_preset(_PRESET_WITH_EVERY_PART))
    if not jobs:
        notes.append("No processes were given, so the drill has a typical mix of jobs.")
        jobs = [(j.devices, {"name": j.name, "kind": j.kind}) for j in busy_jobs(definition)]
    busy = [devices for devices, _ in jobs]
    if events is None:
        notes.append("No events were given, so the drill has a sample fault for you to replace.")
        sample = load_catalogue().by_name(_SAMPLE_EVENT)
        assert sample
        occurrences = [Occurrence(0, busy[0][0], sample)]
    else:
        occurrences = read_events(events, definition)
    faults, solution = _faults_and_solution(occurrences, busy)
    span_us = occurrences[-1].time_us - occurrences[0].time_us
    drill: Table = {
        "format": FORMAT,
        "name": name,
        "title": f"A replay of {counted(len(occurrences), 'event')} on the {definition.chip.name}",
        "source": ", ".join(plain(path) for path in (capture, events) if path),
        "briefing": "Monitoring has paged you about this server.",
        "hints": ["Read the events in order of time, and decode the first."],
        "lesson": "",
        "noise": 0,
        "solution": solution,
        "server": server | {"renumber_cards": False},
        "job": [job | {"devices": devices} for devices, job in jobs],
        "fault": faults,
        "grading": {"recover_within": format_duration(span_us + 45 * MINUTE)},
    }
    text = "# Drafted from a real incident. The comments at the end explain every key.\n"
    text += tomli_w.dumps(drill) + keys
    Drill(Document(text, f"{name}.toml")).plan(0)
    return text, notes


def _missing_part(events: str, definition: Definition) -> str | None:
    occurrences = read_events(events, presets.define(presets.load_preset(_PRESET_WITH_EVERY_PART)))
    return next(filter(None, (lacks(definition.chip, o.event.needs) for o in occurrences)), None)


def _chip_file(chip: Chip) -> str:
    def likeness(name: str) -> tuple[bool, ...]:
        other = load_chip(name)
        return other.name == chip.name, other.cores == chip.cores, other.board == chip.board

    return max(shipped_names("chips"), key=likeness)


def _server(definition: Definition) -> Table:
    devices = [
        {
            "card": slot.card,
            "chip_id": slot.chip_id,
            "physical_id": slot.physical_id,
            "bus_id": slot.bus_id or "NA",
            "memory": f"{slot.memory_bytes // MIB}M",
            "system_memory": f"{slot.system_memory_bytes // MIB}M",
        }
        for slot in definition.slots
    ]
    groups = [slot.reset_group for slot in definition.slots]
    return {
        "chip": _chip_file(definition.chip),
        "driver_version": definition.driver_version,
        "reset_group": groups.count(groups[0]),
        "device": devices,
    }


def _jobs(clone: "Clone") -> Iterator[JobDraft]:
    """A drill's job takes the same on each of its devices, so it gets its smallest rank's."""
    for process in clone.scene.processes:
        least_mib = min(rank.memory_bytes for rank in process.ranks) // MIB
        yield (
            process.devices,
            {
                "name": process.job_name,
                "memory": f"{max(1, least_mib - least_mib % 2)}M",
                "load_percent": min(rank.load_percent for rank in process.ranks),
            },
        )


def _faults_and_solution(
    occurrences: list[Occurrence], busy: list[tuple[int, ...]]
) -> tuple[list[Table], list[Table]]:
    """Each event is cured as its handling level says, once they have all come."""
    handlings, faults = load_catalogue().handling, list[Table]()
    # By device, the number of a fault on it for each remedy that it needs.
    needs: dict[int, dict[Remedy, int]] = {}
    kills: list[Table] = []
    for number, occurrence in enumerate(occurrences, 1):
        event, device = occurrence.event, occurrence.device
        after_us = (occurrence.time_us - occurrences[0].time_us) // SECOND * SECOND
        fault: Table = {
            "kind": f"0x{event.id:08X}" if event.id else event.name,
            "device": device,
            "after": format_duration(after_us),
        }
        faults.append(fault)
        if handlings[event.handling].lasts_us:
            fault["decoy"] = True
            continue
        remedy = event.cured_by or handlings[event.handling].cured_by
        sharing = [devices for devices in busy if device in devices]
        if event.name == _HELD_PAGE:
            earlier = occurrences[: number - 1]
            if any((o.event, o.device) == (event, device) for o in earlier):
                fault["permanent"], remedy = True, "card"
            elif len(sharing) == 1 and not needs.keys() & sharing[0]:
                # The event means that a process still holds the page.
                fault |= {"kind": "ecc-uncorrectable", "variant": "hang"}
                kills.append({"do": "kill", "fault": number})
        if remedy in ("request", "restart") and not sharing:
            remedy = "reset"
        needs.setdefault(device, {})[remedy] = number
    span_us = occurrences[-1].time_us - occurrences[0].time_us
    steps: list[Table] = [{"do": "errors"}]
    if span_us:
        steps.append({"do": "wait", "for": format_duration(span_us), "why": "Until all have come."})
    return faults, [*steps, *kills, *_remedies(needs), {"do": "info"}]


def _remedies(needs: dict[int, dict[Remedy, int]]) -> Iterator[Table]:
    if any("reboot" in own for own in needs.values()):
        yield {"do": "reboot"}
    for own in needs.values():
        heaviest: Remedy = "card" if "card" in own else "reset"
        for remedy in (r for r in _STEPS if r in ("fan", "link", heaviest) and r in own):
            for action in _STEPS[remedy]:
                yield {"do": action, "fault": own[remedy]}
    for own in needs.values():
        yield {"do": "release", "fault": min(own.values())}
