"""A job's figures from a training plan: what `npu llm train --json` printed."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct, structs

from npucli.errors import BadInput
from npucli.host.reading import read_text
from npucli.server import Server
from npucli.world.state import JobSpec


class _Memory(Struct):
    needed_bytes: int


class _Plan(Struct):
    chip: str
    device_count: Annotated[int, Meta(ge=1)]
    step_ms: Annotated[float, Meta(gt=0)]
    exchange_bytes: int
    memory: _Memory


def planned(spec: JobSpec, path: str, server: Server, *, is_placed: bool) -> JobSpec:
    """Unless the job `is_placed`, it takes the first devices, or whole nodes, as the plan needs."""
    try:
        plan = msgspec.json.decode(read_text(path), type=_Plan)
    except (msgspec.DecodeError, RecursionError) as error:
        hint = "Make it with `npu llm train CONFIG --json`, for one chip."
        raise BadInput("bad_plan", f"{path} is no training plan: {error}.", hint) from None
    definition = server.devices.definition()
    if plan.chip != definition.chip.name:
        message = f"{path} is a plan for a {plan.chip}, and the server has {definition.chip.name}."
        raise BadInput("bad_plan", message, f"Plan it again with --chip {definition.chip.name}.")
    if not is_placed:
        nodes = -(-plan.device_count // len(definition.slots))
        spec = structs.replace(spec, nodes=nodes, devices=tuple(range(plan.device_count // nodes)))
    if (ranks := spec.nodes * len(spec.devices)) != plan.device_count:
        message = f"{path} is a plan for {plan.device_count} devices, and the job has {ranks}."
        raise BadInput("bad_plan", message, "Choose -i and --nodes to suit, or plan it again.")
    return structs.replace(
        spec,
        memory_bytes=plan.memory.needed_bytes,
        steps_per_s=1e3 / plan.step_ms,
        exchange_bytes=plan.exchange_bytes,
    )
