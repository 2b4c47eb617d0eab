"""The event catalogue, and the layout of the status words that carry its events."""

import re
from functools import cache
from typing import Literal, get_args

from msgspec import Struct

from npucli.catalog.effects import Need, Remedy, Tasks
from npucli.catalog.runtime_codes import DRV_INTERNAL_ERROR

Source = Literal["memory", "ai_core", "thermal", "power", "firmware", "link", "pcie", "system"]
# A source's number is its place here, from 1.
SOURCES: tuple[str, ...] = get_args(Source)
SEVERITY_NAMES = ("notice", "minor", "major", "critical", "fatal")
FATAL = 4
# A word from this source carries a whole event id: in bits 0-31, and the ninth digit that
# MindCluster's own codes have in bits 36-39.
_CARRIER = 0xE1
_WATCH_IT = "A cluster takes no action on it. Read the device's health, and see if it returns."


def pack_word(source: int, severity: int, code: int) -> int:
    return source << 48 | severity << 32 | code


def unpack_word(word: int) -> tuple[int, int, int]:
    """A status word's source (bits 48-55), severity (32-35) and code (0-15)."""
    return word >> 48 & 0xFF, word >> 32 & 0xF, word & 0xFFFF


def with_severity(word: int, severity: int) -> int:
    return word & ~(0xF << 32) | severity << 32


def carried_id(word: int) -> int | None:
    if unpack_word(word)[0] != _CARRIER:
        return None
    return (word >> 36 & 0xF) << 32 | word & 0xFFFFFFFF


def _carrier(event_id: int) -> int:
    return _CARRIER << 48 | event_id >> 32 << 36 | event_id & 0xFFFFFFFF


def word_for(event_id: int) -> int:
    """The word that reports an event id just as it is given, even an older or unknown one."""
    event = load_catalogue().by_id(event_id)
    return event.word if event and event.id == event_id else _carrier(event_id)


class Handling(Struct, frozen=True, kw_only=True):
    """What a handling level means for the operator, and for an event injected by its id."""

    advice: str
    cured_by: Remedy
    tasks: Tasks = "run"
    lasts_us: int | None = None
    # What a simulated chip reports for an event whose severity we do not know.
    assumed_severity: int = 1


class Event(Struct, frozen=True, kw_only=True):
    name: str
    id: int | None = None
    older_id: int | None = None
    # Its place in a status word. An event that we know by its id alone has none.
    source: Source | None = None
    code: int = 0
    severity: int
    handling: str
    meaning: str
    advice: str | None = None
    acl_code: int = DRV_INTERNAL_ERROR
    needs: Need | None = None
    cured_by: Remedy | None = None

    @property
    def is_described(self) -> bool:
        """If not, its severity is only assumed."""
        return self.source is not None

    @property
    def word(self) -> int:
        if self.source is None:
            return with_severity(_carrier(self.id or 0), self.severity)
        return pack_word(SOURCES.index(self.source) + 1, self.severity, self.code)


class Catalogue(Struct, frozen=True):
    handling: dict[str, Handling]
    event: tuple[Event, ...]

    def by_name(self, name: str) -> Event | None:
        name = name.upper()
        if described := next((e for e in self.event if e.name == name), None):
            return described
        digits = re.search("_([0-9A-F]{8,9})$", name)
        listed = self._listed(int(digits[1], 16)) if digits else None
        return listed if listed and listed.name == name else None

    def by_id(self, event_id: int) -> Event | None:
        described = next((e for e in self.event if event_id in (e.id, e.older_id)), None)
        return described or self._listed(event_id)

    def every_event(self) -> list[Event]:
        """The described events, then those known by their id alone."""
        from npucli.catalog.event_ids import listed_ids

        return [*self.event, *filter(None, map(self._listed, sorted(listed_ids())))]

    def _listed(self, event_id: int) -> Event | None:
        from npucli.catalog.event_ids import listed_ids, module_of, read_fields

        level = listed_ids().get(event_id)
        if level is None:
            return None
        module = module_of(event_id)
        return Event(
            name=f"{module.name}_{event_id:08X}",
            id=event_id,
            severity=self.handling[level].assumed_severity,
            handling=level,
            meaning=f"Only its handling level is known. {read_fields(event_id)}",
            advice=_WATCH_IT if level == "NotHandleFault" else None,
            acl_code=module.acl_code,
            needs=module.needs,
        )

    def by_word(self, word: int) -> Event | None:
        """The event at a word's source and code, whatever severity the word gives it."""
        source, _, code = unpack_word(word)
        name = SOURCES[source - 1] if 0 < source <= len(SOURCES) else None
        return next((e for e in self.event if e.code == code and e.source == name), None)


@cache
def load_catalogue() -> Catalogue:
    from npucli.catalog.toml import read_shipped

    return read_shipped("events.toml", Catalogue)


@cache
def word_of(name: str) -> int:
    """The status word of a catalogue event's name, or of a word written in hex."""
    event = load_catalogue().by_name(name)
    return event.word if event else int(name, 16)
