"""`npu job`."""

from functools import partial
from typing import Literal

import click

from npucli.cli.app import was_given
from npucli.cli.base import App, command, group
from npucli.cli.operate.job_plan import planned
from npucli.cli.options import COUNT, DURATION, SIZE, SPAN, Number, device_option
from npucli.nodesets import MAX_NODES, compress
from npucli.server import Which
from npucli.server.operations.jobs import JobInfo, JobList, JobLog, Killed
from npucli.text import counted, plain, ranges
from npucli.world.state import JobSpec


@group()
def job(app: App) -> None:
    """Long-running work that holds memory, makes heat, and suffers from faults.

    A job computes nothing. A small real process stands behind it, so `kill PID` ends it.

    Examples:
        npu job start llama -i 0-3
        npu job list
        npu job kill llama
    """


def _say_started(app: App, job: JobInfo) -> None:
    if job.state == "queued":
        click.echo(f"It is queued: {plain(job.obstacle or '')}")
        return
    nodes = f" of {compress(job.nodes)}" * app.is_cluster
    where = f"device {ranges(job.devices)}{nodes}, pid {job.pid}"
    click.echo(f"{plain(job.name)} is {job.state} from step {job.step} on {where}.")


@command(job)
@click.argument("name")
@device_option("unset")
@click.option(
    "--kind",
    type=click.Choice(["train", "infer"], case_sensitive=False),
    default="train",
    help="Training, or serving.  [default: train]",
)
@click.option("--memory", type=SIZE, help="On each device.  [default: half of it]")
@click.option("--load", type=Number(0, 100), help="Percent.  [default: 90, or 50 to infer]")
@click.option(
    "--rate",
    type=Number(1e-6, 1e6),
    default=2.0,
    metavar="N",
    help="Steps a second.  [default: 2]",
)
@click.option(
    "--plan",
    type=click.Path(),
    metavar="FILE",
    help="Take the memory, rate and devices from `npu llm train --json`.",
)
@click.option(
    "--checkpoint-every",
    "checkpoint",
    type=COUNT,
    default=1000,
    metavar="STEPS",
    help="How often it saves.  [default: 1000]",
)
@click.option("--checkpoint-time", type=DURATION, default="0", help="It stops so long to save.")
@click.option("--restart-time", type=DURATION, default="0", help="A restart takes so long to load.")
@click.option(
    "--retries",
    type=Number(0, 1000),
    metavar="N",
    help="Restarts from one checkpoint.  [default: 3 if the scheduler picks its --nodes, else 0]",
)
@click.option(
    "--recovery",
    type=click.Choice(["job", "node"], case_sensitive=False),
    default="job",
    help="Restart all ranks, or keep those of the sound nodes.  [default: job]",
)
@click.option("--no-queue", is_flag=True, help="Fail if too few nodes are free.")
@click.option("--steps", type=COUNT, metavar="N", help="Finish after so many.  [default: never]")
@click.option("--timeout", type=SPAN, default="2m", help="For a collective.  [default: 2m]")
@click.option(
    "--nodes",
    "node_count",
    type=Number(1, MAX_NODES),
    default=1,
    metavar="N",
    help="Span so many nodes.",
)
@click.option(
    "--virtual/--no-virtual",
    default=None,
    help="Start no real process for it.  [default: only in a cluster]",
)
def start(
    app: App,
    name: str,
    devices: Which | tuple[()],
    kind: Literal["train", "infer"],
    memory: int | None,
    load: int | None,
    rate: float,
    plan: str | None,
    checkpoint: int,
    checkpoint_time: int,
    restart_time: int,
    retries: int | None,
    recovery: Literal["job", "node"],
    no_queue: bool,
    steps: int | None,
    timeout: int,
    node_count: int,
    virtual: bool | None,
) -> None:
    """Start a job, with one rank on each device.

    By default it takes device 0, or with --nodes every device. In a cluster it runs on the nodes
    that --node names, or waits in the queue until enough are free.

    Examples:
        npu job start llama -i 0-3 --memory 48G --rate 0.5
        npu job start chat -i 7 --kind infer --virtual
    """
    has_nodes = was_given("node_count")
    is_placed = has_nodes or devices != ()
    if isinstance(devices, tuple):
        devices = None if has_nodes else 0
    spec = JobSpec(
        nodes=node_count,
        name=name,
        kind=kind,
        devices=tuple(app.server.devices.select(devices)),
        memory_bytes=memory,
        load_percent=load,
        steps_per_s=rate,
        checkpoint_steps=checkpoint,
        checkpoint_us=checkpoint_time,
        restart_us=restart_time,
        retries=retries,
        recovery=recovery,
        steps=steps,
        timeout_us=timeout,
    )
    if plan is not None:
        if memory is not None or was_given("rate") or kind != "train":
            raise click.UsageError("--plan gives the job's --memory, --rate and --kind itself.")
        spec = planned(spec, plan, app.server, is_placed=is_placed)
    started = app.server.jobs.start(spec, virtual=virtual, queue=not no_queue)
    app.show(started, partial(_say_started, app))


