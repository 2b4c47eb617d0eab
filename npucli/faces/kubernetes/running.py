"""All of our part at work: the control plane if it is ours, the kubelet's endpoint, the agent."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from npucli.faces.kubernetes import joining
from npucli.faces.kubernetes.agent import Agent
from npucli.faces.kubernetes.api import Api, connected
from npucli.faces.kubernetes.kubelet.endpoint import serving
from npucli.faces.kubernetes.node.checkpoint import checkpoint_of
from npucli.faces.kubernetes.node.containers import Tenant
from npucli.faces.kubernetes.node.node_object import Endpoint, outage_of
from npucli.faces.kubernetes.plane.processes import Tie
from npucli.faces.kubernetes.plane.programs import LOOPBACK
from npucli.faces.kubernetes.plane.supervision import Plane
from npucli.faces.kubernetes.setup import CALLER, Setup
from npucli.server import LocalServer


async def takes_pods(api: Api) -> bool:
    """The controller manager makes this, and a pod is refused without it."""
    return await api.has("/api/v1/namespaces/default/serviceaccounts/default")


@asynccontextmanager
async def running(setup: Setup, tie: Tie | None = None) -> AsyncIterator[tuple[Api, Agent]]:
    """The control plane's programs outlive the block."""
    with LocalServer(setup.state, caller=CALLER) as server:
        async with connected(setup, setup.folder) as api, asyncio.TaskGroup() as tasks:
            if not setup.is_joined:
                await (plane := Plane(api, setup, tie)).start()
            address = await joining.address_for(api) if setup.is_joined else LOOPBACK
            async with serving(server, api, setup, lambda *pod: _find(server, agent, *pod)) as port:
                agent = Agent(server, api, setup, Endpoint(address, port))
                upkeep = (
                    joining.send_heartbeats(api, setup, agent.mirrors)
                    if setup.is_joined
                    else plane.keep()
                )
                started = [tasks.create_task(agent.run()), tasks.create_task(upkeep)]
                yield api, agent
                for task in started:
                    task.cancel()


def _find(server: LocalServer, agent: Agent, namespace: str, name: str) -> Tenant:
    for pod in agent.mirrors.pods.by_uid.values():
        number = agent.numbers.get(pod.spec.node_name)
        if (pod.metadata.namespace, pod.metadata.name) == (namespace, name) and number is not None:
            with server.look() as world:
                node = world.node(number)
                if outage_of(world, node):
                    raise web.HTTPServiceUnavailable(text=f"The kubelet of {node.name} is down.")
                if state := checkpoint_of(node).pods.get(pod.metadata.uid):
                    return Tenant(pod, node, state)
    raise web.HTTPBadRequest(text=f'pod "{name}" is waiting to start, or is gone')
