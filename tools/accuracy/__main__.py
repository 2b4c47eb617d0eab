"""`python -m tools.accuracy FOLDER`: the figures that ship, and the tables of docs/accuracy.md."""

import click
import msgspec

from npucli.cli.profiling.calibrate import error_pair
from npucli.cli.render import draw, table
from npucli.errors import NpuError
from npucli.host.writing import write_file
from npucli.text import counted
from tools.accuracy.plot import plot
from tools.accuracy.scoring import Accuracy, Score, score


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False))
@click.option("--plot", "plot_path", metavar="FILE.svg", help="Draw predicted against measured.")
@click.option("--json", "as_json", is_flag=True, help="Print every score, and the fitted figures.")
def main(folder: str, plot_path: str | None, as_json: bool) -> None:
    """Refit and score all chips on the published measurements in FOLDER. It takes minutes."""
    try:
        accuracy, points = score(folder, lambda step: click.echo(step, err=True))
        if plot_path:
            write_file(plot_path, plot(points).encode())
    except NpuError as error:
        raise click.ClickException(f"{error.message} {error.hint}") from None
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(accuracy)))
    else:
        _draw_accuracy(accuracy)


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
