"""The kubelet's HTTPS server. As a real one, it wants a client certificate and asks the cluster."""

import os
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import msgspec
from aiohttp import web

from npucli.errors import NpuError
from npucli.faces.kubernetes.api import Api, ApiError
from npucli.faces.kubernetes.joining import client_authority
from npucli.faces.kubernetes.kubelet import commands, logs
from npucli.faces.kubernetes.node.containers import Tenant
from npucli.faces.kubernetes.plane.programs import LOOPBACK
from npucli.faces.kubernetes.setup import Setup
from npucli.server import LocalServer

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
# A pod as it is now, by its namespace and name. Raises an HTTP error if it cannot be served.
Finder = Callable[[str, str], Tenant]

_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
_CONTAINER = "{namespace}/{pod}/{container}"


async def _context(api: Api, setup: Setup) -> ssl.SSLContext:
    """Where the cluster's authority cannot be read, nobody is trusted."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(os.path.join(setup.folder, "server.pem"))
    context.verify_mode = ssl.CERT_REQUIRED
    if not setup.is_joined:
        context.load_verify_locations(os.path.join(setup.folder, "ca.crt"))
    elif authority := await client_authority(api):
        context.load_verify_locations(cadata=authority)
    return context


async def _is_allowed(api: Api, request: web.Request) -> bool:
    subject = [pair for part in request.get_extra_info("peercert", {})["subject"] for pair in part]
    asked = {
        "user": dict(subject).get("commonName", ""),
        "groups": [value for key, value in subject if key == "organizationName"],
        "resourceAttributes": {"verb": "create", "resource": "nodes", "subresource": "proxy"},
    }
    answer = await api.call("POST", _REVIEWS, {"spec": asked})
    return bool(msgspec.json.decode(answer)["status"]["allowed"])


@asynccontextmanager
async def serving(server: LocalServer, api: Api, setup: Setup, find: Finder) -> AsyncIterator[int]:
    """Gives the port."""

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if not await _is_allowed(api, request):
                raise web.HTTPForbidden(text="This takes the right to use nodes/proxy.")
            return await handler(request)
        except (ApiError, NpuError) as error:
            raise web.HTTPServiceUnavailable(text=str(error)) from None

    def tenant_of(request: web.Request) -> Tenant:
        return find(request.match_info["namespace"], request.match_info["pod"])

    async def log(request: web.Request) -> web.StreamResponse:
        return await logs.answer(request, server, lambda: tenant_of(request))

    async def command(request: web.Request) -> web.StreamResponse:
        return await commands.answer(request, setup, tenant_of(request))

    async def other(request: web.Request) -> web.StreamResponse:
        raise web.HTTPBadRequest(text="This node is simulated: it serves only logs and exec.")

    application = web.Application(middlewares=[guard])
    application.router.add_get(f"/containerLogs/{_CONTAINER}", log)
    application.router.add_route("*", f"/exec/{_CONTAINER}", command)
    application.router.add_route("*", "/{rest:.*}", other)
    runner = web.AppRunner(
        application, access_log=None, handler_cancellation=True, shutdown_timeout=0.1
    )
    await runner.setup()
    try:
        await web.TCPSite(runner, LOOPBACK, 0, ssl_context=await _context(api, setup)).start()
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
