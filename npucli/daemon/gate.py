"""Which requests come in, and who each one is from."""

import ipaddress
from collections.abc import Mapping
from urllib.parse import urlsplit

from npucli.daemon.tokens import Tokens
from npucli.errors import StateError
from npucli.server import Caller, Role

_ANYONE = Caller(is_remote=True)
_SCRAPER = Caller(role=Role.READER, is_remote=True, is_watching=True)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Gate:
    def __init__(self, tokens: Tokens, *, on_loopback: bool, open_metrics: bool) -> None:
        self._tokens = tokens
        self._open_metrics = open_metrics
        self._on_loopback = on_loopback
        self._needs_token = not on_loopback

    @property
    def needs_token(self) -> bool:
        """From the first token on. Removing the last one must not let everyone in."""
        self._needs_token = self._needs_token or self._tokens.were_issued
        return self._needs_token

    def admit(self, headers: Mapping[str, str]) -> Caller:
        _refuse_pages(headers)
        if "Authorization" in headers:
            return self._holder(headers["Authorization"])
        if self.needs_token:
            hint = "Set NPU_TOKEN to one that `npu token add` gave on the daemon's host."
            raise StateError("token_needed", "This daemon needs a token.", hint)
        _require_local_name(headers)
        return _ANYONE

    def admit_scrape(self, headers: Mapping[str, str]) -> Caller:
        if "Authorization" in headers or not (self._open_metrics or self._on_loopback):
            self.admit(headers)
            return _SCRAPER
        _refuse_pages(headers)
        if not self._open_metrics:
            _require_local_name(headers)
        return _SCRAPER

    def _holder(self, authorization: str) -> Caller:
        scheme, _, token = authorization.strip().partition(" ")
        holder = self._tokens.find(token.strip()) if scheme.lower() == "bearer" else None
        if holder is None:
            hint = "Check NPU_TOKEN against `npu token list` on the daemon's host, or unset it."
            raise StateError("bad_token", "The daemon does not know this token.", hint)
        self._needs_token = True
        role = Role[holder.role.upper()]
        return Caller(
            name=holder.name, role=role, knows_drill=role is Role.DIRECTOR, is_remote=True
        )


def _refuse_pages(headers: Mapping[str, str]) -> None:
    """A browser marks what a page asks for, and the page cannot remove the mark."""
    if "Origin" in headers or headers.get("Sec-Fetch-Site", "none") != "none":
        hint = "Use `npu --server`, or another client that is no browser."
        raise StateError("forbidden", "The daemon takes no requests from web pages.", hint)


def _require_local_name(headers: Mapping[str, str]) -> None:
    """A page whose own name has been pointed at loopback still sends that name."""
    try:
        host = urlsplit(f"//{headers.get('Host', '')}").hostname or ""
    except ValueError:
        host = ""
    if not is_loopback(host):
        message = f"Without a token, the daemon answers only as localhost, not as {host[:80]!r}."
        raise StateError("forbidden", message, "Use 127.0.0.1 or localhost, or a token.")
