"""A config's values by our own keys, whatever its family calls them, each checked as it is read."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from npucli.catalog.architectures.family import Family
from npucli.errors import BadInput

MAX_SIZE = 1 << 25
_ABSENT = object()


def refusal(origin: str, problem: str, hint: str = "Use the model's own config.json.") -> BadInput:
    return BadInput("bad_model_config", f"{origin}: {problem}", hint)


class Keys:
    def __init__(self, fields: Mapping[str, Any], family: Family, origin: str) -> None:
        self.fields, self.family, self.origin = fields, family, origin
        # Every key that was looked for, as configs spell it.
        self.asked: set[str] = set()

    def overridden(self, fields: Mapping[str, Any]) -> "Keys":
        """The keys of a layer that has a shape of its own."""
        keys = Keys({**self.fields, **fields}, self.family, self.origin)
        keys.asked = self.asked
        return keys

    def _find(self, key: str) -> tuple[str, Any]:
        spellings = self.family.spellings.get(key, (key,))
        self.asked.update(spellings)
        found = [(spelt, _nested(self.fields, spelt)) for spelt in spellings]
        given = [pair for pair in found if pair[1] is not _ABSENT]
        # A null asks for the value to be derived, and so does not mean the family's default.
        given.sort(key=lambda pair: pair[1] is None)
        return given[0] if given else (spellings[0] if spellings else key, _ABSENT)

    def is_given(self, key: str) -> bool:
        return self._find(key)[1] is not _ABSENT

    def get(self, key: str) -> Any:
        value = self._find(key)[1]
        value = self.family.defaults.get(key) if value is _ABSENT else value
        return None if value == "auto" else value

    def has(self, key: str) -> bool:
        return self.get(key) is not None

    def wrong(self, key: str, problem: str) -> BadInput:
        return refusal(self.origin, f"{self._find(key)[0]} {problem}.")

    def size(self, key: str, derived: int | None = None, *, most: int = MAX_SIZE) -> int:
        """Without `derived`, the key is required. With 0, the size may be 0."""
        value = self.get(key)
        if value is None:
            if derived is None:
                self.refuse_misspellings()
                raise self.wrong(key, "is missing")
            return derived
        if type(value) is not int or not (derived != 0) <= value <= most:
            raise self.wrong(key, f"must be a whole number from 1 to {most}, not {value!r:.40}")
        return value

    def ratio(self, key: str, derived: float) -> float:
        value = self.get(key)
        if value is not None and (type(value) not in (int, float) or not 0 < value <= 1024):
            raise self.wrong(key, f"must be a number above 0, not {value!r:.40}")
        return value or derived

    def flag(self, key: str, derived: bool = False) -> bool:
        value = self.get(key)
        if value not in (None, True, False):
            raise self.wrong(key, f"must be true or false, not {value!r:.40}")
        return derived if value is None else bool(value)

    def indices(self, key: str) -> list[int] | None:
        value = self.get(key)
        if value is not None and not (type(value) is list and all(type(n) is int for n in value)):
            raise self.wrong(key, "must be a list of layers' numbers")
        return value

    def by_layer(self, key: str, layers: int) -> list[Any] | None:
        """A list or a string with an entry for each layer. Draft layers may follow them."""
        value = self.get(key)
        if value is None:
            return None
        if not isinstance(value, list | str):
            raise self.wrong(key, "must have an entry for each layer")
        if len(value) < layers:
            raise self.wrong(key, f"describes only {len(value)} of the {layers} layers")
        return list(value[:layers])

    @property
    def spelt(self) -> set[str]:
        """The keys that are known under several names, by all of those."""
        return {spelt for spellings in self.family.spellings.values() for spelt in spellings}

    def refuse_misspellings(self) -> None:
        """A near miss of a key would otherwise pass as that key's default."""
        missing = [key for key in (*self.asked, *self.family.spellings) if key not in self.fields]
        for typed in sorted(self.fields.keys() - self.asked - self.spelt):
            if near := get_close_matches(typed.strip().lower(), missing, 1, cutoff=0.94):
                raise refusal(self.origin, f"{typed!r} is not a key.", f"Did you mean {near[0]!r}?")


def _nested(fields: Any, dotted: str) -> Any:
    for step in dotted.split("."):
        if not isinstance(fields, Mapping) or step not in fields:
            return _ABSENT
        fields = fields[step]
    return fields
