"""The error log."""

from typing import Literal

from msgspec import Struct

from npucli.catalog.events import FATAL, SEVERITY_NAMES, SOURCES, carried_id, unpack_word
from npucli.server.interface import Operations, Role, Which, operation
from npucli.server.local import Pending, until
from npucli.server.machine import Machine
from npucli.sip.state import Error, Meaning
from npucli.units import SECOND, format_time

_CLEAR_US = 1 * SECOND  # ours


class ErrorInfo(Struct, frozen=True, kw_only=True):
    """A row of the log, or with no device and times the meaning of a code."""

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
        """Rows by when they were last seen: since a time, or within a span before now."""
        with self.local.look() as machine:
            start_us = max(since_us or 0, 0 if within_us is None else machine.now_us - within_us)
            rows = [
                error
                for error in _rows(machine, machine.select(devices))
                if error.meaning.severity >= min_severity
                and error.last_us >= start_us
                and (error.active or not active_only)
            ]
            return ErrorList([describe(error.meaning, error) for error in rows])

    @operation(Role.OPERATOR)
    def clear(self, devices: Which, *, ecc_counts: bool = False, log: bool = True) -> Cleared:
        """Forget past errors, and if asked the current ECC counts. This cures nothing."""
        result = Cleared([], [])

        def begin(machine: Machine) -> Pending:
            selected = machine.select(devices)
            for error in _rows(machine, selected):
                if error.active:
                    result.still_active.append(describe(error.meaning, error))
                elif log:
                    result.cleared.append(describe(error.meaning, error))
                    machine.sip.log.errors.remove(error)
            for device in selected if ecc_counts else ():
                machine.driver.clear_ecc_counts(device)
            what = " and ".join(["the error log"] * log + ["the ECC counts"] * ecc_counts)
            machine.record("errors-clear", selected, f"cleared {what}", log=log, ecc=ecc_counts)
            return until(machine.now_us + _CLEAR_US)

        return self.local.timed("the clearing", begin, lambda machine: result)


def _rows(machine: Machine, devices: list[int]) -> list[Error]:
    rows = [error for error in machine.sip.log.errors if error.device in devices]
    return sorted(rows, key=lambda error: (error.last_us, error.device))


def describe(meaning: Meaning, error: Error | None = None) -> ErrorInfo:
    source, _, code = (None, None, None) if meaning.word is None else unpack_word(meaning.word)
    event_id = meaning.event_id or carried_id(meaning.word or 0)
    return ErrorInfo(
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
