"""The timeline of commands and events."""

from msgspec import Struct, json

from npucli.node.selection import Which
from npucli.server.caller import Role
from npucli.server.operation import Operations, operation
from npucli.store.censored import CensoredJournal
from npucli.store.documents import WORLD
from npucli.store.journal import Entry, Journal, Kind
from npucli.units import format_time
from npucli.world.world import World


class HistoryEntry(Struct, frozen=True, kw_only=True):
    # Pass the last one as `after` to read on from there.
    number: int
    time: str
    kind: Kind
    name: str
    # None is the whole world.
    node: str | None
    devices: list[int]
    job: str | None
    actor: str | None
    message: str

    @property
    def text(self) -> str:
        """The message, after the name of whoever did it or the job that wrote it."""
        who = self.actor or (self.job if self.kind == "job" else None)
        return f"{who}: {self.message}" if who else self.message


class History(Struct, frozen=True):
    entries: list[HistoryEntry]


class HistoryOperations(Operations):
    subject = "history"

    @operation(Role.READER)
    def entries(
        self,
        devices: Which = None,
        *,
        kinds: list[Kind] | None = None,
        since_us: int | None = None,
        within_us: int | None = None,
        after: int = 0,
        last: int | None = 100,
    ) -> History:
        """The latest entries, oldest first. Only a director sees hidden causes."""
        if kinds and "cause" in kinds:
            self.local.require(Role.DIRECTOR, "see hidden causes")
        if not kinds:
            kinds = ["command", "event", "job"]
            if self.local.role is Role.DIRECTOR:
                kinds.append("cause")
        with self.local.look() as world:
            named = self.local.named_nodes(world) if world.node_count > 1 else None
            selected = self.local.selected(world, devices)
            self.local.shows(world, "log", named, selected)
            start_us = max(since_us or 0, 0 if within_us is None else world.now_us - within_us)
            entries = journal_for(self.local.role, world).entries(
                kinds,
                nodes=named,
                devices=selected,
                since_us=start_us,
                after_number=after,
                last=last,
            )
            return History([_describe(world, entry) for entry in entries])


def journal_for(role: Role, world: World) -> Journal | CensoredJournal:
    return world.journal if role is Role.DIRECTOR else CensoredJournal(world.journal)


class _AboutJob(Struct, frozen=True):
    """Any event that names a job."""

    job: str | None = None


def _describe(world: World, entry: Entry) -> HistoryEntry:
    return HistoryEntry(
        number=entry.number,
        time=format_time(entry.time_us),
        kind=entry.kind,
        name=entry.name,
        node=None if entry.node == WORLD else world.name_of(entry.node),
        devices=list(entry.devices),
        job=json.decode(entry.detail or "{}", type=_AboutJob).job,
        actor=entry.actor,
        message=entry.message,
    )
