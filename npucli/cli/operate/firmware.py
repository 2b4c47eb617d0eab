"""`npu fw-load` and `npu fw`."""

import os

import click
from msgspec.structs import asdict

from npucli.catalog import images
from npucli.catalog.firmware import Image
from npucli.catalog.shipped import shipped
from npucli.cli.base import App, command, group
from npucli.cli.options import device_option
from npucli.cli.outputs import Output, claim_output
from npucli.host.outputs import Kind
from npucli.host.writing import write_file
from npucli.server import Which
from npucli.server.operations.firmware import LoadReport


@command()
@click.argument("image", required=False, type=click.Path())
@device_option("required")
def fw_load(app: App, image: str | None, devices: Which) -> None:
    """Load firmware: read, verify, transfer, start, and wait for the device to be ready.

    IMAGE is a file, or one that ships, by its name, its version or what it enables. Without it, a
    device gets the main firmware and the microcode that go with its driver, unless its own
    firmware is newer and works. An image that is already loaded is left alone. After three failed
    tries the device is unavailable.

    Examples:
        npu fw-load -i all
        npu fw-load 7.7.0.9.220 -i 0
    """
    data = None if image is None else images.read_image(image)
    _report(app, app.server.firmware.load(devices, data))


def _report(app: App, report: LoadReport) -> None:
    app.show(report, lambda _: _draw_report(report, app.is_cluster))
    errors = [result.error for result in report.devices if result.error]
    if errors:
        raise errors[0].rebuild()


def _draw_report(report: LoadReport, is_cluster: bool) -> None:
    from npucli.cli.render import Cell, device_table, draw, status, took

    any_failed = any(device.error for device in report.devices)
    rows: list[list[Cell]] = []
    for d in report.devices:
        rows.append([d.id, f"{d.card}/{d.chip}", d.bus_id, status(d.result), d.version, d.attempts])
        rows[-1] += [d.error.code if d.error else None] * any_failed
    headers = [
        ">ID",
        ">Card/chip",
        "Bus id",
        "Result",
        "Version",
        ">Tries",
        *["~Error"] * any_failed,
    ]
    placed = zip((d.node for d in report.devices), rows, strict=True)
    draw(device_table(headers, placed, is_cluster), took(report.simulated_s))


@group()
def fw(app: App) -> None:
    """Handle firmware images. Their format is this simulator's own.

    Examples:
        npu fw list
        npu fw inspect 7.8.0.6.201
    """


@command(fw)
def list_(app: App) -> None:
    """List the images that ship.

    Examples:
        npu fw list
    """
    found = images.shipped_images()

    def render(_: object) -> None:
        from npucli.cli.render import draw, table

        rows = [
            (i.version, " ".join([i.kind, *i.enables]), i.drivers, " ".join(i.chips))
            for i in found.values()
        ]
        draw(table(["Version", "Kind", "Drivers", "~Chips"], rows))

    listed = [{"name": n, "path": shipped("firmware", n), **asdict(i)} for n, i in found.items()]
    app.show({"images": listed}, render)


@command(fw)
@click.argument("image", type=click.Path())
def inspect(app: App, image: str) -> None:
    """Verify an image and show what it is.

    Examples:
        npu fw inspect 7.8.0.6.201
    """
    app.show(images.verify(images.read_image(image)), _draw_image)


def _draw_image(image: Image) -> None:
    from npucli.cli.render import draw, fields

    pairs = [
        ("Kind", image.kind),
        ("Version", image.version),
        ("Chips", ", ".join(image.chips)),
        ("Drivers", image.drivers),
        ("Enables", ", ".join(image.enables) or None),
        ("Size", f"{image.size_bytes} bytes"),
        ("SHA-256", image.sha256),
    ]
    draw(fields(pairs))


@command(fw)
@click.argument("manifest", type=click.Path())
@click.option(
    "-o",
    "--output",
    type=Output(Kind.FIRMWARE_IMAGE),
    metavar="FILE",
    help="[default: MANIFEST, as .img]",
)
def pack(app: App, manifest: str, output: str | None) -> None:
    """Pack an image from a TOML manifest.

    A manifest has kind (main or microcode), version, chips and oldest_driver, and may have
    drivers_below, enables and payload.

    Examples:
        npu fw pack mine.toml -o mine.img
    """
    data = images.pack(manifest)
    if output is None:
        claim_output(output := f"{os.path.splitext(manifest)[0]}.img", Kind.FIRMWARE_IMAGE)
    image = images.verify(data)
    write_file(output, data)
    for doubt in images.doubts(image):
        app.note(f"warning: {doubt}")
    app.note(f"Wrote {output}.")
    app.show(image, _draw_image)


@command(fw)
@device_option("required")
def rollback(app: App, devices: Which) -> None:
    """Go back to the main firmware that ran before.

    Roll the firmware back first and the driver second, as on real hardware.

    Examples:
        npu fw-load 7.7.0.9.220 -i 0 && npu fw rollback -i 0
    """
    _report(app, app.server.firmware.rollback(devices))
