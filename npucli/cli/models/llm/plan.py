"""`npu llm plan`."""

from typing import TYPE_CHECKING

import click
from msgspec import Struct

from npucli.cli.base import App, command
from npucli.cli.models.llm import options
from npucli.cli.models.llm.options import Traffic
from npucli.cli.models.profiling.cases import chip_names, chip_option, tell_notes
from npucli.cli.options import SPAN, Number
from npucli.cli.progress import progress

if TYPE_CHECKING:
    from npucli.catalog.architectures import Architecture
    from npucli.llm.serving.deployment import Settings
    from npucli.llm.serving.planning import Goal, Plan, Rejection, Statistic

# A target above this was surely meant in milliseconds.
_MOST_TPOT_US = 5_000_000


class Plans(Struct, frozen=True):
    model: str
    goal: "Goal"
    # The fewest devices first.
    plans: "list[Plan]"
    rejected: "list[Rejection]"
    notes: list[str]


@command()
@options.model_options
@chip_option
@click.option(
    "--rate", type=Number(1e-6, 1e6), required=True, metavar="R", help="Requests a second."
)
@click.option("--ttft", type=SPAN, metavar="T", help="The longest to the first token, as in 2s.")
@click.option("--tpot", type=SPAN, metavar="T", help="The longest for a later one, as in 50ms.")
@click.option(
    "--statistic",
    type=options.choice("mean", "p50", "p90", "p99"),
    default="p99",
    help="What the targets bound.  [default: p99]",
)
@options.count(
    "--max-devices",
    "The most to use.  [default: 256]",
    "--devices",
    kind=options.DEVICES,
    default=256,
)
@options.traffic_options
@options.engine_options
def plan(
    app: App,
    model: "Architecture",
    chips: tuple[str, ...],
    rate: float,
    ttft: int | None,
    tpot: int | None,
    statistic: "Statistic",
    max_devices: int,
    traffic: Traffic,
    settings: "Settings",
) -> None:
    """Find the fewest devices that serve a rate within latency targets.

    It plans for idle devices of the server's chip, unless --chip names others.

    Examples:
        echo '{"model_type": "qwen3", "num_key_value_heads": 8}' > config.json
        npu llm plan config.json --chip A2 --rate 20 --ttft 1s --tpot 50ms
    """
    from npucli.catalog.chips import load_chip
    from npucli.llm import evidence
    from npucli.llm.hardware import Hardware
    from npucli.llm.serving.deployment import Deployment
    from npucli.llm.serving.load import Load
    from npucli.llm.serving.planning import Goal, Plan, ranked, try_layouts

    if tpot and tpot > _MOST_TPOT_US:
        raise click.UsageError("--tpot needs its unit, as in 50ms: a bare number is seconds.")
    goal = Goal(
        rate=rate,
        ttft_ms=ttft and ttft / 1e3,
        tpot_ms=tpot and tpot / 1e3,
        statistic=statistic,
        max_devices=max_devices,
    )
    named = [load_chip(name) for name in chip_names(chips)]
    named = named or [app.server.devices.definition().chip]
    places = [Deployment(model, Hardware.of_chip(chip), settings=settings) for chip in named]
    load = Load(traffic.requests, seed=traffic.seed)
    trials = (trial for place in places for trial in try_layouts(place, load, goal))
    tried = []
    with progress("Trying layouts", None) as advance:
        for trial in trials:
            tried.append(trial)
            advance(1)
    plans = ranked([each for each in tried if isinstance(each, Plan)])
    best = plans[0].layout if plans else places[0].layout
    told = (note for each in places for note in evidence.notes(model, each.hardware, best))
    rejected = [each for each in tried if not isinstance(each, Plan)]
    notes = [*traffic.notes, *dict.fromkeys(told), *evidence.serving_notes(model, is_loaded=True)]
    is_cramped = any(each.lacks_context and each.layout.devices < best.devices for each in rejected)
    if is_cramped and not settings.max_tokens:
        longest = f"the model's longest request, of {model.max_tokens:,} tokens"
        notes.append(f"Smaller layouts cannot hold {longest}. --max-tokens may save devices.")
    app.show(Plans(model.name, goal, plans, rejected, notes), _draw)
    tell_notes(app, [("", note) for note in notes])


def _draw(found: Plans) -> None:
    from npucli.cli.render import draw, table

    goal, which = found.goal, found.goal.statistic
    targets = {"to the first token": goal.ttft_ms, "for each later one": goal.tpot_ms}
    within = " and ".join(f"{ms:g} ms {name}" for name, ms in targets.items() if ms)
    asked = f"{goal.rate:g} request{'s' * (goal.rate != 1)} a second"
    asked += f" within {within} ({which})" if within else ""
    if not found.plans:
        refusal = f"No layout of up to {goal.max_devices} devices serves {found.model} at {asked}."
        rows = [(each.chip, str(each.layout), each.reason) for each in found.rejected]
        draw(refusal, table(["Chip", "A replica", "~Why not"], rows))
        return
    figures = [
        [
            f"{each.device_count} x {each.chip}",
            str(each.layout),
            f"{getattr(each.load.ttft_ms, which):,.1f}",
            f"{getattr(each.load.tpot_ms, which):,.1f}" if each.load.tpot_ms else None,
            f"{each.capacity_requests_per_s:.3g}",
        ]
        for each in found.plans
    ]
    best = found.plans[0]
    servers = f"Start {best.servers} servers, each" if best.servers > 1 else "Start it"
    draw(
        f"{best.device_count} x {best.chip} serve {found.model} at {asked}, simulated.",
        table(["Devices", "Layout", ">First ms", ">Next ms", ">Most a second"], figures),
    )
    click.echo(f"\n{servers} with:\nvllm serve MODEL {best.engine_flags}")
    if best.nodes > best.servers:
        click.echo(f"It takes {best.nodes} nodes, so add vLLM's flags for their addresses.")
