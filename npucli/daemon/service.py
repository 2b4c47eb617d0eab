"""Running the daemon: its socket, its start and its end."""

import asyncio
import logging
import os
import signal
import socket
import ssl
from collections.abc import Callable

from aiohttp import web
from aiohttp.http import HttpProcessingError
from msgspec import Struct

from npucli.daemon.gate import Gate, is_loopback
from npucli.daemon.routes import Routes
from npucli.daemon.tokens import Tokens
from npucli.errors import BadInput
from npucli.host.listening import BACKLOG, listen
from npucli.server.local import LocalServer

_GRACE_S = 2.0


class Settings(Struct, frozen=True, kw_only=True):
    host: str
    port: int
    open_metrics: bool = False
    # The files of a certificate chain and its key.
    tls: tuple[str, str] | None = None


class Listening(Struct, frozen=True, kw_only=True):
    url: str
    metrics_url: str
    state: str
    pid: int
    needs_token: bool


def serve(local: LocalServer, settings: Settings, on_ready: Callable[[Listening], None]) -> None:
    """Serve a state until SIGTERM or SIGINT."""
    asyncio.run(_until_signalled(local, settings, on_ready))


async def _until_signalled(
    local: LocalServer, settings: Settings, on_ready: Callable[[Listening], None]
) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await run(local, settings, on_ready, stop)


async def run(
    local: LocalServer,
    settings: Settings,
    on_ready: Callable[[Listening], None],
    stop: asyncio.Event,
) -> None:
    tokens, tls = Tokens(local.home), _tls(settings.tls)
    family, address = _resolve(settings)
    on_loopback = is_loopback(address[0])
    if not on_loopback and not tokens.holders():
        message = f"Other hosts can reach {settings.host}, so the daemon needs tokens there."
        hint = "Add one with `npu token add NAME --role director`, or leave out --host."
        raise BadInput("token_needed", message, hint)
    gate = Gate(tokens, on_loopback=on_loopback, open_metrics=settings.open_metrics)
    with listen(family, address) as listener:
        routes = Routes(lambda: LocalServer(local.home, is_default=local.is_default), gate)
        logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
        runner = web.AppRunner(
            routes.application(), access_log=None, shutdown_timeout=_GRACE_S, auto_decompress=False
        )
        try:
            await runner.setup()
            await web.SockSite(runner, listener, ssl_context=tls, backlog=BACKLOG).start()
            host, port = listener.getsockname()[:2]
            url = f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
            on_ready(
                Listening(
                    url=url,
                    metrics_url=f"{url}/metrics",
                    state=local.home,
                    pid=os.getpid(),
                    needs_token=gate.needs_token,
                )
            )
            await stop.wait()
        finally:
            await runner.cleanup()


def _is_our_fault(record: logging.LogRecord) -> bool:
    """A client that does not speak HTTP is told so, and is worth no traceback."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


def _resolve(settings: Settings) -> tuple[socket.AddressFamily, tuple[str, int]]:
    try:
        found = socket.getaddrinfo(
            settings.host.strip("[]"), settings.port, type=socket.SOCK_STREAM
        )
    except (OSError, UnicodeError):
        hint = "Give an address of this host, such as 127.0.0.1, or 0.0.0.0 for all."
        raise BadInput("bad_host", f"{settings.host!r} is not an address.", hint) from None
    family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return family, (str(address[0]), settings.port)


def _tls(files: tuple[str, str] | None) -> ssl.SSLContext | None:
    if files is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(*files, password="")
    except OSError as error:
        message = f"Cannot use {files[0]} and {files[1]}: {error.strerror}."
        hint = "Give a PEM certificate chain, and its key without a passphrase."
        raise BadInput("bad_certificate", message, hint) from None
    return context
