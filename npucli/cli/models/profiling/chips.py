"""`npu chips`."""

from typing import TYPE_CHECKING

import click

from npucli.cli.base import App, command
from npucli.cli.models.profiling.cases import chip_names
from npucli.units import GIB

if TYPE_CHECKING:
    from npucli.profiler.datasheet import Datasheet


@command()
@click.argument("names", metavar="[NAME|FILE]...", nargs=-1)
def chips(app: App, names: tuple[str, ...]) -> None:
    """List the chips that --chip takes, with their peaks, memory and power.

    The peaks are the cubes' at the rated clock, in fp16 and in int8. A chip that was not measured
    has the timing figures of its nearest kin. `npu init --list` names whole servers.

    Examples:
        npu chips
        npu chips 310P3 910B4 --json
        npu profile resnet50 --chip all
    """
    from npucli.profiler.datasheet import datasheet

    found = [datasheet(name) for name in chip_names(names or ("all",))]
    app.show({"chips": found}, lambda _: _draw(found))


def _draw(sheets: "list[Datasheet]") -> None:
    from npucli.cli.render import draw, table

    headers = ["~Chip", ">Cores", ">MHz", ">TFLOPS", ">TOPS", ">Memory", ">GB/s", ">Max W"]
    rows: list[list[str | int]] = [
        [
            each.name,
            each.ai_cores,
            each.clock_mhz,
            f"{each.peak_tflops:.0f}",
            f"{each.peak_int8_tops:.0f}",
            f"{each.memory_bytes / GIB:.0f}G {each.memory_kind}",
            f"{each.peak_bandwidth_gb_s:.0f}",
            f"{each.max_power_w:.0f}",
            "yes" if each.measured else "no",
        ]
        for each in sheets
    ]
    draw(table([*headers, "Measured"], rows))
