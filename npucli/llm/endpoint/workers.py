"""The engine's hold on a server's devices, and what it feels of their state."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Self

from npucli.compiler.codegen import Conditions
from npucli.errors import NpuError, OutOfMemory
from npucli.interconnect import Fabric
from npucli.llm.hardware import Hardware, slowest
from npucli.llm.serving.deployment import Deployment
from npucli.llm.serving.memory import account
from npucli.llm.serving.sizing import start_problem
from npucli.llm.serving.steps import StepCost
from npucli.server import Server

# As npu-smi shows vLLM's processes.
PROCESS_NAME = "VLLMWorker"


class Workers:
    """A context on each device, which holds the engine's share of its memory."""

    def __init__(self, server: Server, devices: Sequence[int], deployment: Deployment) -> None:
        self._server, self._devices, self._deployment = server, devices, deployment
        self.memory = account(deployment)
        if problem := start_problem(deployment, self.memory):
            hint = "`npu llm` with the same options shows where the memory goes."
            raise OutOfMemory("engine_does_not_start", problem, hint)
        self.cost = _prepared(deployment)
        self._contexts: list[str] = []
        self._exits = ExitStack()

    def __enter__(self) -> Self:
        memory = self.memory
        sizes = {
            "weights": memory.weight_bytes,
            "workspace": memory.activation_bytes + memory.reserved_bytes,
            "kv-cache": memory.cache_bytes,
        }
        with ExitStack() as exits:
            for device in self._devices:
                context = self._server.contexts.open(device, name=PROCESS_NAME).id
                exits.callback(self._close, context)
                self._contexts.append(context)
                for name, size_bytes in sizes.items():
                    self._server.memory.allocate(device, size_bytes, name=name, context=context)
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._exits.close()

    def _close(self, context: str) -> None:
        # A server that is gone has freed it already.
        with suppress(NpuError):
            self._server.contexts.close(context)

    def feel(self, is_busy: bool) -> None:
        """Load the devices or rest them, and bring `cost` up to date. A broken one raises."""
        contexts, before = self._server.contexts, self.cost.deployment.hardware
        launches = [(contexts.launch if is_busy else contexts.rest)(c) for c in self._contexts]
        now = slowest([Conditions(before.chip, each.clock_mhz, each.cores) for each in launches])
        links = self._server.devices.topology() if self._devices[1:] else ()
        fabric = Fabric.of(before.chip, links, self._devices)
        pace = (now.clock_mhz, now.cube_cores, fabric)
        if pace != (before.conditions.clock_mhz, before.conditions.cube_cores, before.fabric):
            hardware = Hardware(now, before.free_bytes, fabric)
            self.cost = _prepared(replace(self._deployment, hardware=hardware))


def _prepared(deployment: Deployment) -> StepCost:
    """With steps of every size tiled already, so that no client waits for that."""
    cost, settings = StepCost(deployment), deployment.settings
    for power in range(settings.step_tokens.bit_length()):
        cost.step_us(min(1 << power, settings.max_requests), 1 << power, 0)
    return cost
