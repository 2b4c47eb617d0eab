"""The failures that logs report in words, with no code."""

from functools import cache

import msgspec
import tomli
from msgspec import Struct

from npucli.catalog.shipped import shipped
from npucli.host.reading import read_text


class Message(Struct, frozen=True, kw_only=True):
    marks: tuple[str, ...]
    pattern: str = ""
    kind: str
    words: str
    # In place of its kind's.
    advice: str = ""


@cache
def load_messages() -> dict[str, Message]:
    """By name."""
    table = tomli.loads(read_text(shipped("state", "log-messages.toml")))
    return msgspec.convert(table, dict[str, Message])
