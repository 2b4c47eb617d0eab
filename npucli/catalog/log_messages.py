"""The failures that logs report in words, with no code."""

from functools import cache

import msgspec
from msgspec import Struct

from npucli.catalog.shipped import shipped
from npucli.catalog.toml import Document


class Message(Struct, frozen=True, kw_only=True):
    marks: tuple[str, ...]
    pattern: str = ""
    survivable: bool = False
    kind: str
    words: str
    # In place of its kind's.
    advice: str = ""


@cache
def load_messages() -> dict[str, Message]:
    """By name."""
    # Decoding would trim the marks, whose spaces count.
    table = Document.open(shipped("state", "log-messages.toml")).table
    return msgspec.convert(table, dict[str, Message])
