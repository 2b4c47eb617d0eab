"""A profile's figures, written for people."""

import os

_LONGEST_PATH = 32


def model_name(path: str) -> str:
    """Of a long path, the file and its folder."""
    parts = path.split(os.sep)
    return os.sep.join(["…", *parts[-2:]]) if len(path) > _LONGEST_PATH and parts[2:] else path


def percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.0%}"


def duration(time_ms: float) -> str:
    if time_ms < 0.1:
        return f"{time_ms * 1e3:.1f} us"
    return f"{time_ms:.3f} ms" if time_ms < 1000 else f"{time_ms / 1e3:,.3f} s"


def span(range_ms: tuple[float, float] | None) -> str:
    """Both ends in one unit, and with no more digits than a range deserves."""
    if range_ms is None:
        return "-"
    high = range_ms[1]
    scale, unit = (1e3, "us") if high < 0.1 else (1, "ms") if high < 1000 else (1e-3, "s")
    digits = 2 if high * scale < 10 else 1 if high * scale < 100 else 0
    return "{:.{n}f}-{:.{n}f} {}".format(*(end * scale for end in range_ms), unit, n=digits)


def likely(range_ms: tuple[float, float] | None) -> str:
    return f" (likely {span(range_ms)})" if range_ms else ""


def energy(joules: float) -> str:
    return f"{joules * 1e3:.2f} mJ" if joules < 1 else f"{joules:,.2f} J"
