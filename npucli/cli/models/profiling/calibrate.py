"""`npu calibrate`."""

from typing import TYPE_CHECKING

import click

from npucli.cli.base import App, command
from npucli.cli.outputs import Output
from npucli.cli.progress import progress
from npucli.host.outputs import Kind
from npucli.host.writing import write_file

if TYPE_CHECKING:
    from npucli.profiler.calibration.calibrate import Calibration
    from npucli.profiler.calibration.fit import Errors


@command()
@click.argument("tables", metavar="CSV...", nargs=-1, type=click.Path())
@click.option("--chip", metavar="NAME", help="The chip that was measured: a name or a chip file.")
@click.option(
    "-o", "--output", type=Output(Kind.CHIP_FILE), metavar="FILE.toml", help="Write the chip file."
)
def calibrate(app: App, tables: tuple[str, ...], chip: str | None, output: str | None) -> None:
    """Fit a chip's timing figures to kernels measured on real hardware.

    CSV is msprof's op_summary or torch_npu's kernel_details, recorded with shapes. The error after
    the fit is that on shapes which were left out of it. Use the chip file with `npu profile
    --chip`, or as a server's chip.

    Examples:
        npu calibrate op_summary.csv --chip 910B3 --output my-910B3.toml
        npu profile resnet50 --chip my-910B3.toml
    """
    from msgspec.structs import replace

    from npucli.catalog.chips import load_chip
    from npucli.profiler.calibration.calibrate import calibrate, chip_file

    if not tables or chip is None:
        raise click.UsageError("Give a CSV and the --chip that it was measured on.")
    if output and not output.lower().endswith(".toml"):
        raise click.UsageError("--output must end in .toml, or --chip would take it for a name.")
    with progress("Fitting, in %", 100) as advance:
        result = calibrate(tables, load_chip(chip), advance)
    if output:
        write_file(output, chip_file(result, chip, output).encode())
        result = replace(result, output=output)
    if result.after.median_percent > result.before.median_percent:
        app.note("On shapes left out of it, the fit does worse than the chip's present figures.")
    app.show(result, _draw_fit)


def error_pair(errors: "Errors") -> str:
    return f"{errors.median_percent:.1f} / {errors.p90_percent:.1f}"


def _draw_fit(result: "Calibration") -> None:
    from npucli.cli.render import draw, table

    rows = [
        (kind.kind, kind.kernels, error_pair(kind.before), error_pair(kind.after))
        for kind in result.kinds
    ]
    rows.append(("all", result.kernels, error_pair(result.before), error_pair(result.after)))
    changes = [(c.figure, f"{c.before:.4g}", f"{c.after:.4g}") for c in result.changes]
    skipped = [f"{name or '(no type)'} ({count})" for name, count in result.skipped.items()]
    more = f" and {len(skipped) - 8} more types" if skipped[8:] else ""
    draw(
        f"{result.chip}, {result.rows} rows. Error in %, as median / 90th percentile:",
        table(["Kind", ">Kernels", ">Before", ">After, held out"], rows),
        table(["Figure", ">Before", ">After"], changes) if changes else "No figure changed.",
        *([f"Left out: {', '.join(skipped[:8])}{more}."] if skipped else []),
        f"Wrote {result.output}." if result.output else "--output FILE.toml saves the figures.",
    )
