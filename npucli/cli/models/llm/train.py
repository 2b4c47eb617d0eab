"""`npu llm train`."""

from typing import TYPE_CHECKING

import click

from npucli.cli.base import App, command
from npucli.cli.models.llm import options
from npucli.cli.models.llm.options import Site
from npucli.cli.models.profiling.cases import tell_notes
from npucli.cli.options import Number
from npucli.units import format_size

if TYPE_CHECKING:
    from npucli.catalog.architectures import Architecture
    from npucli.llm.training.estimate import Training
    from npucli.llm.training.run import Recompute

_SEQUENCE = 4096
# Enough for the bubble to be about a twentieth of a step.
_MICRO_BATCHES_PER_STAGE = 16


@command()
@options.model_options
@options.training_site_options
@options.count("--sequence", f"Tokens in a sample.  [default: {_SEQUENCE}]", default=_SEQUENCE)
@options.count("--micro-batch", "Samples that a replica takes at once.  [default: 1]", default=1)
@options.count("--global-batch", "Samples in a step.  [default: enough to fill the pipeline]")
@click.option(
    "--recompute",
    type=options.choice("none", "selective", "full"),
    default="none",
    help="Compute again norms and activations, or whole layers.  [default: none]",
)
@click.option("--lora", type=Number(1, 4096), metavar="RANK", help="Train only adapters.")
@click.option(
    "--zero",
    type=Number(0, 3),
    default=1,
    help="Replicas share the optimiser (1), gradients (2) and weights (3).  [default: 1]",
)
def train(
    app: App,
    model: "Architecture",
    site: Site,
    sequence: int,
    micro_batch: int,
    global_batch: int | None,
    recompute: "Recompute",
    lora: int | None,
    zero: int,
) -> None:
    """Say whether a training run fits, and how fast it goes.

    `npu job start --plan` takes the JSON, and runs such a job on the server.

    Examples:
        echo '{"model_type": "llama", "num_hidden_layers": 32}' > config.json
        npu llm train config.json --chip A2 --tp 2 --pp 2 --dp 4 --global-batch 256
        npu llm train config.json --chip A2 --lora 16 --recompute full
    """
    from npucli.llm.training.estimate import estimate_training
    from npucli.llm.training.run import Recipe, Run

    layout = site.layout
    filling = _MICRO_BATCHES_PER_STAGE * layout.pp if layout.pp > 1 else 1
    recipe = Recipe(
        sequence=sequence,
        micro_batch=micro_batch,
        global_batch=global_batch or micro_batch * layout.dp * filling,
        recompute=recompute,
        lora=lora,
        zero=zero,
    )
    found = [estimate_training(Run(model, each, layout, recipe)) for each in site.hardware.values()]
    if found[1:]:
        app.show({"estimates": found}, lambda _: _draw_comparison(found, list(site.hardware)))
    else:
        app.show(found[0], _draw)
    tell_notes(app, [(e.chip if found[1:] else "", note) for e in found for note in e.notes])


def _draw(result: "Training") -> None:
    from npucli.cli.models.llm.serving_text import parameter_count
    from npucli.cli.render import draw, fields, table

    memory, time, recipe = result.memory, result.time, result.recipe
    sizes = {
        "Weights": memory.weight_bytes,
        "Gradients": memory.gradient_bytes,
        "Optimiser": memory.optimizer_bytes,
        "Activations": memory.activation_bytes,
        "Runtime": memory.reserved_bytes,
        "Needed": memory.needed_bytes,
        "Available": memory.available_bytes,
    }
    times = {
        "Forward": time.forward_ms,
        "Backward": time.backward_ms,
        "Recomputation": time.recompute_ms,
        "Exchanges in layers": time.tensor_parallel_ms,
        "Between stages": time.pipeline_ms,
        "Pipeline bubble": time.bubble_ms,
        "Between replicas": time.data_parallel_ms,
        "Optimiser": time.optimizer_ms,
        "Step": result.step_ms,
    }
    adapters = f", {parameter_count(result.trained_parameters)} in adapters" if recipe.lora else ""
    what = f"Training {result.model} ({parameter_count(result.parameters)} parameters{adapters})"
    place = f"{result.device_count} x {result.chip} ({result.layout})"
    remedy = f" It would with {result.fits_with}." if result.fits_with else ""
    each = f"{result.tokens_per_s_per_device:,.0f} on each device"
    shares = [
        (name, f"{ms:,.1f}", f"{ms / result.step_ms:.0%}") for name, ms in times.items() if ms
    ]
    draw(
        f"{what} {'fits' if result.fits else 'does not fit'} on {place}.{remedy}",
        table(
            ["On the fullest device", ">Memory"], [(k, format_size(v)) for k, v in sizes.items()]
        ),
        table(["Simulated", ">ms", ">Share"], shares),
        fields(
            [
                ("A step", f"{recipe.global_batch:,} x {recipe.sequence:,} tokens"),
                ("Tokens a second", f"{result.tokens_per_s:,.0f} simulated, {each}"),
                ("MFU", f"{result.mfu:.1%} of the cubes' peak"),
            ]
        ),
    )


def _draw_comparison(results: "list[Training]", labels: list[str]) -> None:
    from npucli.cli.render import draw, table

    rows = [
        (
            f"{each.device_count} x {label}",
            "yes" if each.fits else "no",
            format_size(each.memory.needed_bytes),
            f"{each.step_ms:,.1f}",
            f"{each.tokens_per_s_per_device:,.0f}",
            f"{each.mfu:.1%}",
        )
        for each, label in zip(results, labels, strict=True)
    ]
    headers = ["Devices", "Fits", ">Needed", ">Step ms", ">Tokens/s each", ">MFU"]
    draw(f"Training {results[0].model} ({results[0].layout}), simulated", table(headers, rows))
