"""What the real model converter is reported to refuse: `state/atc.toml`."""

from collections.abc import Iterable

from msgspec import Struct

from npucli.catalog.toml import read_shipped


class Refusal(Struct, frozen=True):
    operators: tuple[str, ...]
    code: str
    source: str


class _Table(Struct):
    refusal: list[Refusal]


def atc_warnings(operators: Iterable[str]) -> list[str]:
    """One for each entry that some of a model's operators meet."""
    used, warnings = sorted(set(operators)), []
    for entry in read_shipped("atc.toml", _Table).refusal:
        domains = tuple(name for name in entry.operators if name.endswith("."))
        if found := [name for name in used if name in entry.operators or name.startswith(domains)]:
            warnings.append(
                f"ATC, the real converter, may refuse {', '.join(found)} with {entry.code}"
                f" ({entry.source})."
            )
    return warnings
