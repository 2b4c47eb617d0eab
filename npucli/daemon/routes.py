"""The HTTP routes. Each operation of the Server interface is one, with no code of its own here."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from urllib.parse import unquote

import msgspec
from aiohttp import web
from msgspec.structs import replace

from npucli.daemon import openapi, replies, served
from npucli.daemon.calls import Call
from npucli.daemon.gate import Gate
from npucli.daemon.replies import Reply
from npucli.daemon.transactions import Transactions
from npucli.daemon.workers import Lane
from npucli.errors import BadInput, NpuError, StateError, suggest
from npucli.faces.metrics import exporter
from npucli.server import Caller, wire
from npucli.server.following import Follower
from npucli.server.local import LocalServer
from npucli.server.operation import Operation
from npucli.server.operations import leases
from npucli.server.operations.history import HistoryEntry
from npucli.units import format_size
from npucli.version import __version__

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

_MOST_KEY_CHARACTERS = 128
_EVENTS_EVERY_S = 0.25
_KEEP_ALIVE_POLLS = 20


class Routes:
    def __init__(self, open_local: Callable[[], LocalServer], gate: Gate) -> None:
        self._gate = gate
        # Apart, so that reads and scrapes go on while a writer waits for the file's lock.
        self._readers, self._writers = Lane(open_local), Lane(open_local)
        self._transactions = Transactions(open_local)
        self._operations = served.operations()
        self._under_way: dict[str, tuple[Call, asyncio.Future[Reply]]] = {}
        self._is_stopping = False

    def application(self) -> web.Application:
        app = web.Application(client_max_size=wire.MAX_BODY_BYTES + 1, middlewares=[self._explain])
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/metrics/targets", self._targets)
        app.router.add_get("/healthz", self._alive)
        app.router.add_get(f"{wire.PREFIX}/openapi.json", self._document)
        app.router.add_get(f"{wire.PREFIX}/events", self._events, allow_head=False)
        app.router.add_get(f"{wire.PREFIX}/requests/{{key}}", self._progress)
        app.router.add_post(wire.TRANSACTIONS, self._begin)
        app.router.add_post(f"{wire.TRANSACTIONS}/{{id}}/{{end:commit|rollback}}", self._end)
        for route, operation in self._operations.items():
            app.router.add_post(route, partial(self._call, operation))
        app.on_startup.append(self._start)
        app.on_shutdown.append(self._stop)
        app.on_cleanup.append(self._close)
        return app

    async def _start(self, app: web.Application) -> None:
        # The lane keeps the file open, by which a client's outputs know to spare it.
        await self._writers.run(Caller(), leases.extend_all)

    async def _stop(self, app: web.Application) -> None:
        self._is_stopping = True
        self._readers.stop_waiting()
        self._writers.stop_waiting()
        await self._transactions.close()

    async def _close(self, app: web.Application) -> None:
        self._readers.close()
        self._writers.close()

    @web.middleware
    async def _explain(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Whatever goes wrong, the answer has the one shape of error."""
        error: Exception
        try:
            return await handler(request)
        except web.HTTPNotFound:
            near = suggest(request.path[:80], [*self._operations, "/metrics"])
            hint = f"{near}{wire.PREFIX}/openapi.json lists the routes."
            message = f"This daemon (npu {__version__}) has no route {request.path[:80]!r}."
            error = StateError("unknown_route", message, hint)
        except web.HTTPMethodNotAllowed as refusal:
            hint = f"Use {' or '.join(sorted(refusal.allowed_methods))}."
            error = BadInput("bad_method", f"This route does not take {request.method}.", hint)
            response = _respond(replies.failure(error))
            response.headers["Allow"] = refusal.headers["Allow"]
            return response
        except web.HTTPRequestEntityTooLarge:
            error = _too_large()
        except (ConnectionError, web.RequestPayloadError):
            error = BadInput("bad_request", "The request's body was cut short.", "Send it again.")
        except Exception as raised:
            error = raised
        return _respond(replies.failure(error))

    # Operations

    async def _call(self, operation: Operation, request: web.Request) -> web.Response:
        caller = self._gate.admit(request.headers)
        key = _key_of(caller, request.headers.get("Idempotency-Key"))
        call = Call(request.path, operation, caller, await _body(request), key, _node_of(request))
        if name := request.headers.get(wire.TRANSACTION_HEADER):
            return _respond(await self._transactions.answer(name, call))
        if call.only_reads and wire.WATCHING_HEADER in request.headers:
            caller = replace(caller, is_watching=True)
        caller = replace(caller, stays_home=wire.HOME_HEADER in request.headers)
        if key in self._under_way:
            first, answer = self._under_way[key]
            call.require_same(first.digest)
        else:
            lane = self._readers if call.only_reads else self._writers
            answer = lane.run(caller, call.answer_once)
            if key:
                self._under_way[key] = call, answer
                answer.add_done_callback(lambda _: self._under_way.pop(key))
        # A client that hangs up does not stop what it began.
        return _respond(await asyncio.shield(answer))

    async def _progress(self, request: web.Request) -> web.Response:
        key = _key_of(self._gate.admit(request.headers), request.match_info["key"])
        progress = self._under_way[key][0].progress if key in self._under_way else wire.Progress()
        return _respond(replies.success(progress))

    async def _begin(self, request: web.Request) -> web.Response:
        caller = self._gate.admit(request.headers)
        await _body(request)
        return _respond(replies.success(wire.Transaction(self._transactions.begin(caller))))

    async def _end(self, request: web.Request) -> web.Response:
        caller, name = self._gate.admit(request.headers), request.match_info["id"]
        await _body(request)
        await self._transactions.end(name, caller, commit=request.match_info["end"] == "commit")
        return _respond(replies.success(wire.Transaction(name)))

    # Watching

    async def _alive(self, request: web.Request) -> web.Response:
        return _respond(replies.success({"ok": True}))

    async def _document(self, request: web.Request) -> web.Response:
        self._gate.admit(request.headers)
        return _respond(replies.success(openapi.document()))

    async def _metrics(self, request: web.Request) -> web.Response:
        caller, node = self._gate.admit_scrape(request.headers), _node_of(request)
        text = await self._readers.run(caller, lambda local: exporter.scrape(local.on(node)))
        return web.Response(body=text, headers={"Content-Type": exporter.CONTENT_TYPE})

    async def _targets(self, request: web.Request) -> web.Response:
        def targets(local: LocalServer) -> list[exporter.Target]:
            return exporter.targets(local.on(_node_of(request)), request.scheme, request.host)

        caller = self._gate.admit_scrape(request.headers)
        return _respond(replies.success(await self._readers.run(caller, targets)))

    async def _events(self, request: web.Request) -> web.StreamResponse:
        caller = replace(self._gate.admit(request.headers), is_watching=True)
        follower = Follower(after=_resume_point(request))

        def poll(local: LocalServer) -> tuple[list[HistoryEntry], bool]:
            return follower.poll(local.on(_node_of(request)))

        entries, was_replaced = await self._readers.run(caller, poll)
        headers = {"Content-Type": "text/event-stream", "Cache-Control": "no-store"}
        response = web.StreamResponse(headers=headers)
        await response.prepare(request)
        polls = 0
        try:
            while not self._is_stopping:
                if was_replaced:
                    await response.write(b"event: replaced\ndata: {}\n\n")
                for entry in entries:
                    head = f"id: {entry.number}\nevent: {entry.kind}\ndata: ".encode()
                    await response.write(head + msgspec.json.encode(entry) + b"\n\n")
                if polls % _KEEP_ALIVE_POLLS == 0:
                    await response.write(b": alive\n\n")
                polls += 1
                await asyncio.sleep(_EVENTS_EVERY_S)
                # A token that is removed ends its streams too.
                self._gate.admit(request.headers)
                entries, was_replaced = await self._readers.run(caller, poll)
        except NpuError as error:
            await response.write(b"event: error\ndata: " + replies.failure(error).body + b"\n\n")
        except ConnectionError:
            pass
        return response


