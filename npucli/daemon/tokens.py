"""Who may use the daemon. Tokens lie beside the state, so no `init`, drill or snapshot has them."""

import hashlib
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import msgspec
from msgspec import Struct

from npucli.errors import BadInput, NotFound, StateError, suggest
from npucli.host.folders import PRIVATE_FILE, locked
from npucli.host.formats import refuse_newer
from npucli.host.writing import writing
from npucli.names import check_name
from npucli.units import format_time

FORMAT = 1
RoleName = Literal["reader", "operator", "director"]


class Holder(Struct, frozen=True):
    name: str
    role: RoleName
    created_at: str


class Issued(Holder, frozen=True):
    token: str


class _Entry(Holder, frozen=True):
    # A token has 256 random bits, so a quick hash is as good as a slow one.
    sha256: str


class _Header(Struct):
    format: int


class _Stored(_Header):
    tokens: list[_Entry]


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


class Tokens:
    def __init__(self, state_path: str) -> None:
        self.path = f"{state_path}.tokens"

    @property
    def were_issued(self) -> bool:
        """Whether there has ever been a token. Deleting the file is the way to start afresh."""
        return os.path.lexists(self.path)

    def holders(self) -> list[Holder]:
        return [Holder(entry.name, entry.role, entry.created_at) for entry in self._read()]

    def find(self, token: str) -> Holder | None:
        digest = _digest(token)
        return next((e for e in self._read() if secrets.compare_digest(e.sha256, digest)), None)

    def add(self, name: str, role: RoleName) -> Issued:
        name, token = check_name(name).strip(), f"npu_{secrets.token_urlsafe(32)}"
        now = format_time(time.time_ns() // 1000)
        with self._changing() as entries:
            if any(entry.name.casefold() == name.casefold() for entry in entries):
                hint = "Choose another name, or first use `npu token remove`."
                raise BadInput("name_taken", f"{name!r} already has a token.", hint)
            entries.append(_Entry(name, role, now, _digest(token)))
        return Issued(name, role, now, token)

    def remove(self, name: str) -> Holder:
        with self._changing() as entries:
            for entry in entries:
                if entry.name.casefold() == name.strip().casefold():
                    entries.remove(entry)
                    return Holder(entry.name, entry.role, entry.created_at)
            hint = f"{suggest(name, (entry.name for entry in entries))}See `npu token list`."
            raise NotFound("unknown_token", f"{name!r} has no token.", hint, layer="cli")

    def _read(self) -> list[_Entry]:
        try:
            with open(self.path, "rb") as file:
                data = file.read()
            version = msgspec.json.decode(data, type=_Header).format
            refuse_newer(self.path, version, FORMAT, refusal=StateError, code="tokens_newer")
            return msgspec.json.decode(data, type=_Stored).tokens
        except FileNotFoundError:
            return []
        except (OSError, ValueError) as error:
            message = f"Cannot read {self.path}: {getattr(error, 'strerror', error)}."
            hint = "Mend it, or delete it and add the tokens again."
            raise StateError("tokens_unreadable", message, hint) from None

    @contextmanager
    def _changing(self) -> Iterator[list[_Entry]]:
        try:
            with locked(os.path.dirname(self.path), "Name another state with --state."):
                entries = self._read()
                yield entries
                with writing(self.path, mode=PRIVATE_FILE, sync=True) as file:
                    file.write(msgspec.json.format(msgspec.json.encode(_Stored(FORMAT, entries))))
        except BadInput as error:
            if error.code != "unwritable_file":
                raise
            raise StateError("state_unwritable", error.message, error.hint) from None
