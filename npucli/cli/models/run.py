"""`npu run`."""

from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from typing import TYPE_CHECKING, Any

import click

from npucli.cli.base import App, command
from npucli.cli.models.options import (
    batch_option,
    files_of,
    model_options,
    run_devices,
    sharing_options,
)
from npucli.cli.models.scripts import Script, or_script
from npucli.cli.options import DURATION, SIZE, Number, device_option
from npucli.cli.outputs import Output, is_forced
from npucli.host.outputs import Kind
from npucli.text import counted
from npucli.units import SECOND, format_size

if TYPE_CHECKING:
    from npucli.compiler.options import Options
    from npucli.compiler.targets import Target
    from npucli.profiler.report import Profile
    from npucli.runtime.report import RunReport
    from npucli.server import Server, Which


def _run_script(app: App, script: Script, chip: str | None) -> None:
    if chip and script.devices is not None:
        raise click.UsageError("A script with --chip sees all eight devices, so it takes no -i.")
    with _server(app, chip) as server:
        app.show(script.run(app, server), _render_script)


def _server(
    app: App, chip: str | None, devices: "Which" = None
) -> "AbstractContextManager[Server]":
    if chip is None:
        return nullcontext(app.server)
    from npucli.catalog.servers import MAX_DEVICES
    from npucli.runtime.private import USUAL_DEVICES, server_of

    needed = max(devices) + 1 if isinstance(devices, list) else 0
    return server_of(chip, min(max(needed, USUAL_DEVICES), MAX_DEVICES))


@command()
@or_script(_run_script, ("chip",))
@model_options
@batch_option
@device_option("first")
@click.option(
    "--chip", metavar="NAME", help="Run on healthy chips of this kind, and leave the server alone."
)
@click.option(
    "-o", "--output", type=Output(Kind.ARRAYS), metavar="FILE.npz", help="Save the outputs."
)
@click.option(
    "--seed",
    type=Number(0, 1 << 32),
    default=0,
    metavar="N",
    help="For inputs that are not given.",
)
@click.option("--exact", is_flag=True, help="Interpret the instructions tile by tile.")
@sharing_options
@click.option("--cache", is_flag=True, help="Reuse kernel results from earlier runs.")
@click.option(
    "--cache-file",
    type=Output(Kind.TOLD_BY_READER),
    metavar="FILE",
    help="Use the cache in this file.",
)
@click.option("--cache-size", type=SIZE, help="Use the cache, up to this size.  [default: 1G]")
@click.option(
    "--checkpoint",
    type=Output(Kind.TOLD_BY_READER),
    metavar="FILE",
    help="Save progress here, and resume from it.",
)
@click.option("--checkpoint-every", type=DURATION, help="In wall time.  [default: 1s]")
@click.option("--trace", is_flag=True, help="Follow the longest operator through every layer.")
@click.option("--trace-operator", metavar="NAME", help="Follow this one.")
def run(
    app: App,
    target: "Target",
    options: "Options",
    batch: int | None,
    devices: "Which",
    chip: str | None,
    output: str | None,
    seed: int,
    **how: Any,
) -> None:
    """Compute a model's real results on a device, and report its simulated time.

    TARGET is an ONNX file, a compiled model, an instruction program (.toml), a built-in model such
    as resnet50 or bert-base, or a chain of kernels. An OPERAND is a shape (seeded random data), a
    .npy file, or a buffer's handle (buf-3, or buf-3:1024x512:float16 for raw bytes).

    A TARGET that ends in .py is a PyTorch script, which gets torch_npu and the words after --.

    Examples:
        npu run matmul+relu 1024x512 512x256
        npu run resnet50 --batch 8 -i 0-3
        npu run bert-base --chip 310P3 --dim sequence=64
        npu run model.onnx --input input_ids=ids.npy --output out.npz
        npu run train.py -- --epochs 2
        npu run conv2d+relu --exact --trace
    """
    from dataclasses import replace

    from npucli.compiler.targets import open_target
    from npucli.compiler.values import write_arrays
    from npucli.profiler.evidence import borrowed
    from npucli.runtime.context import Context
    from npucli.runtime.executor import Executor

    with ExitStack() as stack:
        server = stack.enter_context(_server(app, chip, devices))
        ids = run_devices(app, devices) if chip is None else server.devices.select(devices)
        if (how["parallel"] or how["collective"]) and len(ids) == 1:
            message = "--parallel and --collective need several devices, as in -i 0-3."
            raise click.UsageError(message)
        running = server.contexts.conditions(ids[0]).chip
        source = open_target(replace(target, batch=batch))
        source.check_values()
        model = source.compile(running, options)
        settings = _settings(stack, **how)
        contexts = [
            stack.enter_context(Context(device, server=server, name="npu-run", renumber=False))
            for device in ids
        ]
        executor = stack.enter_context(Executor(model, contexts, **settings))
        outputs = executor.run(source.feeds(seed))
    if output:
        write_arrays(output, outputs)
    report = executor.last_run
    assert report is not None
    if source.seeded and not source.graph.bare and files_of(target) and not app.json:
        more = f" and {len(source.seeded) - 8} more" * (len(source.seeded) > 8)
        app.note(f"note: seeded random data stood in for {', '.join(source.seeded[:8])}{more}.")
    if caveat := borrowed(executor.context.chip):
        app.note(f"note: {caveat}")
    _warn(app, report)
    app.show(report, _render)


