"""The OpenAPI document, made from the signatures and docstrings of the operations."""

import inspect
from functools import cache
from typing import Any

import msgspec

from npucli.daemon import served
from npucli.daemon.transactions import IDLE_S, LONGEST_S
from npucli.server import wire
from npucli.server.operation import Operation
from npucli.server.operations.history import HistoryEntry
from npucli.store.receipts import KEPT_S
from npucli.units import format_size
from npucli.version import __version__

Json = dict[str, Any]

_DESCRIPTION = f"""A simulated Ascend NPU server.

An operation takes its arguments as one JSON object of at most {format_size(wire.MAX_BODY_BYTES)}, \
and answers with `result` or `error`. Bytes are base64. `x-role` is the least role that may call it.
"""
_PARAMETERS = {
    "Idempotency-Key": f"For {KEPT_S // 60} minutes, a request that is sent again with the same "
    "key gets the first reply, and is not done again.",
    wire.TRANSACTION_HEADER: f"The id of a transaction from {wire.TRANSACTIONS}.",
    wire.HOME_HEADER: "Reaches the daemon's own server, even while a drill is running.",
    wire.NODE_HEADER: "The node, or the set of nodes, that it is about. `?node=` does the same.",
    wire.WATCHING_HEADER: "Marks a read as a monitor's, with which a drill credits nobody.",
}


@cache
def document() -> Json:
    operations = served.operations()
    kinds: list[Any] = [wire.Refusal, wire.Progress, wire.Transaction, HistoryEntry]
    kinds += [
        k for o in operations.values() for k in (wire.form_of(o).request, wire.form_of(o).reply)
    ]
    template = "#/components/schemas/{name}"
    references, schemas = msgspec.json.schema_components(kinds, ref_template=template)
    schema_of = dict(zip(kinds, references, strict=True))
    paths = {route: {"post": _describe(route, o, schema_of)} for route, o in operations.items()}
    return {
        "openapi": "3.1.0",
        "info": {"title": "npu", "version": __version__, "description": _DESCRIPTION},
        "security": [{"token": []}, {}],
        "paths": paths | _other_paths(schema_of),
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "parameters": {n: _parameter(n, "header", text) for n, text in _PARAMETERS.items()},
            "responses": {
                "Refusal": {
                    "description": "The error, with the exit code that `npu` gives for it.",
                    "content": _json(schema_of[wire.Refusal]),
                }
            },
        },
    }


def _json(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}


def _parameter(name: str, where: str, description: str) -> Json:
    fields = {"name": name, "in": where, "description": description}
    return fields | {"required": where == "path", "schema": {"type": "string"}}


def _route(name: str, text: str, content: Json, **more: object) -> Json:
    summary, _, description = text.partition("\n\n")
    return {
        "operationId": name,
        "summary": summary,
        **({"description": description} if description else {}),
        **more,
        "responses": {
            "200": {"description": "Done.", "content": content},
            "default": {"$ref": "#/components/responses/Refusal"},
        },
    }


def _describe(route: str, operation: Operation, schema_of: dict[Any, Json]) -> Json:
    form, subject = wire.form_of(operation), route.split("/")[2]
    described = _route(
        f"{subject}_{operation.name}",
        inspect.getdoc(operation.body) or operation.name,
        _json(schema_of[form.reply]),
        tags=[subject],
        parameters=[{"$ref": f"#/components/parameters/{name}"} for name in _PARAMETERS],
        requestBody={"required": True, "content": _json(schema_of[form.request])},
    )
    return described | {"x-role": operation.role.name.lower()}


def _other_paths(schema_of: dict[Any, Json]) -> Json:
    anything, transaction = _json({"type": "object"}), _json(schema_of[wire.Transaction])
    empty = {"required": True, "content": anything}
    endings = {
        f"{wire.TRANSACTIONS}/{{id}}/{end}": {
            "post": _route(
                f"transactions_{end}",
                text,
                transaction,
                parameters=[_parameter("id", "path", "The transaction.")],
                requestBody=empty,
            )
        }
        for end, text in (("commit", "Keep all of it."), ("rollback", "Undo all of it."))
    }
    begin = f"""Begin a transaction: requests that are kept or undone as one.

It is undone after {IDLE_S:g} s without a request, or {LONGEST_S:g} s in all."""
    events = """The timeline as server-sent events.

Each is named for its entry's kind. `replaced` says that another timeline has begun."""
    return endings | {
        wire.TRANSACTIONS: {
            "post": _route("transactions_begin", begin, transaction, requestBody=empty)
        },
        f"{wire.PREFIX}/events": {
            "get": _route(
                "events",
                events,
                {"text/event-stream": {"schema": schema_of[HistoryEntry]}},
                parameters=[
                    _parameter("after", "query", "Start after this entry, and not from now."),
                    _parameter(
                        "Last-Event-ID", "header", "The same, for a client that reconnects."
                    ),
                ],
            )
        },
        f"{wire.PREFIX}/requests/{{key}}": {
            "get": _route(
                "progress",
                "What a request that is under way waits for.",
                _json(schema_of[wire.Progress]),
                parameters=[_parameter("key", "path", "Its Idempotency-Key.")],
            )
        },
        f"{wire.PREFIX}/openapi.json": {"get": _route("openapi", "This document.", anything)},
        "/metrics": {
            "get": _route(
                "metrics", "Prometheus metrics.", {"text/plain": {"schema": {"type": "string"}}}
            )
        },
        "/metrics/targets": {
            "get": _route("targets", "The nodes, for Prometheus's service discovery.", _json({}))
        },
        "/healthz": {"get": _route("healthz", "Whether the daemon is up.", anything, security=[])},
    }
