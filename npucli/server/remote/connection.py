"""HTTP to a daemon: finding it, asking again safely, and saying clearly what went wrong."""

import http.client
import select
import socket
import time
from collections.abc import Callable
from typing import TypeVar
from urllib.parse import urlsplit

import msgspec

from npucli.errors import BadInput, StateError
from npucli.server import wire
from npucli.units import format_size

T = TypeVar("T")
OnWait = Callable[[str, int], None]

_CONNECT_S = 5.0
# A daemon that sends nothing for so long, not even on how far a request has come, is hung.
_SILENCE_S = 30.0
# How long a request whose reply was lost is sent again: time enough to restart the daemon.
RETRY_S = 10.0
_PROGRESS_EVERY_S = 0.5


class Connection:
    """One kept-alive connection, for one thread."""

    def __init__(self, url: str, token: str | None) -> None:
        self.url, self._host, self._port, self._base = _parse(url)
        self.token = (token or "").strip() or None
        if self.token and not (self.token.isascii() and self.token.isprintable()):
            hint = "Set NPU_TOKEN to what `npu token add` printed."
            raise StateError("bad_token", "The token has characters that no token has.", hint)
        # Sent with every request.
        self.headers = {"Content-Type": "application/json"}
        if self.token:
            self.headers["Authorization"] = f"Bearer {self.token}"
        self._http: http.client.HTTPConnection | None = None

    def close(self) -> None:
        if self._http:
            self._http.close()
            self._http = None

    def call(
        self,
        route: str,
        body: bytes | None,
        kind: type[T],
        *,
        key: str | None = None,
        on_wait: OnWait | None = None,
    ) -> T:
        """POST a body, or GET. With a key, it is sent again if need be, and is still done once."""
        if body and len(body) > wire.MAX_BODY_BYTES:
            message = f"A request to a daemon is at most {format_size(wire.MAX_BODY_BYTES)}."
            raise BadInput("body_too_large", message, "Do this on the daemon's host, with --state.")
        give_up_at = None
        while True:
            was_sent = False
            try:
                connection = self._connect()
                was_sent = True
                return self._decode(*self._exchange(connection, route, body, key, on_wait), kind)
            except (OSError, http.client.HTTPException) as error:
                self.close()
                if was_sent and give_up_at is None:
                    is_lost = isinstance(error, ConnectionError | http.client.IncompleteRead)
                    give_up_at = time.monotonic() + (RETRY_S if key and is_lost else 0)
                if give_up_at is None or time.monotonic() >= give_up_at:
                    raise self._unreachable(error, was_sent=give_up_at is not None) from None
                time.sleep(0.1)
            except KeyboardInterrupt:
                self.close()
                raise

    def _connect(self) -> http.client.HTTPConnection:
        # Between requests, only the daemon's hanging up makes the socket readable.
        if self._http and (self._http.sock is None or _is_readable(self._http, 0)):
            self.close()
        if self._http is None:
            is_secure = self.url.startswith("https:")
            kind = http.client.HTTPSConnection if is_secure else http.client.HTTPConnection
            connection = kind(self._host, self._port, timeout=_CONNECT_S)
            if self.url.startswith(wire.UNIX_SCHEME):
                connection.sock = _unix_socket(self.url.removeprefix(wire.UNIX_SCHEME))
            else:
                connection.connect()
            connection.sock.settimeout(_SILENCE_S)
            self._http = connection
        return self._http

    def _exchange(
        self,
        connection: http.client.HTTPConnection,
        route: str,
        body: bytes | None,
        key: str | None,
        on_wait: OnWait | None,
    ) -> tuple[int, bytes]:
        headers = self.headers | ({"Idempotency-Key": key} if key else {})
        connection.request("GET" if body is None else "POST", self._base + route, body, headers)
        while key and not _is_readable(connection, _PROGRESS_EVERY_S):
            progress = self._ask_progress(key)
            if on_wait and progress.what:
                on_wait(progress.what, progress.left_us)
        response = connection.getresponse()
        return response.status, response.read()

    def _ask_progress(self, key: str) -> wire.Progress:
        """Work may take hours. This tells a daemon that waits from one that is gone."""
        other = Connection(self.url, self.token)
        try:
            route = f"{wire.PREFIX}/requests/{key}"
            status, data = other._exchange(other._connect(), route, None, None, None)
            return self._decode(status, data, wire.Progress) if status == 200 else wire.Progress()
        finally:
            other.close()

    def _decode(self, status: int, data: bytes, kind: type[T]) -> T:
        try:
            if status == 200:
                return msgspec.json.decode(data, type=kind)
            refusal = msgspec.json.decode(data, type=wire.Refusal)
        except (msgspec.DecodeError, UnicodeError):
            message = f"{self.url} did not answer as an npu daemon does (HTTP {status})."
            hint = "Check the URL, and that both ends run the same version of npu."
            raise StateError("not_a_daemon", message, hint) from None
        raise refusal.error.rebuild()

    def _unreachable(self, error: Exception, *, was_sent: bool) -> StateError:
        reason = str(getattr(error, "strerror", None) or error or type(error).__name__).strip()
        if isinstance(error, http.client.BadStatusLine) and not isinstance(error, OSError):
            message = f"{self.url} does not speak HTTP."
            return StateError("not_a_daemon", message, "Check --server and NPU_SERVER.")
        if was_sent:
            message = f"The daemon at {self.url} gave no answer: {reason}."
            hint = "The command may have been done. See `npu log` once `npu serve` is back."
            return StateError("daemon_lost", message, hint)
        message = f"Cannot reach a daemon at {self.url}: {reason}."
        hint = "Check --server and NPU_SERVER, or start one there with `npu serve`."
        return StateError("daemon_unreachable", message, hint)


def _unix_socket(path: str) -> socket.socket:
    with socket.socket(socket.AF_UNIX) as attempt:
        attempt.connect(path)
        return attempt.dup()


def _is_readable(connection: http.client.HTTPConnection, timeout_s: float) -> bool:
    poller = select.poll()
    poller.register(connection.sock, select.POLLIN)
    return bool(poller.poll(timeout_s * 1000))


def _parse(url: str) -> tuple[str, str, int, str]:
    """The URL in full, and its host, port and path. A bare host means HTTP on the default port."""
    if url.startswith(f"{wire.UNIX_SCHEME}/"):
        return url, "localhost", wire.DEFAULT_PORT, ""
    text = url.strip()
    is_bare = "://" not in text
    try:
        parts = urlsplit(f"http://{text}" if is_bare else text)
        host, port = parts.hostname, parts.port
        is_plain = text.isascii() and text.isprintable() and not {*text} & {*" @?#"}
        if host and host.encode("idna") and is_plain and parts.scheme in ("http", "https"):
            port = port or (wire.DEFAULT_PORT if is_bare else 443 if "s" in parts.scheme else 80)
            base, shown = parts.path.rstrip("/"), f"[{host}]" if ":" in host else host
            return f"{parts.scheme}://{shown}:{port}{base}", host, port, base
    except ValueError:
        pass
    hint = f"Write it as http://HOST:{wire.DEFAULT_PORT}. A token goes in NPU_TOKEN."
    raise BadInput("bad_url", f"{url.rpartition('@')[2]!r} is not a daemon's URL.", hint)