@command(job)
@device_option()
def list_(app: App, devices: Which) -> None:
    """List the jobs, ended ones too. The error is a log's last, which often is not the cause.

    Examples:
        npu job list
    """
    app.show(app.server.jobs.query(devices), partial(_draw_jobs, app))


def _draw_jobs(app: App, result: JobList) -> None:
    from npucli.cli.render import draw, status, table

    rows = [
        (
            j.name,
            j.kind,
            status(j.state),
            j.pid,
            *[compress(j.nodes)] * app.is_cluster,
            ranges(j.devices),
            j.step,
            f"{j.steps_per_s:.3g} of {j.nominal_steps_per_s:g}",
            j.error_code,
        )
        for j in result.jobs
    ]
    headers = [
        "~Name",
        "Kind",
        "State",
        ">PID",
        *["~Nodes"] * app.is_cluster,
        "Devices",
        ">Step",
        ">Steps/s",
        ">Error",
    ]
    waits = [plain(f"{j.name} waits: {j.obstacle}") for j in result.jobs if j.obstacle]
    draw(table(headers, rows) if rows else "No jobs.", *["\n".join(waits)] * bool(waits))


@command(job)
@click.argument("name", metavar="NAME|PID")
@click.option("-n", "--last", type=COUNT, metavar="N", help="Only the last N lines.")
@click.option(
    "-o",
    "--output",
    "folder",
    type=click.Path(),
    metavar="DIR",
    help="Write each rank's console and plogs into this new folder.",
)
def logs(app: App, name: str, last: int | None, folder: str | None) -> None:
    """Print a job's log, all ranks together, in simulated time.

    Examples:
        npu job start llama -i 0-3 --virtual && npu job logs llama
        npu job start llama -i 0-3 --virtual && npu job logs llama -o llama-logs
    """
    if folder is not None:
        if last is not None:
            raise click.UsageError("--last does not go with --output.")
        _export(app, app.server.jobs.logs(name), folder)
        return

    def say(log: JobLog) -> None:
        for line in log.lines:
            click.echo(plain(line.text))

    app.show(app.server.jobs.logs(name, last=last), say)


def _export(app: App, log: JobLog, folder: str) -> None:
    from npucli.cli.progress import progress
    from npucli.faces.logs.export import export

    with progress("Gathering", len(log.nodes)) as on_node:
        files = export(app.server, log.name, log.nodes, folder, on_node)
    said = f"Wrote {counted(files, 'file')} to {folder}. Read them with `npu errors decode`."
    result = {"name": log.name, "nodes": log.nodes, "folder": folder, "files": files}
    app.show(result, lambda _: click.echo(plain(said)))


@command(job)
@click.argument("name", metavar="NAME|PID")
def kill(app: App, name: str) -> None:
    """End a job, or another simulated process that `npu info` shows.

    Examples:
        npu job start llama -i 0-3 && npu job kill llama
    """

    def say(killed: Killed) -> None:
        click.echo(f"Killed {plain(killed.name)} on device {ranges(killed.devices)}.")

    app.show(app.server.jobs.kill(name), say)


@command(job)
@click.argument("name", metavar="NAME|PID")
@device_option("unset")
@click.option("--to", metavar="NODES", help="Move it to these nodes.")
@click.option("--virtual", is_flag=True, help="Start no real process for it.")
def restart(app: App, name: str, devices: Which | tuple[()], to: str | None, virtual: bool) -> None:
    """Run a job again from its last checkpoint, on other devices if -i names them.

    If the scheduler placed it on several nodes, spares stand in for those that are closed.

    Examples:
        npu job start llama -i 0-3 --virtual && npu job restart llama -i 4-7
    """
    moved = None if isinstance(devices, tuple) else app.server.devices.select(devices)
    app.show(
        app.server.jobs.restart(name, moved, to=to, virtual=virtual), partial(_say_started, app)
    )
