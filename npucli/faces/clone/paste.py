"""Text as people paste it from a terminal, with its lines still known by number."""

import re

from msgspec import Struct

from npucli.errors import BadInput

MAX_PASTE_BYTES = 1 << 20
MAX_LINE_CHARACTERS = 2000
_ESCAPE = re.compile(r"\x1b\[[0-9;?]{0,32}[A-Za-z]|\x1b\][^\x07]{0,256}\x07")
_INVISIBLE = {0xA0: " ", 0x200B: "", 0xFEFF: ""}
_PASTE_AGAIN = "Paste that output again, whole and unedited: `npu-smi info > host.txt`."


class Line(Struct, frozen=True):
    origin: str
    number: int
    text: str

    def error(self, problem: str, hint: str = _PASTE_AGAIN) -> BadInput:
        message = f"{self.origin}, line {self.number}: {problem}: {self.text[:120]!r}."
        return BadInput("bad_capture", message, hint)


def lines_of(text: str, origin: str) -> list[Line]:
    """The lines that hold anything, without colours, indentation or the marks of a quotation."""
    lines = []
    for number, raw in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        cleaned = _ESCAPE.sub("", raw[:MAX_LINE_CHARACTERS]).translate(_INVISIBLE)
        if cleaned := cleaned.lstrip("> \t").rstrip():
            lines.append(Line(origin, number, cleaned))
    return lines


def no_table(origin: str) -> BadInput:
    message = f"{origin} has no table of `npu-smi info`: no line has the titles NPU, Name, Health."
    return BadInput("bad_capture", message, _PASTE_AGAIN)
