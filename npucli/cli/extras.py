"""Packages that only some commands need."""

from collections.abc import Iterator
from contextlib import contextmanager

from npucli.errors import StateError

_SERVE_EXTRA = ("aiohttp", "prometheus_client")


@contextmanager
def needing_serve_extra(subject: str) -> Iterator[None]:
    """Around an import, to say how to install what it lacks."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _SERVE_EXTRA:
            raise
        message = f"{subject} needs the package {error.name}, which is not installed."
        hint = "Run `pip install aiohttp prometheus-client`, which is the extra npucli[serve]."
        raise StateError("missing_extra", message, hint, layer="cli") from None
