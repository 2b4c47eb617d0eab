"""Fault events for subscribers, found as changes in the error log."""

from collections import deque
from collections.abc import Mapping
from struct import pack

from npucli.faces.view import View
from npucli.server import Server
from npucli.server.operations.errors import ErrorInfo
from npucli.units import parse_time

_RECOVERED, _RAISED, _ONCE = range(3)
_MOST_KEPT = 1024


class EventQueue:
    def __init__(self, server: Server, logic_ids: Mapping[int, int]) -> None:
        self._server = server
        self._view: View | None = None
        self._rows: dict[tuple[int | None, str], ErrorInfo] = {}
        # Each with its serial number and its device.
        self._events: deque[tuple[int, int | None, bytes]] = deque(maxlen=_MOST_KEPT)
        self._serial = 0
        self._logic_ids = logic_ids

    def catch_up(self, view: View) -> int:
        """Queue what has happened by the time of a view, and give the last serial number."""
        if view is not self._view:
            errors = self._server.on(view.summary.node).errors.query().errors
            rows = {(row.device, row.event_id): row for row in errors if row.event_id}
            for key, row in rows.items() if self._view else ():
                self._compare(view, self._rows.get(key), row)
            self._view, self._rows = view, rows
        return self._serial

    def next(self, devices: list[int], after: int) -> bytes | None:
        later = (body for serial, on, body in self._events if serial > after and on in devices)
        return next(later, None)

    def _compare(self, view: View, before: ErrorInfo | None, row: ErrorInfo) -> None:
        was_active = before is not None and before.active
        if before is None or before.count != row.count:
            self._add(row, _RAISED if row.active or was_active else _ONCE, row.last_seen)
        if was_active and not row.active:
            self._add(row, _RECOVERED, view.summary.time)

    def _add(self, row: ErrorInfo, assertion: int, when: str | None) -> None:
        assert row.event_id and when and row.device is not None
        self._serial += 1
        event_id, name = int(row.event_id, 16), row.description.encode()[:255]
        logic_id, node_type = self._logic_ids.get(row.device, row.device), event_id >> 17 & 0xFF
        event = pack(
            "i4xIH6B2iQ256s64x",
            0,
            event_id,
            logic_id,
            *(node_type, 0, 0, 0),
            min(row.severity_level, 3),
            assertion,
            *(self._serial, self._serial),
            # In milliseconds, as the vendor's device plugin reads it.
            parse_time(when) // 1000,
            name,
        )
        self._events.append((self._serial, row.device, event))
