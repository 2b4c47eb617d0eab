"""`python -m tools.accuracy FOLDER`: the figures that ship, and the tables of docs/accuracy.md."""

from pathlib import Path

import click
import msgspec

from npucli.catalog.chips import Timing
from npucli.cli.models.profiling.calibrate import error_pair
from npucli.cli.render import draw, table
from npucli.errors import NpuError
from npucli.host.writing import write_file
from npucli.profiler.calibration.fit import FIGURES
from npucli.text import counted
from tools.accuracy.plot import plot
from tools.accuracy.scoring import FAMILIES, Accuracy, Score, score


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False))
@click.option("--plot", "plot_path", metavar="FILE.svg", help="Draw predicted against measured.")
@click.option("--json", "as_json", is_flag=True, help="Print every score, and the fitted figures.")
@click.option("--family", "families", type=click.Choice(list(FAMILIES)), multiple=True)
@click.option("--write", is_flag=True, help="Put the fitted figures into state/chips.")
def main(
    folder: str, plot_path: str | None, as_json: bool, families: tuple[str, ...], write: bool
) -> None:
    """Refit and score all chips on the published measurements in FOLDER. It takes minutes."""
    try:
        accuracy, points = score(folder, lambda step: click.echo(step, err=True), families)
        if plot_path:
            write_file(plot_path, plot(points).encode())
        for family, fitted in accuracy.fits.items() if write else ():
            _ship(FAMILIES[family].file, fitted.timing)
    except NpuError as error:
        raise click.ClickException(f"{error.message} {error.hint}") from None
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(accuracy)))
    else:
        _draw_accuracy(accuracy)


def _ship(name: str, timing: Timing) -> None:
    """The figures come first in `[timing]`, which is last in its file."""
    path = Path(__file__).parents[2] / "state" / "chips" / f"{name}.toml"
    head, table = path.read_text().split("[timing]\n")
    lines = [f"{figure} = {getattr(timing, figure)}" for figure in FIGURES]
    lines += [line for line in table.splitlines() if line.startswith("measured")]
    spreads = (
        f'  {{ kind = "{s.kind}", low = {s.low}, high = {s.high} }},' for s in timing.spreads
    )
    text = "\n".join([f"{head}[timing]", *lines, "spreads = [", *spreads, "]\n"])
    write_file(str(path), text.encode())


def _draw_accuracy(accuracy: Accuracy) -> None:
    def row(score: Score) -> list[str | int]:
        return [score.name, score.rows, *map(error_pair, (score.ours, score.bare, score.roofline))]

    def goal(score: Score) -> str:
        limits = filter(None, (score.goal_median_percent, score.goal_p90_percent))
        verdict = "met" if score.goal_met else "missed"
        return f"{' / '.join(f'{limit:g}' for limit in limits)} {verdict}"

    headers = [">Rows", ">npu", ">Bare", ">Roofline"]
    draw(
        "Error in % on held-out groups, as median / 90th percentile. Bare is the kernel alone, "
        "without the measuring stack's overheads.",
        table(["Goal", *headers, "~Limit"], [[*row(s), goal(s)] for s in accuracy.goals]),
        table(["Set", *headers], map(row, accuracy.sets)),
        f"Not scored, for want of an operator or model: {counted(accuracy.unscored_rows, 'row')}.",
    )


if __name__ == "__main__":
    main()
