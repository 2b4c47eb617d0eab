"""The profiles that a user has made: a folder of reports, and an index of them."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import msgspec
from msgspec import Struct, structs

from npucli.errors import BadInput, NotFound, suggest
from npucli.host.folders import locked, state_folder
from npucli.host.formats import refuse_newer
from npucli.host.reading import read_bytes
from npucli.host.writing import writing
from npucli.profiler.report import Comparison, Profile
from npucli.profiler.saved import read_report
from npucli.units import MIB, format_time

FORMAT_VERSION = 1
# Past either limit the oldest go, but for those with a label and the latest two.
MAX_UNLABELLED = 500
MAX_UNLABELLED_BYTES = 256 * MIB
_MAX_INDEX_BYTES = 64 * MIB
# Names for the newest entry, and the one before it.
_RECENT = {"last": 1, "previous": 2}


class Entry(Struct, frozen=True, kw_only=True):
    # Never used again, so that a script cannot get another profile than it meant.
    id: int
    label: str | None
    # By the host's clock.
    created: str
    model: str
    chip: str
    devices: int
    precision: str
    level: int
    batch: int
    time_ms: float
    size_bytes: int


class _Header(Struct):
    format_version: int


class _Index(_Header):
    next_id: int
    entries: list[Entry]


def check_label(label: str) -> str:
    label = label.strip()
    if not re.fullmatch(r"\w[\w.+@/-]{0,99}", label) or label.lower() in _RECENT:
        hint = "Use up to 100 letters, digits and . _ + @ / -, other than 'last' and 'previous'."
        raise BadInput("bad_label", f"{label!r} cannot be a label.", hint)
    if label.isdigit():
        message = f"The label {label} would be taken for a profile's number."
        raise BadInput("bad_label", message, f"Add a letter, as in build-{label}.")
    return label


class History:
    """Processes may share it. A report is written before the index names it."""

    def __init__(self, folder: str | None = None) -> None:
        usual = os.path.join(state_folder(), "profiles")
        self.folder = folder or os.environ.get("NPU_PROFILES") or usual
        self._index_path = os.path.join(self.folder, "history.json")

    def entries(self) -> list[Entry]:
        """The oldest first."""
        return self._read().entries

    def keep(self, profile: Profile, label: str | None = None) -> Entry:
        """A label that is in use moves to this profile."""
        label = None if label is None else check_label(label)
        data = msgspec.json.encode(profile)
        with self._changing() as index:
            entry = Entry(
                id=index.next_id,
                label=label,
                created=format_time(time.time_ns() // 1000),
                model=profile.model,
                chip=profile.chip,
                devices=len(profile.ranks),
                precision=profile.precision,
                level=profile.level,
                batch=profile.batch,
                time_ms=profile.time_ms,
                size_bytes=len(data),
            )
            with writing(self._path_of(entry), sync=True) as file:
                file.write(data)
            older = [
                structs.replace(each, label=None) if _is_labelled(each, label) else each
                for each in index.entries
            ]
            index.next_id, index.entries = entry.id + 1, _within_limits([*older, entry])
        return entry

    def forget(self, names: Sequence[str] | None) -> list[Entry]:
        """Remove those that are named, or with None all."""
        with self._changing() as index:
            gone = {self._find(name, index.entries) for name in names or ()}
            before = index.entries
            index.entries = [] if names is None else [e for e in before if e not in gone]
        return [entry for entry in before if names is None or entry in gone]

    def load(self, name: str) -> Profile | Comparison:
        """Read a report by its number, its label, `last` or `previous`, or from a file."""
        entries = None if os.path.exists(name) and not os.path.isdir(name) else self.entries()
        if entries is not None:
            return read_report(self._path_of(self._find(name, entries)))
        with suppress(BadInput, NotFound):
            entries = [self._find(name, self.entries())]
        if entries:
            message = f"{name!r} is both a file and a profile in the history."
            hint = f"Write ./{name} for the file, or {self._path_of(entries[0])} for the other."
            raise BadInput("ambiguous_profile", message, hint)
        return read_report(name)

    def _find(self, name: str, entries: list[Entry]) -> Entry:
        word = name.strip().lower()
        if word in _RECENT and len(entries) >= _RECENT[word]:
            return entries[-_RECENT[word]]
        for entry in entries:
            if word == str(entry.id) or _is_labelled(entry, word):
                return entry
        labels = [*_RECENT, *(entry.label for entry in entries if entry.label)]
        message = f"There is no profile {name!r}, in the history or as a file."
        hint = f"{suggest(word, labels)}`npu profile history` lists what is kept."
        if word in _RECENT:
            message = f"There is no {word} profile: the history holds {len(entries)}."
            hint = "`npu profile TARGET` adds one."
        raise NotFound("unknown_profile", message, hint, layer="cli")

    def _path_of(self, entry: Entry) -> str:
        return os.path.join(self.folder, f"profile-{entry.id}.json")

    def _read(self) -> _Index:
        path = self._index_path
        if not os.path.exists(path):
            return _Index(FORMAT_VERSION, 1, [])
        data = read_bytes(path, _MAX_INDEX_BYTES)
        try:
            version = msgspec.json.decode(data, type=_Header).format_version
            hint = "Upgrade npu, or point NPU_PROFILES elsewhere."
            refuse_newer(path, version, FORMAT_VERSION, hint=hint)
            return msgspec.json.decode(data, type=_Index)
        except ValueError as error:
            hint = f"Move {self.folder} aside. Each profile-N.json in it can be read as a file."
            raise BadInput("bad_history", f"{path} is damaged: {error}.", hint) from None

    @contextmanager
    def _changing(self) -> Iterator[_Index]:
        with locked(self.folder, "Point NPU_PROFILES elsewhere."):
            index = self._read()
            before = index.entries
            yield index
            with writing(self._index_path, sync=True) as file:
                file.write(msgspec.json.encode(index))
            kept = {entry.id for entry in index.entries}
            for entry in before:
                if entry.id not in kept:
                    with suppress(FileNotFoundError):
                        os.remove(self._path_of(entry))


def _is_labelled(entry: Entry, label: str | None) -> bool:
    return bool(entry.label and label and entry.label.lower() == label.lower())


def _within_limits(entries: list[Entry]) -> list[Entry]:
    kept: list[Entry] = []
    count = size_bytes = 0
    for entry in reversed(entries):
        if not entry.label:
            count, size_bytes = count + 1, size_bytes + entry.size_bytes
        fits = count <= MAX_UNLABELLED and size_bytes <= MAX_UNLABELLED_BYTES
        if entry.label or fits or len(kept) < len(_RECENT):
            kept.append(entry)
    return kept[::-1]
