"""Logs as streams of whole lines, from files, folders, stdin or typed text."""

import codecs
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain
from typing import BinaryIO

from msgspec import Struct

from npucli.errors import BadInput

MAX_FILES = 100_000
# Small enough to stay in the processor's cache, and for malloc to reuse without the kernel.
_PIECE_BYTES = 120_000
_ARCHIVES = {b"PK\3\4": "zip", b"\xfd7zXZ": "xz", b"BZh9": "bzip2", b"\x28\xb5\x2f\xfd": "zstd"}


class Log(Struct, frozen=True):
    # A path, unless there is a stream.
    name: str
    stream: BinaryIO | None = None
    # A person's own words, in which a code may stand with nothing to announce it.
    is_typed: bool = False
    # A folder holds dumps and archives too, which nobody asked us to read.
    is_found: bool = False


def typed_log(text: str) -> Log:
    return Log("the text", io.BytesIO(text.encode(errors="replace")), is_typed=True)


def logs_at(path: str) -> list[Log]:
    """The file, or the files in and below the folder, with rank-2 before rank-10."""
    if not os.path.isdir(path):
        return [Log(path)]

    def refuse(error: OSError) -> None:
        raise _unreadable(error.filename, error.strerror)

    paths: list[str] = []
    for folder, _, names in os.walk(path, onerror=refuse):
        paths += filter(os.path.isfile, (os.path.join(folder, name) for name in names))
        if len(paths) > MAX_FILES:
            message = f"{path} holds more than {MAX_FILES:,} files."
            raise BadInput("too_many_files", message, "Name the folder of one job's logs.")
    if not paths:
        raise BadInput("no_logs", f"{path} holds no files.", "Name a log, or a folder of logs.")
    paths.sort(key=lambda name: re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name))
    return [Log(name, is_found=True) for name in paths]


def blocks(log: Log) -> Iterator[bytes]:
    """Runs of whole lines, in an encoding that leaves ASCII as it is."""
    rest = b""
    try:
        for piece in _pieces(log):
            piece = rest + piece
            # Progress bars end in a bare return. A line with no end at all is cut at a space.
            end = piece.rfind(b"\n") + 1 or piece.rfind(b"\r") + 1
            if not end and len(piece) > _PIECE_BYTES:
                end = piece.rfind(b" ", len(piece) // 2) + 1 or len(piece)
            rest = piece[end:]
            yield piece[:end]
    except (OSError, EOFError, zlib.error) as error:
        raise _unreadable(log.name, getattr(error, "strerror", None) or str(error)) from None
    yield rest


def _pieces(log: Log) -> Iterator[bytes]:
    with ExitStack() as stack:
        file = log.stream or stack.enter_context(open(log.name, "rb"))
        stream = file if isinstance(file, io.BufferedReader) else io.BufferedReader(file)  # type: ignore[type-var]
        read = stream.read
        if stream.peek(2).startswith(b"\x1f\x8b"):
            read = stack.enter_context(gzip.open(stream)).read
        first = read(_PIECE_BYTES)
        pieces = chain([first], iter(partial(read, _PIECE_BYTES), b""))
        if archive := next(
            (kind for mark, kind in _ARCHIVES.items() if first.startswith(mark)), ""
        ):
            if not log.is_found:
                message = f"{log.name} is a {archive} archive."
                raise BadInput("packed_log", message, "Unpack it, and name the file or folder.")
        elif first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            # As PowerShell's `>` saves it.
            yield from map(str.encode, codecs.iterdecode(pieces, "utf-16", errors="replace"))
        else:
            yield from pieces


def _unreadable(name: str, reason: str | None) -> BadInput:
    message = f"Cannot read {name}: {reason}."
    return BadInput("unreadable_file", message, "Check the path, the file and its permissions.")
