"""The names that users give to jobs and buffers."""

import re

from npucli.errors import BadInput

MAX_NAME_CHARACTERS = 128


def check_name(name: str, what: str = "name") -> str:
    """Any text of a sensible length will do: each face escapes it for its own medium."""
    return check_text(name, what, MAX_NAME_CHARACTERS)


def check_text(name: str, what: str, most_characters: int) -> str:
    is_text = not any("\ud800" <= character <= "\udfff" or character == "\0" for character in name)
    if not name.strip() or len(name) > most_characters or not is_text:
        hint = f"Use 1 to {most_characters:,} characters of UTF-8 text."
        raise BadInput("bad_name", f"{name[:40]!r} cannot be a {what}.", hint)
    return name


def dns_name(text: str) -> str:
    """As Kubernetes would have a name."""
    return re.sub(r"[^a-z0-9.]+", "-", text.lower()).strip("-.")
