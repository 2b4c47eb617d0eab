"""The names that users give to jobs and buffers."""

from npucli.errors import BadInput

MAX_NAME_CHARACTERS = 128


def check_name(name: str, what: str = "name") -> str:
    """Any text of a sensible length will do: each face escapes it for its own medium."""
    is_text = not any("\ud800" <= character <= "\udfff" or character == "\0" for character in name)
    if not name.strip() or len(name) > MAX_NAME_CHARACTERS or not is_text:
        hint = f"Use 1 to {MAX_NAME_CHARACTERS} characters of UTF-8 text."
        raise BadInput("bad_name", f"{name[:40]!r} cannot be a {what}.", hint)
    return name
