"""The error log."""

from typing import Literal

from msgspec import Struct

from npucli.catalog.events import FATAL, SEVERITY_NAMES, SOURCES, carried_id, unpack_word
from npucli.node.node import Node
from npucli.node.selection import Which
from npucli.server import events
from npucli.server.caller import Role
from npucli.server.operation import Operations, operation
from npucli.server.transactions import Pending, until
from npucli.sip.state import Error, Meaning
from npucli.units import SECOND, format_time
from npucli.world.world import World

_CLEAR_US = 1 * SECOND  # ours


class ErrorInfo(Struct, frozen=True, kw_only=True):
    """A row of the log, or with no device and times the meaning of a code."""

    node: str | None = None
    device: int | None = None
    name: str
    event_id: str | None
    raw: str | None
    source: int | None
    source_name: str | None
    code: int | None
    severity: str
    severity_level: int
    # What sip did to the device, and what the operator should do.
    action: Literal["REPORT_ONLY", "HALT_DEVICE"]
    handling: str
    description: str
    advice: str
    count: int | None = None
    first_seen: str | None = None
    last_seen: str | None = None
    active: bool | None = None


class ErrorList(Struct, frozen=True):
    errors: list[ErrorInfo]


class Cleared(Struct, frozen=True):
    cleared: list[ErrorInfo]
    # These stay, since their causes do.
    still_active: list[ErrorInfo]


class ErrorOperations(Operations):
    subject = "errors"

    @operation(Role.READER)
    def query(
        self,
        devices: Which = None,
        *,
        active_only: bool = False,
        min_severity: int = 0,
        since_us: int | None = None,
        within_us: int | None = None,
    ) -> ErrorList:
        """Rows by when they were last seen: since a time, or within a span before now.

        They are those of the nodes that were named, or of all.
        """
        with self.local.look() as world:
            named = self.local.named_nodes(world)
            self.local.shows(world, "errors", named, self.local.selected(world, devices))
            start_us = max(since_us or 0, 0 if within_us is None else world.now_us - within_us)
            nodes = [world.node(row.number) for row in world.rows(named) if row.summary.errors]
            rows = [
                (error, node)
                for node in nodes
                for error in _rows(node, node.select(devices))
                if error.meaning.severity >= min_severity
                and error.last_us >= start_us
                and (error.active or not active_only)
            ]
            rows.sort(key=lambda pair: pair[0].last_us)
            return ErrorList([describe(error.meaning, error, node.name) for error, node in rows])

    @operation(Role.OPERATOR)
    def clear(self, devices: Which, *, ecc_counts: bool = False, log: bool = True) -> Cleared:
        """Forget past errors, and if asked the current ECC counts. This cures nothing."""
        result = Cleared([], [])

        def begin(world: World) -> Pending:
            for node in self.local.target_nodes(world):
                clear(node)
            return until(world.now_us + _CLEAR_US)

        def clear(node: Node) -> None:
            selected = node.select(devices)
            for error in _rows(node, selected):
                if error.active:
                    result.still_active.append(describe(error.meaning, error, node.name))
                elif log:
                    result.cleared.append(describe(error.meaning, error, node.name))
                    node.sip.log.errors.remove(error)
            for device in selected if ecc_counts else ():
                node.driver.clear_ecc_counts(device)
            what = " and ".join(["the error log"] * log + ["the ECC counts"] * ecc_counts)
            node.record(events.ErrorsCleared(log, ecc_counts), selected, f"cleared {what}")

        return self.local.timed("the clearing", begin, lambda world: result)


def _rows(node: Node, devices: list[int]) -> list[Error]:
    rows = [error for error in node.sip.log.errors if error.device in devices]
    return sorted(rows, key=lambda error: (error.last_us, error.device))


def describe(meaning: Meaning, error: Error | None = None, node: str | None = None) -> ErrorInfo:
    source, _, code = (None, None, None) if meaning.word is None else unpack_word(meaning.word)
    event_id = meaning.event_id or carried_id(meaning.word or 0)
    return ErrorInfo(
        node=node,
        device=error.device if error else None,
        name=meaning.name,
        event_id=f"0x{event_id:08X}" if event_id else None,
        raw=None if meaning.word is None else f"0x{meaning.word:016X}",
        source=source,
        source_name=SOURCES[source - 1] if source and source <= len(SOURCES) else None,
        code=code,
        severity=SEVERITY_NAMES[min(meaning.severity, FATAL)],
        severity_level=meaning.severity,
        action="HALT_DEVICE" if meaning.severity >= FATAL else "REPORT_ONLY",
        handling=meaning.handling,
        description=meaning.description,
        advice=meaning.advice,
        count=error.count if error else None,
        first_seen=format_time(error.first_us) if error else None,
        last_seen=format_time(error.last_us) if error else None,
        active=error.active if error else None,
    )
