"""The journal for one who may not know the hidden causes."""

from bisect import bisect
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from npucli.store.journal import Entry, Journal, Kind


class CensoredJournal:
    """Its numbers leave out the hidden entries, since a gap would tell when one was written."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._hidden = journal.hidden_numbers()

    def last_number(self) -> int:
        return self._journal.last_number() - len(self._hidden)

    def entries(self, kinds: Sequence[Kind], *, after_number: int = 0, **only: Any) -> list[Entry]:
        for number in self._hidden:
            after_number += number <= after_number
        found = self._journal.entries(kinds, after_number=after_number, **only)
        return [replace(e, number=e.number - bisect(self._hidden, e.number)) for e in found]
