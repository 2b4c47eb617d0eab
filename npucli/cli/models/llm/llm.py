"""`npu llm`."""

import math
from typing import TYPE_CHECKING

import click

from npucli.cli.app import was_given
from npucli.cli.base import App, command_with
from npucli.cli.models.llm import options
from npucli.cli.models.llm.options import Site, Traffic
from npucli.cli.models.llm.plan import plan
from npucli.cli.models.llm.serve import serve
from npucli.cli.models.llm.train import train
from npucli.cli.models.profiling.cases import MAX_CASES, batch_sizes, tell_notes, words
from npucli.cli.options import Number
from npucli.cli.outputs import Output
from npucli.cli.progress import progress
from npucli.host.outputs import Kind

if TYPE_CHECKING:
    from npucli.catalog.architectures import Architecture
    from npucli.llm.serving.deployment import Deployment, Settings
    from npucli.llm.serving.engine import Request
    from npucli.llm.serving.load import Load
    from npucli.llm.serving.sizing import Serving

_REQUESTS, _ROUNDS = 1000, 4
_MOST = Number(1, 1_000_000)
_RATE = Number(1e-6, 1e9)


@command_with(plan, train, serve)
@options.model_options
@options.site_options
@options.traffic_options
@click.option(
    "--batch", "batches", multiple=True, metavar="SIZES", help="Requests at once.  [default: 1]"
)
@click.option("--rate", "rates", multiple=True, metavar="R", help="Requests a second, or inf.")
@click.option(
    "--concurrency", "clients", multiple=True, metavar="C", help="Clients who wait for each answer."
)
@options.count("--requests", f"How many to simulate.  [default: {_REQUESTS}]", kind=_MOST)
@click.option(
    "--plot", type=Output(Kind.LATENCY_PLOT), metavar="FILE.svg", help="Draw latency against load."
)
@options.engine_options
def llm(
    app: App,
    model: "Architecture",
    site: Site,
    traffic: Traffic,
    settings: "Settings",
    batches: tuple[str, ...],
    rates: tuple[str, ...],
    clients: tuple[str, ...],
    requests: int | None,
    plot: str | None,
) -> None:
    """Say whether a language model fits, and how fast it serves.

    CONFIG is the model's config.json, its folder, or its name on Hugging Face; no weights are
    needed. It runs on device 0, unless -i or --chip says otherwise, under an engine like vLLM.
    The load is a --batch, a --rate, a --concurrency or a --trace. Lists such as 1,8,32 are
    compared.

    Examples:
        echo '{"model_type": "llama", "hidden_size": 4096, "num_hidden_layers": 32,
          "intermediate_size": 11008, "vocab_size": 32000}' > config.json
        npu llm config.json -i 0-1 --batch 32
        npu llm config.json --chip 310P3,910B3 --devices 2 --batch 1,16
        npu llm config.json --chip A2 --rate 4 --plot latency.svg
    """
    from npucli.cli.models.llm import serving_text
    from npucli.llm.serving.deployment import Deployment

    loads = _loads(traffic, rates, clients, requests, is_plotted=plot is not None)
    if loads and batches:
        raise click.UsageError("--batch does not go with a rate, a concurrency, a trace or a plot.")
    if not loads and traffic.requests[0].prefix:
        raise click.UsageError("--prefix-tokens needs a --rate or a --concurrency.")
    if traffic.seed and not (rates or plot):
        raise click.UsageError("--seed needs the random arrivals of a --rate or a --plot.")
    sizes = batch_sizes(batches) or [1]
    cases = len(site.hardware) * len(loads or sizes)
    if cases > (1 if plot else MAX_CASES):
        raise click.UsageError(f"That is {cases} cases, of at most {1 if plot else MAX_CASES}.")
    places = [Deployment(model, each, site.layout, settings) for each in site.hardware.values()]
    if loads:
        found = _under_loads(places, loads, traffic.notes, plot)
    else:
        found = [_batch(place, traffic, size) for place in places for size in sizes]
    if found[1:]:
        labels = [label for label in site.hardware for _ in loads or sizes]
        app.show({"estimates": found}, lambda _: serving_text.draw_comparison(found, labels))
    else:
        app.show(found[0], serving_text.draw_one)
    tell_notes(app, [(e.chip if places[1:] else "", note) for e in found for note in e.notes])
    if plot and not found[0].curve:
        app.note(f"note: {plot} was not written, since no request can run.")


def _loads(
    traffic: Traffic,
    rates: tuple[str, ...],
    clients: tuple[str, ...],
    count: int | None,
    *,
    is_plotted: bool,
) -> "list[Load]":
    from npucli.llm.serving.load import Load

    def requests(usual: int) -> list["Request"]:
        return traffic.requests[:count] if traffic.is_trace else traffic.requests * (count or usual)

    if rates and clients:
        raise click.UsageError("Give --rate or --concurrency, not both.")
    if rates:
        numbers = [math.inf if word.lower() == "inf" else _RATE(word) for word in words(rates)]
        return [Load(requests(_REQUESTS), rate, seed=traffic.seed) for rate in numbers]
    if clients:
        counts = [_MOST(word) for word in words(clients)]
        return [Load(requests(max(_REQUESTS, _ROUNDS * each)), None, each) for each in counts]
    if traffic.is_trace:
        return [Load(requests(_REQUESTS), seed=traffic.seed)]
    # With no pace given, all come at once.
    return [Load(requests(_REQUESTS), math.inf, seed=traffic.seed)] if count or is_plotted else []


def _batch(deployment: "Deployment", traffic: Traffic, size: int) -> "Serving":
    from dataclasses import replace

    from msgspec import structs

    from npucli.llm.serving.sizing import size_up

    settings, each = deployment.settings, -(-size // deployment.layout.dp)
    if each > settings.max_requests and not was_given("max_requests"):
        deployment = replace(deployment, settings=structs.replace(settings, max_requests=each))
    return size_up(deployment, traffic.requests[0], size)


def _under_loads(
    places: "list[Deployment]", loads: "list[Load]", notes: tuple[str, ...], plot: str | None
) -> "list[Serving]":
    from msgspec import structs

    from npucli.cli.models.llm.serving_text import subject
    from npucli.host.writing import write_file
    from npucli.llm.serving import curve
    from npucli.llm.serving.sizing import under_load

    runs = len(places) * (1 + len(curve.SHARES) if plot else 1)
    total = runs * sum(len(load.requests) for load in loads)
    with progress("Simulating requests", total) as advance:
        found = [under_load(place, load, advance) for place in places for load in loads]
        if plot and (capacity := found[0].capacity_requests_per_s):
            points = tuple(curve.sweep(places[0], loads[0], capacity, advance))
            found = [structs.replace(found[0], curve=points)]
            write_file(plot, curve.plot(subject(found[0]), points).encode())
    return [structs.replace(each, notes=(*notes, *each.notes)) for each in found]