def _respond(reply: Reply) -> web.Response:
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    if reply.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    return web.Response(
        status=reply.status, body=reply.body, content_type="application/json", headers=headers
    )


async def _body(request: web.Request) -> bytes:
    # No web page can send this type to another site without first asking leave.
    if request.content_type != "application/json":
        hint = "Send the header Content-Type: application/json."
        raise BadInput("bad_content_type", "The request's body must be JSON.", hint)
    if (request.content_length or 0) > wire.MAX_BODY_BYTES:
        raise _too_large()
    return await request.read()


def _too_large() -> BadInput:
    message = f"A request's body is at most {format_size(wire.MAX_BODY_BYTES)}."
    return BadInput("body_too_large", message, "Send it in parts.")


def _node_of(request: web.Request) -> str | None:
    return request.query.get("node") or unquote(request.headers.get(wire.NODE_HEADER, "")) or None


def _key_of(caller: Caller, key: str | None) -> str | None:
    """Each caller has keys of its own, so that none can read another's reply."""
    if key is None:
        return None
    if not (0 < len(key) <= _MOST_KEY_CHARACTERS and key.isascii()):
        hint = f"Use 1 to {_MOST_KEY_CHARACTERS} ASCII characters, such as a random UUID."
        raise BadInput("bad_request", "The Idempotency-Key is not valid.", hint)
    return f"{key}\n{caller.role:d}\n{caller.name or ''}"


def _resume_point(request: web.Request) -> int | None:
    text = request.headers.get("Last-Event-ID") or request.query.get("after")
    if text is not None and not (text.isascii() and text.isdigit() and len(text) < 19):
        raise BadInput("bad_request", "An event's id is a number.", "Give the last that you saw.")
    return None if text is None else int(text)
