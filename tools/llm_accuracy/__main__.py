"""`python -m tools.llm_accuracy FOLDER`: the table of docs/accuracy.md."""

from functools import partial
from operator import attrgetter
from pathlib import Path

import click
import tomli_w
from msgspec import structs

from npucli.catalog.shipped import shipped
from npucli.cli.render import draw, table
from npucli.host.writing import write_file
from tools.llm_accuracy.cases import memory_cases, serving_cases, training_cases
from tools.llm_accuracy.scoring import (
    SERVING_START,
    TRAINING_START,
    fit,
    fit_reserve,
    left_out,
    scores,
)

_HEADER = """\
# What a framework adds to its kernels' time and memory. npucli/catalog/frameworks.py has each key's
# meaning. Written by `python -m tools.llm_accuracy --refit`; docs/accuracy.md has its error.

"""


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--leave-out", type=click.Choice(["model", "source"]), default="model", show_default=True
)
@click.option(
    "--refit", is_flag=True, help="Fit all rows instead, and write state/frameworks.toml."
)
def main(folder: Path, leave_out: str, refit: bool) -> None:
    """Score `npu llm` on serving.csv, training.csv and models.csv in FOLDER. It takes minutes."""
    serving, training = list(serving_cases(folder)), list(training_cases(folder))
    memory = list(memory_cases(folder))
    if refit:
        engine = fit_reserve(memory, fit(serving, SERVING_START))
        fits = {"serving": engine, "training": fit(training, TRAINING_START)}
        tables = {
            name: {key: float(f"{value:.4g}") for key, value in structs.asdict(found).items()}
            for name, found in fits.items()
        }
        write_file(shipped("state", "frameworks.toml"), (_HEADER + tomli_w.dumps(tables)).encode())
        return
    group = attrgetter(leave_out)
    found = [
        *left_out(memory, partial(fit_reserve, start=SERVING_START), group),
        *left_out(serving, partial(fit, start=SERVING_START), group),
        *left_out(training, partial(fit, start=TRAINING_START), group),
    ]
    rows = [list(map(str, structs.astuple(score))) for score in scores(found)]
    draw(
        f"Error in %, with each {leave_out} left out of the fit that predicts it.",
        table(["Figure", ">Rows", ">Groups", ">Median", ">90th", ">Worst"], rows),
    )


if __name__ == "__main__":
    main()
