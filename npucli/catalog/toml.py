"""The one reader of TOML files into typed records, with errors that name the line and key.

Keys and fixed choices are read in any letter case. A field named `x_bytes` may be given as
`x = "4G"`, and one named `x_us` as `x = "5m"`. An unknown key is an error with a suggestion.
"""

import math
import os
import re
import unicodedata
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import msgspec
import tomli
from msgspec import inspect

from npucli.catalog.shipped import is_path, locate, shipped
from npucli.errors import BadInput, suggest
from npucli.host.formats import refuse_newer
from npucli.host.reading import read_text
from npucli.units import MIB, parse_duration, parse_size

T = TypeVar("T")
KeyPath = tuple[str | int, ...]

MAX_BASES = 8
_UNIT_READERS = {"_bytes": parse_size, "_us": parse_duration}
# Unicode's categories of spaces, invisible marks, curly quotes and dashes.
_LOOK_ALIKES = ("Zs", "Cf", "Pi", "Pf", "Pd")
_type_info: Callable[[Any], inspect.Type] = cache(inspect.type_info)


class Document:
    """A parsed TOML text that can say where a key stands."""

    def __init__(self, text: str, origin: str) -> None:
        self.text = text
        self.origin = origin
        try:
            self.table: dict[str, Any] = tomli.loads(text)
        except (tomli.TOMLDecodeError, RecursionError, ValueError) as error:
            message = f"{origin} is not valid TOML: {error}."
            hint = _paste_damage(text, getattr(error, "lineno", 0)) or "Correct that line."
            raise BadInput("bad_config", message, hint) from None

    @classmethod
    def open(cls, path: str) -> "Document":
        return cls(read_text(path), path)

    def decode(self, kind: type[T], *, folder: str | None = None) -> T:
        """Check the document against a record type.

        With `folder`, `extends = "NAME"` inherits from that shipped file, or from a path.
        """
        table = self._inherit(_type_info(kind), folder, MAX_BASES)
        try:
            return msgspec.convert(table, kind)
        except msgspec.ValidationError as error:
            problem, _, where = str(error).partition(" - at `$")
            steps = re.findall(r"\.(\w+)|\[(\d+)\]", where)
            path = tuple(key or int(index) for key, index in steps)
            problem = problem.replace("Object missing required field", "lacks the key")
            problem = problem.replace("`object`", "a table").replace(" | null", "")
            problem = problem.replace(f"`int` that's a multiple of {MIB}", "a whole number of MiB")
            hint = "Add it." if problem.startswith("lacks") else "Correct that key."
            if re.search(r"`str`, got `(float|int)`", problem):
                hint = "Put it in quotes."
            raise self.error(path, problem[0].lower() + problem[1:], hint) from None

    def error(self, path: KeyPath, problem: str, hint: str = "Correct that key.") -> BadInput:
        return BadInput("bad_config", f"{self._place(path)}: {problem.rstrip('.')}.", hint)

    def _place(self, path: KeyPath) -> str:
        key = "".join(f"[{p + 1}]" if isinstance(p, int) else f".{p}" for p in path).lstrip(".")
        line = self._line_of(path)
        return ", ".join(filter(None, [self.origin, f"line {line}" if line else "", key]))

    def check_format(self, newest: int) -> None:
        """Refuse a later release's file by its `format` key, before its other keys are judged."""
        for key, version in self.table.items():
            if key.lower() == "format" and isinstance(version, int):
                origin, hint = (
                    f"{self._place((key,))}: the file",
                    "Upgrade npu, or correct the key.",
                )
                refuse_newer(origin, version, newest, code="bad_config", hint=hint)

    def beside(self, name: str) -> str:
        """Resolve a path that the document names, relative to the document."""
        return os.path.join(os.path.dirname(self.origin), name) if is_path(name) else name

    def _inherit(self, kind: inspect.Type, folder: str | None, depth: int) -> dict[str, Any]:
        own = dict(self.table)
        key = next((k for k in own if k.lower() == "extends"), None) if folder else None
        if key is None or folder is None:
            return self._tidy(own, kind, ())
        name = own.pop(key)
        if not isinstance(name, str) or depth == 0:
            raise self.error((key,), "must name another file, and never lead back to this one")
        path = shipped("state", folder, f"{name}.toml")
        if is_path(name) or not os.path.exists(path):
            path = locate(folder, self.beside(name), folder.removesuffix("s"))
        base = Document.open(path)._inherit(kind, folder, depth - 1)
        return _merge(base, self._tidy(own, kind, ()))

    def _tidy(self, value: Any, kind: inspect.Type, path: KeyPath) -> Any:
        """Bring keys and choices to their exact spelling; types are checked afterwards."""
        if isinstance(value, float) and not math.isfinite(value):
            raise self.error(path, "must be a finite number")
        if isinstance(value, int) and abs(value) >= 1 << 63:
            raise self.error(path, "is too large")
        if isinstance(kind, inspect.UnionType):
            options = [t for t in kind.types if not isinstance(t, inspect.NoneType)]
            return self._tidy(value, options[0], path) if len(options) == 1 else value
        if isinstance(kind, inspect.Metadata):
            value, pattern = self._tidy(value, kind.type, path), getattr(kind.type, "pattern", None)
            examples = (kind.extra_json_schema or {}).get("examples")
            if examples and pattern and isinstance(value, str) and not re.search(pattern, value):
                hint = f'Write it like "{examples[0]}".'
                raise self.error(path, f"{value!r} is not in the right form", hint)
            return value
        if isinstance(kind, inspect.StructType) and isinstance(value, dict):
            return self._tidy_table(value, kind, path)
        if isinstance(kind, inspect.CollectionType) and isinstance(value, list):
            return [self._tidy(item, kind.item_type, (*path, i)) for i, item in enumerate(value)]
        if isinstance(kind, inspect.DictType) and isinstance(value, dict):
            return {k: self._tidy(v, kind.value_type, (*path, k)) for k, v in value.items()}
        if isinstance(kind, inspect.LiteralType) and isinstance(value, str):
            choices = {str(choice).lower(): str(choice) for choice in kind.values}
            if value.strip().lower() not in choices:
                hint = f"{suggest(value, choices.values())}Choose {', '.join(choices.values())}."
                raise self.error(path, f"{value!r} is not a choice here", hint)
            return choices[value.strip().lower()]
        return value.strip() if isinstance(value, str) else value

    def _tidy_table(
        self, table: dict[str, Any], kind: inspect.StructType, path: KeyPath
    ) -> dict[str, Any]:
        fields = {field.encode_name: field.type for field in kind.fields}
        short = {n.removesuffix(u): n for n in fields for u in _UNIT_READERS if n.endswith(u)}
        tidy: dict[str, Any] = {}
        for key, value in table.items():
            spelt = key.strip().lower().replace("-", "_")
            name = spelt if spelt in fields else short.get(spelt)
            if name is None:
                known = [*short, *(n for n in fields if n not in short.values())]
                hint = f"{suggest(spelt, known)}The keys here are {', '.join(sorted(known))}."
                raise self.error((*path, key), "unknown key", hint)
            if name in tidy:
                raise self.error((*path, key), "is given twice", "Remove one of them.")
            if name != spelt:
                try:
                    value = _UNIT_READERS[name[len(spelt) :]](str(value))
                except BadInput as error:
                    raise self.error((*path, key), error.message, error.hint) from None
            tidy[name] = self._tidy(value, fields[name], (*path, key))
        return tidy

    def _line_of(self, path: KeyPath) -> int | None:
        """Follow a key path down the text; tomli keeps no positions."""
        lines = [
            re.sub(r'=\s*"(?:[^"\\]|\\.)*"', "=", line).partition("#")[0]
            for line in self.text.split("\n")
        ]
        found = None
        for place, step in enumerate(path):
            if isinstance(step, int):
                continue
            word = re.sub(r"(_bytes|_us)$", r"(?:\1)?", re.escape(step))
            pattern = re.compile(rf"(?:^|[\s\[.{{,])[\"']?{word}[\"']?\s*[=\].]", re.IGNORECASE)
            hits = [n for n in range(found or 0, len(lines)) if pattern.search(lines[n])]
            index = path[place + 1] if place + 1 < len(path) else None
            headers = [n for n in hits if re.search(rf"{word}\s*\]\]", lines[n], re.IGNORECASE)]
            if isinstance(index, int) and index < len(headers):
                found = headers[index]
            elif hits:
                found = hits[0]
                if isinstance(index, int) and isinstance(path[-1], str):
                    inline = [n for n in range(found, len(lines)) for c in lines[n] if c == "{"]
                    found = inline[index] if index < len(inline) else found
        return None if found is None else found + 1


def read_shipped(name: str, kind: type[T]) -> T:
    """A file at the top of `state/`."""
    return Document.open(shipped("state", name)).decode(kind)


def _paste_damage(text: str, line_number: int) -> str | None:
    """What a web page or a word processor did to a line, which the eye does not see."""
    line = "".join(text.split("\n")[line_number - 1 : line_number])
    if line.lstrip().startswith("```"):
        return "Remove the Markdown fence (```) around the text."
    for character in line:
        if not character.isascii() and unicodedata.category(character) in _LOOK_ALIKES:
            name = unicodedata.name(character, "").lower()
            return f"That line has U+{ord(character):04X} ({name}). Retype it in plain ASCII."
    return None


def _merge(base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in own.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if both_tables else value
    return merged
