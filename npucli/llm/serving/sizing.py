"""Whether a language model fits some devices, and how fast it serves there."""

from collections.abc import Iterator
from dataclasses import replace

from msgspec import Struct, structs

from npucli.llm.evidence import notes, serving_notes
from npucli.llm.hardware import Hardware, usable_bytes
from npucli.llm.layout import Layout
from npucli.llm.serving.deployment import Deployment, Precision, Settings
from npucli.llm.serving.engine import Request
from npucli.llm.serving.load import Load, Outcome, Progress, burst_us, capacity_per_s, simulate
from npucli.llm.serving.memory import Account, account
from npucli.llm.serving.steps import StepCost
from npucli.units import format_size

# A larger batch is simulated in part, and scaled.
_MOST_SIMULATED = 20_000
_MOST_STAGES = 64


class Workload(Struct, frozen=True, kw_only=True):
    """`batch` requests that arrive together."""

    batch: int
    prompt_tokens: int
    output_tokens: int
    page_tokens: int
    # What a cache without pages must reserve for each request, not knowing when it will end.
    max_tokens: int
    precision: Precision

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.output_tokens


class MemoryNeed(Struct, frozen=True, kw_only=True):
    """On each device."""

    # The engine's share of the device, as far as that is free.
    available_bytes: int
    weight_bytes: int
    activation_bytes: int
    reserved_bytes: int
    # What the batch takes of the cache.
    kv_cache_bytes: int
    kv_bytes_per_token: int
    # What is left for the cache, and the tokens that one replica keeps in it.
    kv_cache_room_bytes: int
    kv_cache_tokens: int | None
    unpaged_kv_cache_bytes: int
    paging_saves_bytes: int
    needed_bytes: int
    # The most such requests whose caches fit at once, in all replicas.
    max_batch: int
    unpaged_max_batch: int


class Speed(Struct, frozen=True, kw_only=True):
    """In simulated time."""

    # For one prompt alone.
    first_token_ms: float
    # Halfway through the output, when the cache has its average length.
    next_token_ms: float
    # The share of that time that goes to exchanges between devices.
    link_share: float
    # Of the whole batch while it generates, and with reading the prompts counted too.
    tokens_per_s: float
    end_to_end_tokens_per_s: float
    batch_ms: float


class Serving(Struct, frozen=True, kw_only=True):
    model: str
    parameters: int
    active_parameters: int
    quantization: str | None
    chip: str
    device_count: int
    layout: Layout
    engine: Settings
    workload: Workload
    # The engine starts, and holds the whole batch. If not, `problem` says why.
    fits: bool
    problem: str | None
    # If it does not fit: the fewest idle devices of this chip on which it would.
    devices_needed: int | None
    memory: MemoryNeed
    speed: Speed | None
    load: Outcome | None = None
    # The most requests a second of that load that it can keep up with.
    capacity_requests_per_s: float | None = None
    # The same requests at rising rates, where a plot was asked for.
    curve: tuple[Outcome, ...] = ()
    notes: tuple[str, ...]


def start_problem(deployment: Deployment, memory: Account) -> str | None:
    """Why the engine would refuse to start."""
    share = f"{deployment.settings.memory_utilization:g} of each device"
    budget, fixed = format_size(memory.budget_bytes), format_size(memory.fixed_bytes)
    if memory.fixed_bytes >= memory.budget_bytes:
        return f"The engine takes {share}, {budget}, and needs {fixed} before any cache."
    if memory.budget_bytes > memory.free_bytes:
        most = 100 * memory.free_bytes // usable_bytes(deployment.hardware.chip) / 100
        lower = f" Try --memory-utilization {most:g}." if memory.cache_bytes else ""
        free = format_size(memory.free_bytes)
        return f"The engine takes {share}, {budget}, and only {free} is free.{lower}"
    if (longest := memory.longest_request(deployment.max_tokens)) < deployment.max_tokens:
        lower = f" Try --max-tokens {longest}." if longest else ""
        wanted = f"one request of {deployment.max_tokens:,} tokens"
        return f"The engine does not start unless its cache holds {wanted}.{lower}"
    return None


