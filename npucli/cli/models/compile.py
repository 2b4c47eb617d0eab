"""`npu compile`."""

import os
from typing import TYPE_CHECKING

import click

from npucli.cli.app import was_given
from npucli.cli.base import App, command
from npucli.cli.models.options import batch_option, model_options
from npucli.cli.options import COUNT
from npucli.cli.outputs import Output, claim_output
from npucli.host.outputs import Kind
from npucli.text import counted, plain
from npucli.units import format_size

if TYPE_CHECKING:
    from npucli.compiler.explain import Summary
    from npucli.compiler.options import Options
    from npucli.compiler.targets import Target


@command()
@model_options
@batch_option
@click.option("--chip", metavar="NAME", help="A chip's name or file.  [default: the server's]")
@click.option(
    "-o",
    "--output",
    type=Output(Kind.COMPILED_MODEL, Kind.ONNX_EXPORT),
    metavar="FILE",
    help="Where to write it.  [default: NAME.npum, or none with --explain or --emit]",
)
@click.option("--explain", is_flag=True, help="Show what each pass did, and the implementations.")
@click.option(
    "--emit",
    type=click.Choice(["graph", "instructions"], case_sensitive=False),
    help="Print the final graph, or each kernel's instructions.",
)
@click.option(
    "--limit",
    type=COUNT,
    default=40,
    show_default=True,
    metavar="N",
    help="Instructions to print for each kernel.",
)
def compile_(
    app: App,
    target: "Target",
    options: "Options",
    batch: int | None,
    chip: str | None,
    output: str | None,
    explain: bool,
    emit: str | None,
    limit: int,
) -> None:
    """Compile a model for one chip and fixed shapes, into a file for `run` and `profile`.

    TARGET and OPERAND are as in `npu run`. An output whose name ends in .onnx gets the model
    itself, before any pass, so that a built-in one can run elsewhere.

    Examples:
        npu compile model.onnx --shape input_ids=1,128 -o model.npum
        npu compile resnet50 --chip 310P3 --explain
        npu compile matmul+relu 1024x512 512x256 --emit instructions
    """
    from dataclasses import replace

    from msgspec import structs

    from npucli.catalog.atc import atc_warnings
    from npucli.catalog.chips import load_chip
    from npucli.compiler.explain import graph_lines, instruction_lines, summarise
    from npucli.compiler.stored import SUFFIX, save_model
    from npucli.compiler.targets import open_target

    if was_given("limit") and emit != "instructions":
        raise click.UsageError("--limit needs --emit instructions.")
    if output is None and not explain and not emit:
        name = os.path.basename(target.name.rstrip(os.sep))
        output = (os.path.splitext(name)[0] if os.path.isfile(target.name) else name) + SUFFIX
        claim_output(output, Kind.COMPILED_MODEL)
    source = open_target(replace(target, batch=batch))
    chosen = load_chip(chip) if chip else app.server.devices.definition().chip
    if chip and chosen.note and not app.json:
        app.note(f"note: {chosen.note}")
    model = source.compile(chosen, options)
    lines = graph_lines(model) if emit == "graph" else instruction_lines(model, limit)
    summary = summarise(model, output, list(lines) if emit else None)
    summary = structs.replace(summary, warnings=atc_warnings(source.operators))
    for warning in summary.warnings:
        app.note(f"warning: {warning}")
    if output and output.lower().endswith(".onnx"):
        from npucli.compiler.frontend.exporter import save_onnx

        save_onnx(source.graph, output)
    elif output:
        save_model(model, output, force=True)  # It was checked before the work.
    app.show(summary, lambda summary: _render(summary, explain))


def _render(summary: "Summary", explain: bool) -> None:
    from npucli.cli.render import draw, fields, table

    if summary.listing is not None:
        click.echo("\n".join(map(plain, summary.listing)))
        if not explain:
            return
    units = ", ".join(f"{count} {unit}" for unit, count in summary.launches_by_unit.items())
    reuse = (
        f"{format_size(summary.arena_bytes)}, for {format_size(summary.tensor_bytes)} of tensors"
    )
    evicted = counted(summary.evictions, "tensor")
    pinned = f"{format_size(summary.on_chip_bytes)} pinned, {evicted} evicted"
    preferring = ", preferring precision" * (summary.prefer == "precision")
    facts = {
        "Model": summary.model,
        "Compiled for": f"{summary.chip}, {summary.precision}, -O {summary.level}{preferring}",
        "Launches": f"{summary.launches} ({units})" if units else "0",
        "Device time": f"{summary.time_ms:.3f} ms simulated",
        "Weights": format_size(summary.weight_bytes),
        "Arena": reuse,
        "On chip": pinned if summary.on_chip_bytes else None,
        "On the host's CPU": ", ".join(summary.fallbacks),
        "Written to": summary.output,
    }
    parts = [fields((label, value) for label, value in facts.items() if value)]
    if explain:
        rows = [
            (
                p.name,
                "off" if p.changes is None else p.changes,
                p.nodes_before,
                p.nodes_after,
                p.summary,
            )
            for p in summary.passes
        ]
        parts.append(table(["Pass", ">Changes", ">Nodes", ">After", "~What it does"], rows))
        chosen = [
            (c.operator, c.implementation, len(c.nodes), c.suits) for c in summary.implementations
        ]
        if chosen:
            parts.append(table(["Operator", "Implementation", ">Nodes", "~It is for"], chosen))
    draw(*parts)