def _settings(
    stack: ExitStack,
    *,
    exact: bool,
    parallel: str | None,
    collective: str | None,
    cache: bool,
    cache_file: str | None,
    cache_size: int | None,
    checkpoint: str | None,
    checkpoint_every: int | None,
    trace: bool,
    trace_operator: str | None,
) -> dict[str, Any]:
    from npucli.runtime.cache import DEFAULT_LIMIT_BYTES, ResultCache
    from npucli.runtime.checkpoint import Checkpoint

    if checkpoint_every is not None and not checkpoint:
        raise click.UsageError("--checkpoint-every needs --checkpoint.")
    settings: dict[str, Any] = {"exact": exact, "parallel": parallel or "auto"}
    settings["collective"] = collective or "auto"
    if cache or cache_file or cache_size is not None:
        limit_bytes = DEFAULT_LIMIT_BYTES if cache_size is None else cache_size
        settings["cache"] = stack.enter_context(closing(ResultCache(cache_file, limit_bytes)))
    if checkpoint:
        interval_us = SECOND if checkpoint_every is None else checkpoint_every
        settings["checkpoint"] = Checkpoint(checkpoint, interval_us / SECOND, force=is_forced())
    if trace or trace_operator:
        settings["trace"] = trace_operator or True
    return settings


def _warn(app: App, report: "RunReport") -> None:
    if report.overflow:
        app.note(f"warning: {report.overflow} Try --precision bf16 or fp32.")
    if report.fallbacks:
        kinds = ", ".join(dict.fromkeys(fallback.type for fallback in report.fallbacks))
        cost_ms = sum(fallback.time_ms for fallback in report.fallbacks)
        app.note(
            f"warning: {counted(len(report.fallbacks), 'operator')} fell back to the host's CPU, "
            f"for {cost_ms:.3f} ms of simulated time: {kinds}."
        )


def _render_script(profile: "Profile") -> None:
    from npucli.cli.models.profiling import script_tables
    from npucli.cli.render import draw, fields

    assert profile.script is not None
    ids = ", ".join(str(rank.device) for rank in profile.ranks)
    facts = [("Script", profile.model), ("On device", f"{ids} ({profile.chip})")]
    draw(fields([*facts, *script_tables.summary(profile, profile.script)]))


def _render(report: "RunReport") -> None:
    from npucli.cli.render import draw, fields, table

    shared = {"data": ", the batch shared out", "weights": ", the weights shared out"}
    ids = ", ".join(map(str, report.devices))
    launches = counted(report.launches, "launch")
    facts = {
        "Model": report.model,
        "Device": f"{ids} ({report.chip}){shared.get(report.parallel or '', '')}",
        "Device time": f"{report.time_ms:.3f} ms simulated, in {launches}",
        "Host copies": f"{report.host_copy_ms:.3f} ms simulated",
        "Memory": format_size(report.memory_bytes),
        "From the cache": counted(report.cache_hits, "result") if report.cache_hits else "",
        "Resumed at": report.resumed_at,
        "Branches": f"{report.prediction}" if report.prediction else "",
        "Replayed": ", ".join(report.replayed),
        "Wall time": f"{report.wall_ms:.0f} ms",
    }
    rows = [(o.name, "x".join(map(str, o.shape)) or "scalar", o.dtype) for o in report.outputs]
    parts = [
        fields((k, v) for k, v in facts.items() if v),
        table(["~Output", "Shape", "Type"], rows),
    ]
    if report.trace:
        layers = [step.layer for step in report.trace]
        labels = [
            name if name != before else ""
            for before, name in zip(["", *layers], layers, strict=False)
        ]
        parts.append(fields(zip(labels, (step.detail for step in report.trace), strict=True)))
    draw(*parts)
