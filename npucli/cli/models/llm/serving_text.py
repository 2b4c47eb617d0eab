"""What `npu llm` prints."""

from npucli.cli.render import Cell, draw, fields, table
from npucli.llm.serving.load import Outcome, Spread
from npucli.llm.serving.sizing import Serving
from npucli.text import counted
from npucli.units import format_size


def parameter_count(parameters: int) -> str:
    units = ((1e12, "trillion"), (1e9, "billion"), (1e6, "million"))
    unit, word = next((each for each in units if parameters >= each[0]), units[-1])
    return f"{parameters / unit:.3g} {word}"


def _model(result: Serving) -> str:
    size = f"{parameter_count(result.parameters)} parameters"
    if result.active_parameters < result.parameters:
        size += f", {parameter_count(result.active_parameters)} active"
    return f"{result.model} ({size}, {result.quantization or result.workload.precision})"


def _place(result: Serving) -> str:
    layout = result.layout
    told = f" ({layout})" if layout.tp < layout.devices or layout.ep > 1 else ""
    return f"{result.device_count} x {result.chip}{told}"


def subject(result: Serving) -> str:
    return f"{result.model} on {_place(result)}"


def _verdict(result: Serving) -> str:
    if result.fits:
        return f"{_model(result)} fits on {_place(result)}."
    needed = result.devices_needed
    remedy = f" It would fit on {counted(needed, 'idle device')}." if needed else ""
    return f"{_model(result)} does not fit on {_place(result)}.\n{result.problem}{remedy}"


def _asked(load: Outcome) -> str:
    if load.concurrency:
        return counted(load.concurrency, "client")
    if load.rate is None:
        return "as traced"
    return "all at once" if load.rate == float("inf") else f"{load.rate:g} a second"


def _memory_rows(result: Serving) -> list[tuple[Cell, ...]]:
    need = result.memory
    rest = need.needed_bytes - need.kv_cache_bytes
    sizes = {
        "Weights": (need.weight_bytes,) * 2,
        "Activations": (need.activation_bytes,) * 2,
        "Runtime": (need.reserved_bytes,) * 2,
        "KV cache": (need.kv_cache_bytes, need.unpaged_kv_cache_bytes),
        "Needed": (need.needed_bytes, rest + need.unpaged_kv_cache_bytes),
        f"Available at {result.engine.memory_utilization:g}": (need.available_bytes,) * 2,
    }
    rows: list[tuple[Cell, ...]] = [(name, *map(format_size, two)) for name, two in sizes.items()]
    return [*rows, ("Largest batch", need.max_batch, need.unpaged_max_batch)]


def _cache_line(result: Serving) -> tuple[str, str]:
    need = result.memory
    tokens = "" if need.kv_cache_tokens is None else f", or {need.kv_cache_tokens:,} tokens"
    return "Room for the cache", f"{format_size(need.kv_cache_room_bytes)} a device{tokens}"


def _batch_lines(result: Serving) -> list[tuple[str, str]]:
    load, speed = result.workload, result.speed
    lengths = f"{load.prompt_tokens} tokens in and {load.output_tokens} out"
    lines = [_cache_line(result), ("Requests", f"{load.batch} at once, {lengths}")]
    if speed:
        links = f", {speed.link_share:.0%} of it on links" if speed.link_share else ""
        generating = f"{speed.tokens_per_s:,.1f} once the prompts are read"
        lines += [
            ("First token", f"{speed.first_token_ms:,.1f} ms simulated, for one prompt"),
            ("Next token", f"{speed.next_token_ms:,.2f} ms simulated{links}"),
            ("Tokens a second", f"{speed.end_to_end_tokens_per_s:,.1f} simulated, or {generating}"),
        ]
    return lines


def _load_lines(result: Serving, load: Outcome) -> list[tuple[str, str]]:
    capacity = result.capacity_requests_per_s or 0
    is_overloaded = load.rate is not None and capacity < load.rate < float("inf")
    warning = ". The rate is above that, so the queue grows without end" if is_overloaded else ""
    hits = f", {load.prefix_hit_share:.0%} of prompt tokens found" if load.prefix_hit_share else ""
    peak = f"{load.peak_running} requests at once and {load.peak_cache_share:.0%} of the cache"
    return [
        _cache_line(result),
        ("Requests", f"{load.requests:,}, {_asked(load)}, over {load.duration_s:,.1f} s simulated"),
        ("Output tokens", f"{load.output_tokens_per_s:,.1f} a second"),
        ("Capacity", f"{capacity:.3g} requests a second{warning}"),
        ("At the peak", f"{peak}; {counted(load.preemptions, 'preemption')}{hits}"),
    ]


def _spread_row(name: str, spread: Spread) -> list[str]:
    return [name, *(f"{ms:,.1f}" for ms in (spread.mean, spread.p50, spread.p90, spread.p99))]


def draw_one(result: Serving) -> None:
    if (load := result.load) is None:
        memory = table(["On each device", ">Paged", ">Unpaged"], _memory_rows(result))
        draw(_verdict(result), memory, fields(_batch_lines(result)))
        return
    spreads = {
        "First token": load.ttft_ms,
        "Each later token": load.tpot_ms,
        "Whole request": load.latency_ms,
    }
    rows = [_spread_row(name, spread) for name, spread in spreads.items() if spread]
    latencies = table(["Simulated ms", ">Mean", ">p50", ">p90", ">p99"], rows)
    draw(_verdict(result), latencies, fields(_load_lines(result, load)))


def _fits(result: Serving) -> str:
    refusal = f"no, needs {result.devices_needed}" if result.devices_needed else "no"
    return "yes" if result.fits else refusal


def _batch_row(result: Serving) -> list[Cell]:
    speed, need = result.speed, result.memory
    times = speed and (speed.first_token_ms, speed.next_token_ms, speed.end_to_end_tokens_per_s)
    sizes: list[Cell] = [format_size(need.needed_bytes), need.max_batch]
    figures = [f"{figure:,.1f}" for figure in times] if times else [None] * 3
    return [result.workload.batch, _fits(result), *sizes, *figures]


def _load_row(result: Serving) -> list[Cell]:
    if (load := result.load) is None:
        return [None, _fits(result), *[None] * 5]
    later = (load.tpot_ms.p50, load.tpot_ms.p99) if load.tpot_ms else (None, None)
    figures = (load.ttft_ms.p50, load.ttft_ms.p99, *later, load.output_tokens_per_s)
    return [_asked(load), _fits(result), *(None if f is None else f"{f:,.1f}" for f in figures)]


def draw_comparison(results: list[Serving], labels: list[str]) -> None:
    load = results[0].workload
    tokens = f"{load.prompt_tokens} tokens in and {load.output_tokens} out"
    if any(each.load for each in results):
        row, tokens = _load_row, f"up to {tokens}"
        headers = [">Load", "Fits", ">First p50", ">First p99", ">Next p50", ">Next p99"]
        legend = "First and Next are the ms to the first token and for each later one."
    else:
        row = _batch_row
        headers = [">Batch", "Fits", ">Needed", ">Most", ">First ms", ">Next ms"]
        legend = "Needed is memory on each device, and Most the largest batch that fits."
    pairs = zip(results, labels, strict=True)
    rows = [[f"{each.device_count} x {label}", *row(each)] for each, label in pairs]
    draw(
        f"{_model(results[0])}: {tokens}, simulated",
        table(["Devices", *headers, ">Tokens/s"], rows),
        f"{legend}\nTokens/s is all output over all the time, with the prompts'.",
    )
