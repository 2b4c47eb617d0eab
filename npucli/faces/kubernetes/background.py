"""Run as a module, this is the process that `npu kube up` leaves behind, and that reports to it."""

import asyncio
import gc
import os
import sys

from msgspec.structs import replace

from npucli.errors import NpuError
from npucli.faces.kubernetes import joining
from npucli.faces.kubernetes.agent import Agent
from npucli.faces.kubernetes.api import Api, ApiError
from npucli.faces.kubernetes.plane import processes
from npucli.faces.kubernetes.plane.programs import CONTROL_PLANE
from npucli.faces.kubernetes.running import running, takes_pods
from npucli.faces.kubernetes.setup import Question, Report, Setup, load, save
from npucli.host.processes import HostProcess

_POLL_S = 0.05


async def _report(api: Api, agent: Agent, setup: Setup) -> Report:
    problem, unreachable = None, None
    try:
        is_current = await agent.step() and await takes_pods(api) and await agent.catch_up()
    except ApiError as error:
        is_current, problem = False, str(error)
    nodes = [agent.mirrors.node(name) for name in agent.numbers]
    ready = [node for node in nodes if node and node.is_ready]
    if setup.is_joined and is_current:
        unreachable = await joining.why_unreachable(api)
    return Report(
        nodes=len(nodes),
        nodes_ready=len(ready),
        is_current=is_current,
        unreachable=unreachable,
        problem=problem or agent.problem,
        ignored_rules=agent.rules.problems,
    )


async def _serve(setup: Setup) -> None:
    """Until the cluster's folder is gone, since nothing could then end what we have started."""
    answered, plane = "", dict[str, HostProcess | None]()
    async with running(setup) as (api, agent):
        while load(setup.folder, Setup):
            plane |= {n: p for n in CONTROL_PLANE if (p := processes.live(setup.folder, n))}
            for _ in range(10):
                if (question := load(setup.folder, Question)) and question.id != answered:
                    report, answered = await _report(api, agent, setup), question.id
                    save(setup.folder, replace(report, answers=answered))
                await asyncio.sleep(_POLL_S)
    processes.stop(list(plane.values()))


if __name__ == "__main__":
    found = load(os.getcwd(), Setup)
    assert found
    # A pass makes many objects, and nearly no cycles.
    gc.freeze()
    gc.set_threshold(50_000)
    try:
        asyncio.run(_serve(found))
    except* NpuError as errors:
        sys.exit(str(errors.exceptions[0]))
