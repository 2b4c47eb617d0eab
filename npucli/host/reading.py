"""Reading a user's file within a limit, and turning users' bytes into text."""

import io
import os
from typing import BinaryIO

from npucli.errors import BadInput
from npucli.host.outputs import note_input
from npucli.units import MIB, format_size

MAX_TEXT_BYTES = 4 * MIB
_PIECE_BYTES = 4 * MIB
# Left to choose among all, charset-normalizer takes short GBK texts for cp949 or Big5.
_OTHER_ENCODINGS = ["utf_16", "gb18030"]


def read_stream(stream: BinaryIO | io.BufferedIOBase, limit_bytes: int, origin: str) -> bytes:
    """In pieces, since one read of the limit would reserve all of it before reading anything."""
    data = io.BytesIO()
    while piece := stream.read(min(_PIECE_BYTES, limit_bytes + 1 - data.tell())):
        data.write(piece)
    if data.tell() > limit_bytes:
        raise _too_large(origin, limit_bytes)
    return data.getvalue()


def _too_large(origin: str, limit_bytes: int) -> BadInput:
    message = f"{origin} is larger than the limit of {format_size(limit_bytes)}."
    return BadInput("file_too_large", message, "Check that this is the file you meant.")


def unreadable(path: str, error: OSError) -> BadInput:
    message = f"Cannot read {path}: {error.strerror or error}."
    return BadInput("unreadable_file", message, "Check the path and its permissions.")


def read_bytes(path: str, limit_bytes: int) -> bytes:
    note_input(path)
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > limit_bytes:
                raise _too_large(path, limit_bytes)
            return read_stream(file, limit_bytes, path)
    except OSError as error:
        raise unreadable(path, error) from None


def decode_text(data: bytes, origin: str, *, lossy: bool = False) -> str:
    """Text as editors save it: UTF-8, UTF-16 with its mark, or GBK; any line ending.

    Anything else is refused. With `lossy`, for a log or a paste, it becomes U+FFFD instead.
    """
    try:
        # Not left to the library, which takes 35 ms to import and reads UTF-8's "°C" as GBK.
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        from charset_normalizer import from_bytes

        match = from_bytes(data, cp_isolation=_OTHER_ENCODINGS, preemptive_behaviour=False).best()
        if match is None and not lossy:
            line = data.count(b"\n", 0, error.start) + 1
            message = f"{origin}, line {line}: the text is not UTF-8, UTF-16 or GBK."
            raise BadInput("bad_encoding", message, "Save it as UTF-8.") from None
        text = data.decode(errors="replace") if match is None else str(match)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: str, limit_bytes: int = MAX_TEXT_BYTES) -> str:
    return decode_text(read_bytes(path, limit_bytes), path)
