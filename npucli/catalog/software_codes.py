"""What the codes of ACL, CANN, torch_npu and DCMI mean. Only decoding reads this catalogue."""

import re
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from typing import Literal

from msgspec import Struct

from npucli.catalog.toml import read_shipped

# state/software-codes.toml explains these.
Standing = Literal["cause", "suspect", "vague", "victim", "wrapper", "notice"]
Blame = Literal["hardware", "software"]

_SHAPE = re.compile(r"\d{6}|[EW][0-9A-Z]\d{4}|ERR\d{5}|-8\d{3}|0X7[0-9A-F]{6}")
_NAME_PREFIX = re.compile(r"^(ACL_ERROR(_RT|_GE)?|ACLNN_ERR|RT_ERROR|DCMI)_")


class Kind(Struct, frozen=True, kw_only=True):
    standing: Standing
    blame: Blame | None = None
    advice: str = ""


class SoftwareCode(Struct, frozen=True, kw_only=True):
    code: str
    family: str
    name: str
    description: str
    kind: str
    # False if only its form suggests the family.
    known: bool


class _Form(Struct, frozen=True, kw_only=True):
    form: str
    words: str
    family: str = ""
    name: str = ""
    kind: str = ""
    loose: bool = False


class _File(Struct, frozen=True):
    kind: dict[str, Kind]
    forms: dict[Literal["who", "what"], tuple[_Form, ...]]
    words: dict[str, str]
    names: dict[str, dict[str, str]]


@cache
def _load() -> _File:
    return read_shipped("software-codes.toml", _File)


def kinds() -> dict[str, Kind]:
    """From the kind that tells most about a failure to the one that tells least."""
    return _load().kind


@cache
def listed_codes() -> dict[str, tuple[str, str]]:
    """The name and kind of each code that the catalogue has in full."""
    tables = _load().names.items()
    return {code: (name, kind) for kind, names in tables for code, name in names.items()}


@lru_cache(maxsize=1024)
def find_software_code(text: str) -> SoftwareCode | None:
    """By its number or its C name, in any letter case. None if it has no family's form."""
    code = re.sub("^0X0+", "0X", text.strip().upper())
    if _NAME_PREFIX.match(code):
        code = next((key for key, (name, _) in listed_codes().items() if name == code), code)
    if not _SHAPE.fullmatch(code):
        return None
    who, what = (
        next((entry for entry in _load().forms[part] if fnmatchcase(code, entry.form)), None)
        for part in ("who", "what")
    )
    if who is None:
        return None
    name, kind = listed_codes().get(code, ("", ""))
    if name and not (what and what.name):
        reported = "this: " + _NAME_PREFIX.sub("", name).replace("_", " ").lower()
    else:
        reported = what.words if what else "an error"
    description = _load().words.get(code) or f"{who.words} reports {reported}."
    known = bool(name) or not who.loose
    if not known:
        description = f"Not in the catalogue. If it is a code, its form says: {description}"
    elif not name and not (what and what.name):
        description += " Only this code's family is known."
    return SoftwareCode(
        code=code.replace("0X", "0x"),
        family=who.family,
        name=name or f"{who.name} {what.name if what else ''}".strip() or f"UNKNOWN_{code}",
        description=description,
        kind=kind or (what and what.kind) or who.kind,
        known=known,
    )
