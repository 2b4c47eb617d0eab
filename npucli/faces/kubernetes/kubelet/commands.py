"""`kubectl exec`: a WebSocket's channels, joined to the streams of a command in the sandbox."""

import asyncio
import json
import os
import socket
import sys
import termios
from contextlib import ExitStack, suppress
from typing import Any

import msgspec
from aiohttp import WSMsgType, web

from npucli.faces.kubernetes.kubelet import container
from npucli.faces.kubernetes.node import demand
from npucli.faces.kubernetes.node.containers import Tenant
from npucli.faces.kubernetes.setup import Setup
from npucli.host.children import child

_PROTOCOLS = ("v5.channel.k8s.io", "v4.channel.k8s.io")
# A message's first byte.
_INPUT, _OUTPUT, _ERROR, _STATUS, _RESIZE, _CLOSE = 0, 1, 2, 3, 4, 255
# All that a container gets of our own variables. The rest may hold the user's secrets.
_KEPT = ("HOME", "LANG", "LD_LIBRARY_PATH", "PATH", "PYTHONPATH", "TMPDIR", "XDG_CACHE_HOME")
_NEEDS_WEBSOCKET = (
    "This simulated node takes exec only as a WebSocket. Use kubectl 1.30 or later, and an API"
    " server with --feature-gates=TranslateStreamCloseWebsocketRequests=false."
)


def _order(request: web.Request, setup: Setup, tenant: Tenant) -> container.Order:
    pod, name = tenant.pod, request.match_info["container"]
    chosen = next((each for each in pod.spec.containers if each.name == name), None)
    if chosen is None or tenant.state.attempt.exit:
        raise web.HTTPBadRequest(text=f'container not found ("{name}")')
    slots = tenant.node.definition.slots
    cards = [slots[d].card for d in tenant.state.devices if demand.chips_of(chosen)]
    variables = {each.name: each.value for each in chosen.env if each.value is not None}
    return container.Order(
        state=setup.state,
        node=tenant.node.name,
        cards=None if chosen.security_context.privileged else list(dict.fromkeys(cards)),
        command=request.query.getall("command"),
        variables={"HOSTNAME": pod.metadata.name, "TERM": "xterm"} | variables,
        real_tools=setup.real_tools,
        layer_folder=f"{setup.folder}/containers/{pod.metadata.uid}-{name}-{tenant.state.restarts}",
    )


async def answer(request: web.Request, setup: Setup, tenant: Tenant) -> web.StreamResponse:
    order, channels = _order(request, setup, tenant), web.WebSocketResponse(protocols=_PROTOCOLS)
    if not channels.can_prepare(request).protocol:
        raise web.HTTPBadRequest(text=_NEEDS_WEBSOCKET)
    await channels.prepare(request)
    with ExitStack() as stack:
        with ExitStack() as lent:
            ours, theirs = _streams(request.query.get("tty") == "1", stack, lent)
            started = child(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    container.__name__,
                    msgspec.json.encode(order).decode(),
                ],
                **dict(zip(("stdin", "stdout", "stderr"), theirs, strict=True)),
                env={name: os.environ[name] for name in _KEPT if name in os.environ},
            )
            process = stack.enter_context(started)
        if request.query.get("input") != "1":
            _end_input(ours[_INPUT])
        feeding = asyncio.create_task(_feed(channels, ours[_INPUT]))
        outputs = asyncio.gather(*(_relay(channels, n, ours[n]) for n in ours if n != _INPUT))
        try:
            either: list[asyncio.Future[Any]] = [feeding, outputs]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not feeding.done():
                await channels.send_bytes(_status(await asyncio.to_thread(process.wait)))
        finally:
            feeding.cancel()
            outputs.cancel()
            await asyncio.gather(feeding, outputs, return_exceptions=True)
    await channels.close()
    return channels


def _streams(
    is_terminal: bool, kept: ExitStack, lent: ExitStack
) -> tuple[dict[int, int], list[int]]:
    """Our ends by their channels, and the command's standard three."""
    if is_terminal:
        outer, inner = os.openpty()
        pairs = [(outer, inner), (os.dup(outer), os.dup(inner))]
    else:
        first, second = socket.socketpair()
        pairs = [(first.detach(), second.detach()), os.pipe(), os.pipe()]
    for ours, theirs in pairs:
        os.set_blocking(ours, False)
        kept.callback(os.close, ours)
        lent.callback(os.close, theirs)
    given = [theirs for _, theirs in pairs]
    return {n: ours for n, (ours, _) in enumerate(pairs)}, [*given[:2], given[-1]]


def _end_input(descriptor: int) -> None:
    if not os.isatty(descriptor):
        with suppress(OSError), socket.socket(fileno=os.dup(descriptor)) as stream:
            stream.shutdown(socket.SHUT_WR)


async def _ready(descriptor: int, *, to_write: bool = False) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    (loop.add_writer if to_write else loop.add_reader)(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        (loop.remove_writer if to_write else loop.remove_reader)(descriptor)


async def _feed(channels: web.WebSocketResponse, descriptor: int) -> None:
    """Ends when the client has gone."""
    async for message in channels:
        if message.type != WSMsgType.BINARY or not message.data:
            continue
        channel, data = message.data[0], message.data[1:]
        # The command may have closed its input, and a client may send anything.
        with suppress(OSError, termios.error, ValueError, KeyError, TypeError):
            if channel == _CLOSE:
                _end_input(descriptor)
            elif channel == _RESIZE:
                size = json.loads(data)
                termios.tcsetwinsize(descriptor, (size["Height"], size["Width"]))
            while channel == _INPUT and data:
                await _ready(descriptor, to_write=True)
                data = data[os.write(descriptor, data) :]


async def _relay(channels: web.WebSocketResponse, channel: int, descriptor: int) -> None:
    # A terminal ends with an error, and a pipe with nothing.
    with suppress(OSError):
        while True:
            await _ready(descriptor)
            if not (data := os.read(descriptor, 1 << 15)):
                return
            await channels.send_bytes(bytes([channel]) + data)


def _status(code: int) -> bytes:
    failure = {
        "status": "Failure",
        "reason": "NonZeroExitCode",
        "message": f"command terminated with non-zero exit code: {code}",
        "details": {"causes": [{"reason": "ExitCode", "message": str(code)}]},
    }
    return bytes([_STATUS]) + json.dumps(failure if code else {"status": "Success"}).encode()
