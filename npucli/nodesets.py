"""Sets of nodes, written as Slurm writes them: `node-3`, `node-[0-15,31]`, `a,rack1-[01-08]`."""

import re
from collections.abc import Iterable
from itertools import groupby

from npucli.errors import BadInput

MAX_NODES = 20_000
ALL = "all"
# What a host may be called, and so safe in a label, a URL and a command.
NAME = r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"
_HINT = "Write a name, a list such as node-0,node-3, or a range such as node-[0-15]."


def names_several(text: str) -> bool:
    return text.strip().lower() == ALL or len(expand(text)) > 1


def expand(text: str) -> list[str]:
    """The names in a set, each once, in the order written."""
    names: list[str] = []
    for part in re.split(r",(?![0-9,\s-]*\])", text):
        match = re.fullmatch(r"([^\[\]]*)(?:\[([^\[\]]*)\]([^\[\]]*))?", part.strip())
        if not match:
            raise _bad(text)
        head, spans, tail = match.groups()
        for middle in [""] if spans is None else _numerals(spans, text, MAX_NODES - len(names)):
            names.append(name := f"{head}{middle}{tail or ''}")
            if not re.fullmatch(NAME, name):
                raise _bad(text)
    return list(dict.fromkeys(names))


def _numerals(spans: str, text: str, most: int) -> list[str]:
    numerals: list[str] = []
    for span in spans.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:-\s*([0-9]{1,9})\s*)?", span)
        numbers = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not match or not numbers:
            raise _bad(text)
        if len(numerals) + len(numbers) > most:
            raise too_many()
        numerals += (str(number).zfill(len(match[1])) for number in numbers)
    return numerals


def _bad(text: str) -> BadInput:
    return BadInput("bad_node", f"{text[:80]!r} is not a node's name or a set of them.", _HINT)


def too_many() -> BadInput:
    message = f"A world has at most {MAX_NODES:,} nodes."
    return BadInput("too_many_nodes", message, "Ask for fewer.")


def compress(names: Iterable[str]) -> str:
    """`node-0 node-1 node-2 node-5` as `node-[0-2,5]`, which `expand` reads back."""
    parts = []
    split = ((name.rstrip("0123456789"), name) for name in names)
    for head, group in groupby(split, lambda pair: (pair[0], pair[0] == pair[1])):
        runs: list[list[str]] = []
        for numeral in (name.removeprefix(head[0]) for _, name in group):
            if runs and numeral and str(int(runs[-1][1]) + 1).zfill(len(runs[-1][0])) == numeral:
                runs[-1][1] = numeral
            else:
                runs.append([numeral, numeral])
        spans = ",".join(first if first == last else f"{first}-{last}" for first, last in runs)
        parts.append(f"{head[0]}{spans}" if spans.isdigit() or head[1] else f"{head[0]}[{spans}]")
    return ",".join(parts)
