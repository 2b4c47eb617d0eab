"""`npu mem`."""

import sys
from collections.abc import Iterator

import click

from npucli.cli.base import App, command, group
from npucli.cli.options import ADDRESS, SIZE, device_option
from npucli.cli.outputs import Output
from npucli.cli.progress import end_progress, leave_room_to_type
from npucli.errors import BadInput
from npucli.host.reading import read_bytes, read_stream
from npucli.host.writing import writing
from npucli.server import Which
from npucli.server.operations.memory import MAX_TRANSFER_BYTES, Buffers, DeviceMap, MemoryMap
from npucli.units import MIB, format_size

_READ_BYTES = 16 * MIB
_MAP_COLUMNS = 72
_MARKS = {"free": "·", "buffer": "█", "system": "▒", "retired": "x"}

offset_option = click.option("--offset", type=ADDRESS, default=0, help="Where in the buffer.")


@group()
def mem(app: App) -> None:
    """See who holds device memory, and move bytes in and out of buffers.

    Examples:
        npu mem list
        npu mem map -i 0
    """


@command(mem)
@device_option()
def list_(app: App, devices: Which) -> None:
    """List the buffers and their owners.

    Examples:
        npu mem list -i 0
    """
    app.show(app.server.memory.buffers(devices), _draw_buffers)
    app.note_first_node()


def _draw_buffers(result: Buffers) -> None:
    from npucli.cli.render import draw, table

    rows = [
        (b.handle, b.device, b.address, format_size(b.reserved_bytes), b.tier, b.pid, b.name)
        for b in result.buffers
    ]
    headers = ["Handle", ">ID", ">Address", ">Reserved", "Tier", ">PID", "~Name"]
    draw(table(headers, rows) if rows else "No buffers.")


@command(mem)
@device_option()
def map_(app: App, devices: Which) -> None:
    """Draw the blocks and holes, with the fragmentation. For one device, list them too.

    Examples:
        npu mem map
        npu mem map -i 0
    """
    app.show(app.server.memory.map(devices), _draw_map)
    app.note_first_node()


def _strip(device: DeviceMap) -> str:
    """Each column shows the most notable thing in it, so that a small block is not lost."""
    kinds = list(_MARKS)
    columns = [0] * _MAP_COLUMNS
    for block in device.blocks:
        start = int(block.address, 16)
        first, last = (
            a * _MAP_COLUMNS // device.total_bytes for a in (start, start + block.size_bytes - 1)
        )
        for column in range(first, last + 1):
            columns[column] = max(columns[column], kinds.index(block.kind))
    return "".join(_MARKS[kinds[rank]] for rank in columns)


def _draw_map(result: MemoryMap) -> None:
    from npucli.cli.render import draw, table

    strips = [
        f"Device {d.id}: {format_size(d.free_bytes)} free, largest hole"
        f" {format_size(d.largest_free_bytes)}, {d.fragmentation:.0%} fragmented\n{_strip(d)}"
        for d in result.devices
    ]
    draw(*strips, "  ".join(f"{mark} {kind}" for kind, mark in _MARKS.items()))
    if len(result.devices) == 1:
        blocks = result.devices[0].blocks
        rows = [(b.address, format_size(b.size_bytes), b.kind, b.handle, b.name) for b in blocks]
        click.echo()
        draw(table([">Address", ">Size", "Kind", "Handle", "~Name"], rows))


@command(mem)
@click.argument("handle")
@click.argument("file", type=click.Path(allow_dash=True), default="-")
@offset_option
def write(app: App, handle: str, file: str, offset: int) -> None:
    """Copy a file, or standard input, into a buffer.

    Examples:
        h=$(npu alloc 1M) && echo hello | npu mem write $h --offset 16
    """
    buffer = app.server.memory.buffer(handle)
    # Writing nothing checks the device and the offset before any input is read.
    app.server.memory.write(handle, offset, b"")
    room = buffer.size_bytes - offset
    leave_room_to_type(file)
    try:
        if file == "-":
            data = read_stream(sys.stdin.buffer, min(room, MAX_TRANSFER_BYTES), "The input")
        else:
            data = read_bytes(file, min(room, MAX_TRANSFER_BYTES))
    except BadInput as error:
        if error.code != "file_too_large" or room > MAX_TRANSFER_BYTES:
            raise
        message = f"The input is larger than the {room} bytes that {handle} has from {offset} on."
        hint = "Correct the offset, or use a larger buffer."
        raise BadInput("out_of_bounds", message, hint, layer="sip") from None
    written = app.server.memory.write(handle, offset, data)
    app.show(written, lambda w: click.echo(f"Wrote {w.size_bytes} bytes to {w.handle}."))


@command(mem)
@click.argument("handle")
@offset_option
@click.option("--size", type=SIZE, help="How much.  [default: to the end]")
@click.option("-o", "--output", type=Output(), metavar="FILE", help="Write to this file.")
def read(app: App, handle: str, offset: int, size: int | None, output: str | None) -> None:
    """Copy a buffer's bytes to a file or to standard output.

    A terminal gets a hex dump, and --json gets base64. What was never written reads as zeros.
    Raw bytes cannot be told from any other file, so replacing a file takes --force.

    Examples:
        h=$(npu alloc 1M) && npu mem read $h --size 64 -o head.bin
    """
    buffer = app.server.memory.buffer(handle)
    size = max(0, buffer.size_bytes - offset) if size is None else size
    # Reading nothing at the far end checks the whole range before any output.
    app.server.memory.read(handle, offset + size, 0)
    summary: dict[str, object] = {
        "handle": buffer.handle,
        "offset_bytes": offset,
        "size_bytes": size,
    }

    def parts() -> Iterator[tuple[int, bytes]]:
        for start in range(offset, offset + size, _READ_BYTES):
            length = min(_READ_BYTES, offset + size - start)
            yield start, app.server.memory.read(handle, start, length)

    if output:
        with writing(output) as file:
            file.writelines(data for _, data in parts())
        app.show(summary, lambda _: click.echo(f"Read {size} bytes from {buffer.handle}."))
    elif app.json:
        if size > _READ_BYTES:
            message = f"JSON carries at most {format_size(_READ_BYTES)} of a buffer."
            raise BadInput("transfer_too_large", message, "Add --size, or --output FILE.")
        app.show(summary | {"data_base64": b"".join(data for _, data in parts())}, print)
    else:
        end_progress()
        for start, data in parts():
            _hex_dump(start, data) if sys.stdout.isatty() else click.echo(data, nl=False)


def _hex_dump(address: int, data: bytes) -> None:
    previous = None
    for start in range(0, len(data), 16):
        row = data[start : start + 16]
        if row != previous:
            text = "".join(chr(byte) if 32 <= byte < 127 else "." for byte in row)
            click.echo(f"{address + start:010x}  {row.hex(' '):47}  {text}")
        elif data[max(0, start - 32) : start - 16] != row:
            click.echo("*")
        previous = row
