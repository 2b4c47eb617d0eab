"""A progress bar for long work. It is drawn only on a terminal, and is gone afterwards."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress(
    title: str, total: int | None, *, in_bytes: bool = False
) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each amount that is done."""
    if not sys.stderr.isatty():
        yield lambda amount: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, MofNCompleteColumn, Progress

    columns = title, BarColumn(), DownloadColumn() if in_bytes else MofNCompleteColumn()
    # Lines for the same terminal are printed above the bar. Those for a pipe stay in the pipe.
    shares = sys.stdout.isatty()
    console = Console(stderr=True, soft_wrap=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=shares) as bar:
        task = bar.add_task("", total=total)
        yield lambda amount: bar.advance(task, amount)
