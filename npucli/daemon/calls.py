"""One request for an operation: reading it, and doing it once however often it is sent."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property

from npucli.daemon import replies
from npucli.daemon.replies import Reply
from npucli.errors import BadInput, StateError
from npucli.server import Caller, Role, wire
from npucli.server.local import LocalServer
from npucli.server.operation import Operation
from npucli.server.request import read_arguments
from npucli.store.receipts import Receipt, Receipts
from npucli.units import MIB

# A larger reply is a buffer's or a snapshot's bytes, and reading those again is harmless.
_MOST_KEPT_BYTES = 1 * MIB


@dataclass
class Call:
    route: str
    operation: Operation
    caller: Caller
    body: bytes
    key: str | None
    node: str | None
    progress: wire.Progress = field(default_factory=wire.Progress)

    @property
    def only_reads(self) -> bool:
        return self.operation.role is Role.READER

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(
            f"{self.route}{self.node or ''}\n".encode(errors="replace") + self.body
        ).digest()

    def answer(self, local: LocalServer) -> Reply:
        def note_progress(what: str, left_us: int) -> None:
            self.progress = wire.Progress(what, left_us)

        def perform() -> object:
            # Whoever may not ask is told so, and not what else was wrong with the asking.
            if self.caller.role < self.operation.role:
                local.require(self.operation.role, self.operation.title)
            arguments = read_arguments(self.operation, self.body)
            return local.perform_on(self.node, self.operation, (), arguments)

        local.on_wait = note_progress
        return replies.attempt(perform)

    def answer_once(self, local: LocalServer) -> Reply:
        """The reply is stored in the transaction that makes it true: both last, or neither."""
        if self.key is None or self.only_reads:
            return self.answer(local)
        local.follow()
        if receipt := _receipt(local, self.key):
            return self._replay(receipt)
        with local.together(on_split=lambda: self._keep(local, None)):
            reply = self.answer(local)
            if local.is_uncommitted or (reply.status == 200 and len(reply.body) < _MOST_KEPT_BYTES):
                local.follow()
                self._keep(local, reply)
        return reply

    def require_same(self, digest: bytes) -> None:
        if digest != self.digest:
            message = "This Idempotency-Key was used for another request."
            raise BadInput("key_reused", message, "Give each new request a key of its own.")

    def _replay(self, receipt: Receipt) -> Reply:
        self.require_same(receipt.digest)
        if receipt.status is None or receipt.reply is None:
            raise interrupted()
        return Reply(receipt.status, receipt.reply)

    def _keep(self, local: LocalServer, reply: Reply | None) -> None:
        assert self.key is not None
        receipt = Receipt(self.digest, reply.status, reply.body) if reply else Receipt(self.digest)
        database = local.database()
        with local.writing(database):
            Receipts(database.connection).put(self.key, receipt)


def interrupted() -> StateError:
    message = "The daemon stopped while this command waited. Its work was begun, and goes on."
    return StateError("daemon_lost", message, "See `npu info` before you try it again.")


def _receipt(local: LocalServer, key: str) -> Receipt | None:
    try:
        database = local.database()
    except StateError as error:
        # `init` may be about to make it.
        if error.code == "state_missing":
            return None
        raise
    with database.read():
        return Receipts(database.connection).get(key)
