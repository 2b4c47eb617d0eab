"""The lines of a batch: reading them, and running each as the command that it spells."""

import codecs
import io
import re
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import groupby, islice, pairwise
from typing import Any, NoReturn, Self, TypeVar

import click
from msgspec import Struct

from npucli.cli.app import App
from npucli.cli.connect.batch.trimming import trimmed_for
from npucli.cli.running import exit_code_of, run_line
from npucli.errors import BadInput, Exit, NpuError, StateError
from npucli.host.reading import decode_text, read_stream
from npucli.server import LocalServer, Server
from npucli.units import KIB, MIB, format_size

T = TypeVar("T")

MAX_LINE_BYTES = 64 * KIB
_MAX_UTF16_BYTES = 64 * MIB

# These own the terminal or other processes, or do not answer in JSON.
_NEVER = {"batch", "serve", "top", "smi", "exec", "env", "completion", "chaos", "drill run"}
_NEVER |= {"shell", "llm serve"}
# These compute for long, or change files that no rollback restores.
_NOT_ATOMIC = {"run", "profile", "llm", "compile", "calibrate", "doctor"}
_NOT_ATOMIC |= {"snapshot", "drill", "token", "fw pack", "kube"}
_LINE_END = re.compile(rb"\r\n?|\n")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\s*=\s*", re.ASCII)
# These never wait or compute.
_QUICK = re.compile(rb"\s*(\w+\s*=\s*)?(npu\s+)?(alloc|free|inject)\s")
# Others wait for the state's lock for some tens of milliseconds at most.
_MOST_IN_A_COMMIT = 250
_NEEDS_SHELL_RULES = re.compile(r"""['"\\#]""")


class Undo(Exception):
    """Leaves a transaction, so that none of it is kept."""


class Line(Struct, frozen=True):
    number: int
    data: bytes


class Answer(Struct, frozen=True, omit_defaults=True):
    line: int
    exit_code: int
    result: Any = None
    error: dict[str, str | int] | None = None


def read_lines(source: io.BufferedIOBase) -> Iterator[list[Line]]:
    """The lines that hold commands, as many at a time as have come. A long one is cut short."""
    number, begun, is_open, follows_cr = 0, b"", True, False
    while is_open:
        chunk = source.read1(MAX_LINE_BYTES)
        is_open = bool(chunk)
        if number == 0 and (begun + chunk).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            # PowerShell saves this. Its bytes cannot be cut into lines, so it is read to its end.
            saved = begun + chunk + read_stream(source, _MAX_UTF16_BYTES, "The batch")
            begun, chunk = b"", decode_text(saved, "The batch").encode()
        # A CR ends a line at once, so an LF that comes after it ends no other.
        text = chunk.removeprefix(b"\n") if follows_cr else chunk
        follows_cr = chunk.endswith(b"\r")
        *whole, begun = _LINE_END.split(begun + (text if is_open else b"\n"))
        begun = begun[: MAX_LINE_BYTES + 1]
        lines = (Line(n, d.removeprefix(codecs.BOM_UTF8)) for n, d in enumerate(whole, number + 1))
        yield [line for line in lines if line.data.lstrip()[:1] not in (b"", b"#")]
        number += len(whole)


class _NoInput(io.RawIOBase):
    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> NoReturn:
        message = "A command in a batch has no standard input."
        raise BadInput("not_in_batch", message, "Name a file for it to read.")


class _Collector(App):
    """Keeps what a command would print."""

    may_stream = False

    def __init__(self, server: Server) -> None:
        super().__init__()
        self.json, self.server = True, server
        self.result: object = None
        self.error: NpuError | None = None

    def choose(self, option: str, value: object) -> None:
        if option == "node":
            self.node = str(value)
            self.server = self.server.on(self.node)
        elif option != "json":
            message = "All lines of a batch go to one server."
            raise BadInput("not_in_batch", message, "Give --state or --server to `npu batch`.")

    def show(self, record: T, render: Callable[[T], None], *, streamed: bool = False) -> None:
        self.result = record

    def report(self, error: NpuError) -> None:
        self.error = error


