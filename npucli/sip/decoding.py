"""From a status word or a real event id to what it means and what to do."""

import re

from msgspec.structs import replace

from npucli.catalog.events import FATAL, Event, carried_id, load_catalogue, unpack_word
from npucli.sip.state import Meaning

_UNKNOWN_ADVICE = (
    "We cannot say how serious it is. Read the device's health: at Alarm or Critical, a cluster"
    " isolates a device for an event that it does not know."
)


def decode_word(word: int) -> Meaning:
    catalogue = load_catalogue()
    source, severity, code = unpack_word(word)
    if event_id := carried_id(word):
        meaning = decode_event_id(event_id)
        if meaning.word is None:
            return _unknown(word, event_id, meaning.name, severity, meaning.description)
        return replace(meaning, word=word, event_id=_reported(event_id), severity=severity)
    event = catalogue.by_word(word)
    if event is None:
        description = f"The catalogue has no code {code} from source {source}."
        return _unknown(word, None, f"UNKNOWN_{source:02X}_{code:04X}", severity, description)
    meaning = replace(_meaning_of(event), word=word, severity=severity)
    if severity >= FATAL > event.severity:
        # Whatever the event's own handling, only a reset ends the halt that a fatal word brings.
        advice = catalogue.handling["RestartNPU"].advice
        return replace(meaning, handling="RestartNPU", advice=advice)
    return meaning


def decode_event_id(event_id: int) -> Meaning:
    """An id that the catalogue lacks still has its fields; the driver rates it minor."""
    from npucli.catalog.event_ids import read_fields

    if event := load_catalogue().by_id(event_id):
        return _meaning_of(event)
    text = f"Not in the catalogue. {read_fields(event_id)}"
    return _unknown(None, event_id, f"UNKNOWN_{event_id:08X}", 1, text)


def _meaning_of(event: Event) -> Meaning:
    return Meaning(
        word=event.word,
        name=event.name,
        event_id=_reported(event.id),
        severity=event.severity,
        description=event.meaning,
        handling=event.handling,
        advice=event.advice or load_catalogue().handling[event.handling].advice,
        acl_code=event.acl_code,
    )


def _reported(event_id: int | None) -> int | None:
    """The driver's interfaces have 32 bits for an id, too few for some of MindCluster's codes."""
    return event_id if event_id and event_id < 1 << 32 else None


def _unknown(word: int | None, event_id: int | None, name: str, level: int, text: str) -> Meaning:
    # MindCluster's rule for a code that it does not know.
    handling = "NotHandleFault" if level <= 1 else "SeparateNPU" if level < FATAL else "RestartNPU"
    advice = {
        "NotHandleFault": _UNKNOWN_ADVICE,
        "SeparateNPU": "A cluster isolates a device for a serious event that it does not know.",
    }
    return Meaning(
        word=word,
        name=name,
        event_id=_reported(event_id),
        severity=level,
        description=text,
        handling=handling,
        advice=advice.get(handling) or load_catalogue().handling[handling].advice,
    )


def parse_code(text: str) -> int | None:
    """Read a code as tools print it: hex with or without 0x, or the exporter's decimal."""
    text = text.strip().lower().replace("_", "")
    if not re.fullmatch(r"(0x)?[0-9a-f]{1,16}|[0-9]{1,20}", text):
        return None
    # npu-smi prints eight hex digits and MindCluster nine, which may all be decimal ones. An id
    # in decimal has ten.
    is_hex = not text.isdigit() or len(text) in (8, 9) or (len(text) == 16 and text[0] == "0")
    value = int(text, 16 if is_hex else 10)
    return value if value < 1 << 64 else None


def parse_word(text: str) -> int | None:
    """Read a status word, which unlike any other code reaches up to its source's bits."""
    value, digits = parse_code(text), text.strip().lower().replace("_", "").removeprefix("0x")
    if value is None:
        return None
    if value == int(digits, 16) and (len(digits) == 16 or (value >> 32 and "x" in text.lower())):
        return value
    # A long decimal is more often a time or a hash, so it must have no bit outside the fields.
    return value if value >> 48 and not value & ~0x00FF_000F_0000_FFFF else None


def find_event(text: str) -> Event | None:
    value = parse_code(text)
    catalogue = load_catalogue()
    return catalogue.by_name(text.strip()) if value is None else catalogue.by_id(value)
