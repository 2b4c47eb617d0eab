"""The event catalogue, and the layout of the status words that carry its events."""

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
# A word from this source carries a whole event id in its low 32 bits.
_CARRIER = 0xE1


def pack_word(source: int, severity: int, code: int) -> int:
    return source << 48 | severity << 32 | code


def unpack_word(word: int) -> tuple[int, int, int]:
    """A status word's source (bits 48-55), severity (32-35) and code (0-15)."""
    return word >> 48 & 0xFF, word >> 32 & 0xF, word & 0xFFFF


def with_severity(word: int, severity: int) -> int:
    return word & ~(0xF << 32) | severity << 32


def carried_id(word: int) -> int | None:
    return word & 0xFFFFFFFF if unpack_word(word)[0] == _CARRIER else None


def word_for(event_id: int) -> int:
    """The word that reports an event id just as it is given, even an older or unknown one."""
    event = load_catalogue().by_id(event_id)
    return event.word if event and event.id == event_id else _CARRIER << 48 | event_id


class Handling(Struct, frozen=True, kw_only=True):
    """What a handling level means for the operator, and for an event injected by its id."""

    advice: str
    cured_by: Remedy
    tasks: Tasks = "run"
    lasts_us: int | None = None


class Event(Struct, frozen=True, kw_only=True):
    name: str
    id: int | None = None
    older_id: int | None = None
    source: Source
    code: int
    severity: int
    handling: str
    meaning: str
    advice: str | None = None
    acl_code: int = DRV_INTERNAL_ERROR
    needs: Need | None = None
    cured_by: Remedy | None = None

    @property
    def word(self) -> int:
        return pack_word(SOURCES.index(self.source) + 1, self.severity, self.code)


class Catalogue(Struct, frozen=True):
    handling: dict[str, Handling]
    event: tuple[Event, ...]

    def by_name(self, name: str) -> Event | None:
        return next((e for e in self.event if e.name == name.upper()), None)

    def by_id(self, event_id: int) -> Event | None:
        return next((e for e in self.event if event_id in (e.id, e.older_id)), None)

    def by_word(self, word: int) -> Event | None:
        """The event at a word's source and code, whatever severity the word gives it."""
        source, _, code = unpack_word(word)
        name = SOURCES[source - 1] if 0 < source <= len(SOURCES) else None
        return next((e for e in self.event if e.code == code and e.source == name), None)


@cache
def load_catalogue() -> Catalogue:
    from npucli.catalog.shipped import shipped
    from npucli.catalog.toml import Document

    return Document.open(shipped("state", "events.toml")).decode(Catalogue)


@cache
def word_of(name: str) -> int:
    """The status word of a catalogue event's name, or of a word written in hex."""
    event = load_catalogue().by_name(name)
    return event.word if event else int(name, 16)