def _need(memory: Account, load: Workload, replicas: int) -> MemoryNeed:
    shape, batch = memory.shape, -(-load.batch // replicas)
    paged = shape.request_bytes(load.tokens)
    unpaged = max(load.max_tokens * shape.token_bytes + shape.state_bytes, 1)
    return MemoryNeed(
        available_bytes=memory.available_bytes,
        weight_bytes=memory.weight_bytes,
        activation_bytes=memory.activation_bytes,
        reserved_bytes=memory.reserved_bytes,
        kv_cache_bytes=batch * paged,
        kv_bytes_per_token=shape.token_bytes,
        kv_cache_room_bytes=memory.cache_bytes,
        kv_cache_tokens=memory.cache_tokens,
        unpaged_kv_cache_bytes=batch * unpaged,
        paging_saves_bytes=batch * (unpaged - paged),
        needed_bytes=memory.fixed_bytes + batch * paged,
        max_batch=memory.most_requests(load.tokens) * replicas,
        unpaged_max_batch=memory.cache_bytes // unpaged * replicas,
    )


def _speed(cost: StepCost, memory: Account, load: Workload) -> Speed:
    settings, layout = cost.deployment.settings, cost.deployment.layout
    batch = -(-load.batch // layout.dp)
    at_once = min(batch, settings.max_requests)
    halfway_us = cost.generating_us(load.prompt_tokens + load.output_tokens // 2)
    step_us = cost.step_us(at_once, at_once, at_once * halfway_us)
    requests = [Request(load.prompt_tokens, load.output_tokens)] * min(batch, _MOST_SIMULATED)
    batch_us = burst_us(cost, memory, requests) * batch / len(requests)
    return Speed(
        first_token_ms=burst_us(cost, memory, [Request(load.prompt_tokens, 1)]) / 1e3,
        next_token_ms=step_us / 1e3,
        link_share=cost.links_us(-(-at_once // layout.pp)) / step_us,
        tokens_per_s=load.batch * at_once / batch * 1e6 / step_us,
        end_to_end_tokens_per_s=load.batch * load.output_tokens * 1e6 / batch_us,
        batch_ms=batch_us / 1e3,
    )


def _problem(deployment: Deployment, memory: Account, load: Workload) -> str | None:
    most = memory.most_requests(load.tokens) * deployment.layout.dp
    too_many = f"The cache holds {most:,} such requests at once." if most < load.batch else None
    return start_problem(deployment, memory) or too_many


def _larger(deployment: Deployment) -> Iterator[Layout]:
    """Layouts by their size: ever more devices for each layer, and after that more stages."""
    model, splits = deployment.model, deployment.model.tensor_splits()
    yield from (Layout(tp) for tp in splits)
    yield from (Layout(splits[-1], pp) for pp in range(2, min(len(model.layers), _MOST_STAGES) + 1))


def _fewest_devices(deployment: Deployment, load: Workload) -> int | None:
    idle = Hardware.of_chip(deployment.hardware.chip)
    for layout in _larger(deployment):
        tried = replace(deployment, hardware=idle, layout=layout)
        if not _problem(tried, account(tried), load):
            return layout.devices
    return None


def size_up(
    deployment: Deployment, request: Request, batch: int = 1, *, is_loaded: bool = False
) -> Serving:
    """For so many such requests at once."""
    model, layout, settings = deployment.model, deployment.layout, deployment.settings
    load = Workload(
        batch=batch,
        prompt_tokens=request.prompt_tokens,
        output_tokens=request.output_tokens,
        page_tokens=settings.page_tokens,
        max_tokens=deployment.max_tokens,
        precision=deployment.precision,
    )
    deployment.require_length(load.tokens)
    memory = account(deployment)
    need, problem = _need(memory, load, layout.dp), _problem(deployment, memory, load)
    # An engine that only wants another setting still has a speed.
    speed = _speed(StepCost(deployment), memory, load) if batch <= need.max_batch else None
    return Serving(
        model=model.name,
        parameters=model.parameters,
        active_parameters=model.active_parameters,
        quantization=model.quantization,
        chip=deployment.hardware.chip.name,
        device_count=layout.devices,
        layout=layout,
        engine=settings,
        workload=load,
        fits=problem is None,
        problem=problem,
        devices_needed=_fewest_devices(deployment, load) if problem else None,
        memory=need,
        speed=speed,
        notes=(
            *notes(model, deployment.hardware, layout, is_timed=speed is not None),
            *(serving_notes(model, is_loaded=is_loaded) if speed else ()),
        ),
    )


def under_load(deployment: Deployment, load: Load, progress: Progress = lambda _: None) -> Serving:
    """The sizes are those of the load's longest request."""
    sized = size_up(deployment, load.longest, is_loaded=True)
    if sized.speed is None:
        return sized
    cost, memory, replicas = StepCost(deployment), account(deployment), deployment.layout.dp
    return structs.replace(
        sized,
        load=simulate(cost, memory, load, replicas, progress),
        capacity_requests_per_s=replicas * capacity_per_s(cost, memory, load.requests),
    )
