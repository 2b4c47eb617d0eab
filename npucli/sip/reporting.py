"""The error log: one row for all occurrences of a word on a device, and the health that follows."""

from npucli.driver.signals import Status
from npucli.sip.state import Error, ErrorLog
from npucli.store.nodes import Health

# Past this, a device's oldest inactive rows go.
MAX_ROWS_PER_DEVICE = 256
# By severity.
HEALTHS: tuple[Health, ...] = ("OK", "Warning", "Alarm", "Critical")


def record(log: ErrorLog, status: Status, now_us: int) -> Error | None:
    """Count a status into its row. None if it reports the recovery of what is not active."""
    rows = [error for error in log.errors if error.device == status.device]
    error = next((error for error in rows if error.meaning.word == status.word), None)
    if status.assertion == "recovered":
        if error is None or not error.active:
            return None
        error.active = False
        return error
    if error is None:
        from npucli.sip.decoding import decode_word

        inactive = [row for row in rows if not row.active]
        if len(rows) >= MAX_ROWS_PER_DEVICE and inactive:
            log.errors.remove(min(inactive, key=lambda row: row.last_us))
        error = Error(
            device=status.device,
            meaning=decode_word(status.word),
            count=0,
            first_us=now_us,
            last_us=now_us,
            active=False,
        )
        log.errors.append(error)
    error.count += status.count
    error.last_us = now_us
    error.active = error.active or status.assertion == "raised"
    return error


def active(log: ErrorLog, device: int) -> list[Error]:
    """A device's active errors, the worst first."""
    errors = [error for error in log.errors if error.device == device and error.active]
    return sorted(errors, key=lambda error: -error.meaning.severity)


def health_of(severity: int) -> Health:
    return HEALTHS[min(severity, 3)]


def health(log: ErrorLog, device: int) -> Health:
    return health_of(max((error.meaning.severity for error in active(log, device)), default=0))