class Script:
    """Within it, nothing that a command does can read the batch or write among the answers."""

    def __init__(self, root: click.Context, server: Server, *, is_atomic: bool) -> None:
        self._root = root
        self._server = server
        self._is_atomic = is_atomic
        self._handles: dict[str, str] = {}

    def __enter__(self) -> Self:
        self._streams = sys.stdin, sys.stdout
        sys.stdin, sys.stdout = io.TextIOWrapper(io.BufferedReader(_NoInput())), sys.stderr
        return self

    def __exit__(self, *exception: object) -> None:
        sys.stdin, sys.stdout = self._streams

    def run_all(self, lines: list[Line]) -> Iterator[list[Answer]]:
        """Answers, each once its change is stored. Quick commands in a row share a commit."""
        local = self._server if isinstance(self._server, LocalServer) else None
        for is_quick, run in groupby(lines, lambda line: bool(_QUICK.match(line.data))):
            while part := list(islice(run, _MOST_IN_A_COMMIT if is_quick and local else 1)):
                yield self._run_together(local, part) if local and part[1:] else [self.run(part[0])]

    def _run_together(self, local: LocalServer, lines: list[Line]) -> list[Answer]:
        handles, answers = self._handles.copy(), []
        try:
            with local.in_bulk():
                for line in lines:
                    answers.append(self.run(line))
                    if answers[-1].exit_code != Exit.OK:
                        raise Undo
        except (Undo, StateError):
            # One failure undoes them all, so each is run again by itself.
            self._handles = handles
            return [self.run(line) for line in lines]
        return answers

    def run(self, line: Line) -> Answer:
        app, name = _Collector(self._server), None
        try:
            name, words = self._parse(line)
            if trimmed := trimmed_for(self._root, words):
                exit_code = exit_code_of(partial(trimmed.run, words[1:], app), app)
            else:
                exit_code = run_line(self._root.command, words, app)
        except NpuError as error:
            app.error, exit_code = error, error.exit_code
        if name:
            # After a failure the name stands for nothing, and not for an older buffer.
            self._handles.pop(f"${name}", None)
            with suppress(AttributeError):
                self._handles[f"${name}"] = app.result.handle  # type: ignore[attr-defined]
        return Answer(
            line.number, exit_code, app.result, app.error.to_json() if app.error else None
        )

    def _parse(self, line: Line) -> tuple[str | None, list[str]]:
        if len(line.data) > MAX_LINE_BYTES:
            message = f"The line is longer than {format_size(MAX_LINE_BYTES)}."
            raise BadInput("line_too_long", message, "Write one command a line.")
        try:
            text = decode_text(line.data, "The command").strip()
            if assignment := _ASSIGNMENT.match(text):
                text = text[assignment.end() :]
            words = _split(text, self._handles)
        except ValueError as error:
            message = f"The line cannot be read: {str(error).lower()}."
            raise BadInput("bad_line", message, "Quote it as in a shell.") from None
        words = words[words[:1] == ["npu"] :]
        if words[:1] != ["alloc"] and (assignment or words[:1] != ["free"]):
            self._check(words, is_named=assignment is not None)
        return assignment and assignment[1], words

    def _check(self, words: list[str], *, is_named: bool) -> None:
        # The options that every command has may stand before its name.
        pairs = pairwise(("", *words))
        path = [word for before, word in pairs if before != "--node" and word[:2] != "--"][:2]
        names = {" ".join(path[:1]), " ".join(path)}
        if refused := names & _NEVER:
            message = f"`npu {min(refused)}` cannot be part of a batch."
            raise BadInput("not_in_batch", message, "Run it by itself.")
        if self._is_atomic and (refused := names & _NOT_ATOMIC):
            message = f"`npu {min(refused)}` cannot be undone, or would hold the state's lock."
            raise BadInput("not_atomic", message, "Run it outside --atomic.")
        if is_named and "alloc" not in names:
            raise BadInput("bad_line", "Only `alloc` gives a handle to name.", "Remove the NAME =.")


def _split(text: str, handles: dict[str, str]) -> list[str]:
    """The words of a line, with each $NAME that is not quoted away replaced by its handle."""
    if "\0" in text:
        raise ValueError("it holds a NUL character")
    if not _NEEDS_SHELL_RULES.search(text):
        return [handles.get(word, word) for word in text.split()]
    # shlex would also end the line at a # within a word, which a shell does not.
    source, words = io.StringIO(text), []
    lexer = shlex.shlex(source, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    while not (rest := text[source.tell() :].lstrip()).startswith("#"):
        if (word := lexer.get_token()) is None:
            break
        words.append(handles.get(word, word) if rest.startswith(("$", '"$')) else word)
    return words
