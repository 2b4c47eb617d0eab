"""`npu rollout`."""

from itertools import groupby

import click

from npucli.catalog.images import read_image
from npucli.cli.base import App, command
from npucli.cli.options import DURATION, Number, yes_option
from npucli.cli.progress import progress
from npucli.errors import Exit
from npucli.nodesets import MAX_NODES, compress
from npucli.server.rollout import Plan, Rollout, pending, roll_out


@command()
@click.option("--firmware", type=click.Path(), metavar="IMAGE", help="As for `npu fw-load`.")
@click.option(
    "--driver-version", "driver", metavar="VERSION", help="It is installed after the firmware."
)
@click.option(
    "--canary",
    type=Number(0, MAX_NODES),
    default=1,
    metavar="N",
    help="Nodes that go first.  [default: 1]",
)
@click.option(
    "--batch-size",
    type=Number(1, MAX_NODES),
    default=4,
    metavar="N",
    help="Nodes at a time after those.  [default: 4]",
)
@click.option("--soak", type=DURATION, default="5m", help="Wait before the test.  [default: 5m]")
@click.option("--force", is_flag=True, help="End the jobs of each batch in its turn.")
@yes_option
def rollout(
    app: App,
    firmware: str | None,
    driver: str | None,
    canary: int,
    batch_size: int,
    soak: int,
    force: bool,
    yes: bool,
) -> None:
    """Update the firmware or the driver of the nodes that --node names, a few at a time.

    Each batch is cordoned, updated, left to run, tested as by `npu diag --level 1`, and uncordoned.
    At a failure the rollout halts and exits 1, and the failed nodes stay cordoned. Run it again to
    go on: nodes that are up to date are left alone.

    Examples:
        npu init --nodes 8 --yes && npu rollout --firmware 7.7.0.9.220 --node all --yes
    """
    plan = Plan(
        image=None if firmware is None else read_image(firmware),
        driver_version=driver,
        canary=canary,
        batch=batch_size,
        soak_us=soak,
        force=force,
    )
    if nodes := pending(app.server, plan):
        app.confirm(f"Update {compress(node.name for node in nodes)}?", yes)
    with progress("Updating", len(nodes)) as on_batch:
        result = roll_out(app.server, plan, on_batch, nodes if yes else None)
    app.show(result, _draw)
    app.exit(Exit.OK if result.completed else Exit.NOT_PASSED)


def _draw(result: Rollout) -> None:
    from npucli.cli.render import draw, status, table, took

    rows = [
        (compress(node.name for node in nodes), batch, status(outcome), reason)
        for (batch, outcome, reason), nodes in groupby(
            result.nodes,
            lambda n: (None if n.result == "not-reached" else n.batch, n.result, n.reason),
        )
    ]
    halted = "Halted. The failed nodes stay cordoned: mend them, then run this again."
    verdict = f"{'Done.' if result.completed else halted} {took(result.simulated_s)}"
    draw(table(["~Nodes", ">Batch", "Result", "~Reason"], rows), verdict)
