"""What is particular to a cluster that is somebody else's: heartbeats, reach, and leaving."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import urlsplit

import msgspec

from npucli.errors import StateError
from npucli.faces.kubernetes.api import Api, ApiError, connected, items_of
from npucli.faces.kubernetes.mirrors import Mirrors
from npucli.faces.kubernetes.node.device_info import CONFIG_MAPS, EVENTS
from npucli.faces.kubernetes.node.node_object import NODES
from npucli.faces.kubernetes.objects import ConfigMap, Json, Object
from npucli.faces.kubernetes.plane.programs import LOOPBACK
from npucli.faces.kubernetes.setup import Setup

_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
# A controller manager gives a node up after 50 s without a heartbeat, and before 1.32 after 40.
_HEARTBEAT_S = 25.0
# In place of our address, for an API server on another machine. It shows in kubectl's error.
_NOWHERE = "simulated-node-has-no-logs-or-exec-from-here.invalid"


def once(setup: Setup, work: Callable[[Api, Setup], Awaitable[None]]) -> None:
    async def run() -> None:
        async with connected(setup) as api:
            await work(api, setup)

    try:
        asyncio.run(run())
    except ApiError as error:
        message = f"The cluster of {setup.kubeconfig} cannot be used: {error}."
        hint = "Check it with `kubectl --kubeconfig FILE get nodes`."
        raise StateError("kubernetes_failed", message, hint, layer="cli") from None


async def check(api: Api, setup: Setup) -> None:
    """Whether it would take a node. Nothing is stored."""
    await api.call("POST", NODES, {"metadata": {"generateName": setup.prefix}}, dryRun="All")


async def address_for(api: Api) -> str:
    """Ours, if the API server is on this machine. Elsewhere it would take 127.0.0.1 for its own."""
    with suppress(ApiError, OSError, LookupError):
        told = msgspec.json.decode(await api.call("GET", "/api"))["serverAddressByClientCIDRs"][0]
        hosts = (urlsplit(url).hostname for url in (api.url, f"//{told['serverAddress']}"))
        # Only an address of this machine can be bound. Nothing is sent.
        for host in hosts:
            family, kind, _, _, address = socket.getaddrinfo(host, 0, type=socket.SOCK_DGRAM)[0]
            with socket.socket(family, kind) as probe:
                probe.bind(address)
        return LOOPBACK
    return _NOWHERE


async def client_authority(api: Api) -> str | None:
    """The certificate by which the cluster knows its clients, and a kubelet its API server."""
    with suppress(ApiError):
        body = await api.call("GET", f"{CONFIG_MAPS}/extension-apiserver-authentication")
        return msgspec.json.decode(body, type=ConfigMap).data.get("client-ca-file")
    return None


async def why_unreachable(api: Api) -> str | None:
    if await address_for(api) == _NOWHERE:
        return "That API server is on another machine, and our kubelet listens only on loopback."
    if not await client_authority(api):
        return "That cluster has no client authority, so our kubelet cannot tell who calls it."
    return None


async def send_heartbeats(api: Api, setup: Setup, mirrors: Mirrors) -> None:
    """Spread evenly, and the first only when it is due: a new node has just been heard from."""
    while True:
        await asyncio.sleep(_HEARTBEAT_S / 5)
        nodes = list(mirrors.nodes.by_uid.values())
        for part in range(4):
            await asyncio.gather(
                asyncio.sleep(_HEARTBEAT_S / 5), *(_beat(api, setup, n) for n in nodes[part::4])
            )


async def _beat(api: Api, setup: Setup, node: Object) -> None:
    name, now = node.metadata.name, datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    spec = {"spec": {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": now}}
    owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": node.metadata.uid}
    metadata: Json = {"name": name, "labels": setup.labels, "ownerReferences": [owner]}
    with suppress(ApiError):
        try:
            await api.call("PATCH", f"{_LEASES}/{name}", spec)
        except ApiError:
            await api.call("POST", _LEASES, {"metadata": metadata, **spec})


async def leave(api: Api, setup: Setup) -> None:
    """Remove what bears this world's label. The cluster itself clears the pods of a lost node."""
    listed = await api.call("GET", "/api/v1/configmaps", labelSelector=setup.selector)
    spaces = {each.metadata.namespace for each in items_of(listed, Object)}
    maps = {CONFIG_MAPS, *(f"/api/v1/namespaces/{space}/configmaps" for space in spaces)}
    for path in (NODES, _LEASES, EVENTS, *maps):
        await api.call("DELETE", path, labelSelector=setup.selector)
