"""`npu alloc` and `npu free`."""

import click

from npucli.cli.base import App, command
from npucli.cli.options import SIZE, Number, device_option
from npucli.server import Which
from npucli.server.operations.memory import MAX_PRIORITY, Freed
from npucli.units import format_size


@command()
@click.argument("size", type=SIZE)
@device_option("first", one=True)
@click.option("--name", help="A label, shown in `npu mem list`.")
@click.option(
    "--pid", type=Number(1, 1 << 31), metavar="PID", help="Free it when this process dies."
)
@click.option(
    "--priority",
    type=Number(0, MAX_PRIORITY),
    default=0,
    help="Above 5 asks for the on-chip tier.",
)
def alloc(
    app: App, size: int, devices: Which, name: str | None, pid: int | None, priority: int
) -> None:
    """Reserve contiguous device memory, and print its handle.

    SIZE is such as 4096, 512M or 1.5GiB; every unit is binary. It is rounded up to 512 bytes, or
    above 1 MiB to 2 MiB pages, and placed in the smallest hole that fits.

    Examples:
        h=$(npu alloc 4G -i 0) && npu free $h
        npu alloc 512M --name kv-cache --pid $$
    """
    allocation = app.server.memory.allocate(devices, size, name=name, pid=pid, priority=priority)
    app.show(allocation, lambda allocation: click.echo(allocation.handle))


@command()
@click.argument("handles", metavar="[HANDLE]...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Every buffer from `npu alloc` on -i.")
@device_option("unset")
def free(app: App, handles: tuple[str, ...], everything: bool, devices: Which | tuple[()]) -> None:
    """Free buffers. If one of them cannot be freed, none is.

    Examples:
        npu free $(npu alloc 1G)
        npu free --all -i 0
    """
    if everything and not handles and not isinstance(devices, tuple):
        app.show(app.server.memory.free_all(devices), _say_freed)
    elif handles and not everything and devices == ():
        app.show(app.server.memory.free(list(handles)), _say_freed)
    else:
        raise click.UsageError("Give handles, or --all with -i.")


def _say_freed(result: Freed) -> None:
    total = format_size(sum(buffer.reserved_bytes for buffer in result.freed))
    what = result.freed[0].handle if len(result.freed) == 1 else f"{len(result.freed)} buffers"
    click.echo(f"Freed {what}, {total}.")
