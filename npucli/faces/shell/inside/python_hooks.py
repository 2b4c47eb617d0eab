"""What a Python script on a node starts with: its clock is the simulated one.

Any Python 3 that a script names may load this, so it keeps to old syntax.
"""

from __future__ import annotations

import _socket
import gc
import os
import sys
import time

from .frames import connect, receive, send

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# These wait for real threads, processes and sockets, or are ours: they stay on wall time.
_PLUMBING = {"asyncio", "concurrent", "importlib", "multiprocessing", "npucli", "psutil", "queue"}
_PLUMBING |= {"_frozen_importlib_external", "selectors", "socket", "subprocess", "threading"}
_PLUMBING |= {"torch"}
# How many arguments come before the time, which each of these reads for itself if it is left out.
_FORMATTERS = {"gmtime": 0, "localtime": 0, "ctime": 0, "asctime": 0, "strftime": 1}
_NS = 1_000_000_000


def _ask(*words: str) -> int:
    """The time in nanoseconds, after a program of the session has run."""
    session = connect(os.environ.get("NPU_SERVER", ""))
    try:
        send(session, b"%d" % os.getpid(), *map(os.fsencode, words))
        printed = b""
        while True:
            order, *fields = receive(session)
            if order == b"exit":
                return int(printed or 0) * 1000
            if fields[0] == b"2":
                raise OSError(os.fsdecode(fields[1]))
            printed += fields[1]
    finally:
        session.close()


def _now_ns() -> int:
    return _ask("clock")


def _now() -> float:
    return _now_ns() / _NS


def _sleep(seconds: float) -> None:
    if seconds < 0:
        raise ValueError("sleep length must be non-negative")
    _ask("sleep", f"{float(seconds):.6f}")


class _Replacement:
    """No function, since one that is kept on a class would become its method."""

    def __init__(self, module: Any, name: str, simulated: Callable[..., Any]) -> None:
        self._real, self._simulated = getattr(module, name), simulated
        self.__name__ = self.__qualname__ = name
        self.__module__ = module.__name__
        setattr(module, name, self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(0).f_back
        package = caller.f_globals.get("__name__", "").partition(".")[0] if caller else "threading"
        return (self._real if package in _PLUMBING else self._simulated)(*args, **kwargs)

    def __reduce__(self) -> str:
        return self.__name__


def _formatter(name: str, place: int) -> Callable[..., Any]:
    real, localtime = getattr(time, name), time.localtime

    def simulated(*args: Any) -> Any:
        if len(args) > place and args[place] is not None:
            return real(*args)
        return real(*args[:place], localtime(_now()) if name in ("asctime", "strftime") else _now())

    return simulated


def _stamped_stat(real: Callable[..., os.stat_result]) -> Callable[..., os.stat_result]:
    wall_ns = time.time_ns
    started_ns = wall_ns() - 60 * _NS

    def simulated(*args: Any, **kwargs: Any) -> os.stat_result:
        status = real(*args, **kwargs)
        if status.st_mode >> 15 and started_ns < status.st_mtime_ns == status.st_ctime_ns:
            # Just written. Asking the time has the session put that time on the file.
            _now_ns()
            return real(*args, **kwargs)
        return status

    return simulated


def _patch_datetime() -> None:
    """In the type itself: a subclass would fail the identity checks of compiled libraries."""
    import datetime

    methods = gc.get_referents(datetime.datetime.__dict__)[0]
    utc = datetime.timezone.utc  # noqa: UP017
    methods["now"] = classmethod(lambda kind, tz=None: kind.fromtimestamp(_now(), tz))
    methods["utcnow"] = classmethod(lambda kind: kind.now(utc).replace(tzinfo=None))


def _explaining(resolve: Callable[..., Any]) -> Callable[..., Any]:
    """Have a host that cannot be found listed as not simulated, and say so in the error."""

    def explained(host: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return resolve(host, *args, **kwargs)
        except _socket.gaierror as error:
            try:
                _ask("resolve", str(host))
            except OSError as refusal:
                error.strerror = f"{error.strerror}. {refusal}".strip()
            raise

    return explained


def install() -> None:
    _socket.getaddrinfo = _explaining(_socket.getaddrinfo)
    stat = _Replacement(os, "stat", _stamped_stat(os.stat))
    for supporting in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        supporting.add(stat)
    functions = {name: _formatter(name, place) for name, place in _FORMATTERS.items()}
    functions["sleep"] = _sleep
    for name in ("time", "monotonic", "perf_counter"):
        functions.update({name: _now, name + "_ns": _now_ns})
    for name, simulated in functions.items():
        _Replacement(time, name, simulated)
    _patch_datetime()
