"""`ascend-dmi --bw` and `-f`: the chip's rates under the clock, cores and links that it has now."""

from itertools import permutations

from npucli.errors import BadInput, NpuError
from npucli.faces.arguments import Arguments
from npucli.faces.console import Console, not_simulated
from npucli.faces.tools.dmi.readings import ruled
from npucli.faces.view import ChipView, View
from npucli.server import Server
from npucli.text import plain
from npucli.units import GIB, MIB

# The share of each rating that one public 910B3 server reached (ForceInjection/AI-fundamentals).
# Its slots ran at PCIe 4.0 x16, as ours do.
_SLOT_GB_S = 31.5
_REACHED = {"h2d": 24.8 / 31.5, "d2h": 27.6 / 31.5, "d2d": 1538 / 1600, "p2p": 26.2 / 28}
# The same server in the cube's test: how far its power rose towards the most, and its work.
_POWER_SHARE = 0.447
_EXECUTIONS, _TFLOP = 360_000_000, 313.7 * 1.702
# The --et that we take that work to stand for.
_ROUNDS = 60

_TITLES = {"h2d": "Host to Device", "d2h": "Device to Host", "d2d": "Device to Device"}
_COLUMNS = ("Size(Bytes)", "Execute Times", "Bandwidth(GB/s)", "Elapsed Time(us)")
_TYPES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "int8": "int8"}


def run(
    given: Arguments, chips: list[ChipView], view: View, server: Server, console: Console
) -> int:
    is_pairs = given.get("-t") == "p2p"
    chips = chips if len(chips) > is_pairs else view.chips if is_pairs else view.chips[:1]
    if not chips:
        console.print("Error: no device was found.")
        return 1
    try:
        if "-f" in given:
            console.print(*_flops(given, chips, server))
        elif is_pairs:
            console.print(*_between(chips, server))
        else:
            for kind in given.all("-t") or _TITLES:
                console.print(
                    *(line for chip in chips for line in _copy(kind, chip, given, server))
                )
    except NpuError as error:
        if isinstance(error, BadInput):
            raise
        console.print(f"Error: {plain(error.message)}")
        return 1
    return 0


def _copy(kind: str, chip: ChipView, given: Arguments, server: Server) -> list[str]:
    if kind not in _TITLES:
        raise not_simulated(f"The type {kind}", "Give h2d, d2h, d2d or p2p.")
    # Refused as any task on the chip would be.
    server.contexts.conditions(chip.device.id)
    model, times = chip.model, given.whole("--et", 5)
    rated = model.memory.bandwidth_gb_s if kind == "d2d" else min(model.links.pcie_gb_s, _SLOT_GB_S)
    largest = 4 * GIB if kind == "d2d" else 32 * MIB
    sizes = [1 << power for power in range(1, largest.bit_length())]
    rows = []
    for size in [given.whole("-s", 1)] if "-s" in given else sizes:
        time_us = model.timing.launch_us + size / (rated * _REACHED[kind] * 1e3)
        rows.append([size, times, f"{size / time_us / 1e3:.6f}", f"{time_us:.2f}"])
    numbered = ruled(("ID", *_COLUMNS), [[chip.logic_id, *rows[0]]])
    table = numbered if "-s" in given else ruled(_COLUMNS, rows)
    return [f"{_TITLES[kind]} Test", f"Device {chip.logic_id}: Ascend {chip.name}.", *table]


def _between(chips: list[ChipView], server: Server) -> list[str]:
    for chip in chips:
        server.contexts.conditions(chip.device.id)
    rates = {(c.first, c.second): c.bandwidth_gb_s for c in server.devices.topology()}
    cells = {}
    for a, b in permutations(chips, 2):
        low, high = sorted((a.device.id, b.device.id))
        cells[a.logic_id, b.logic_id] = f"{rates.get((low, high), 0) * _REACHED['p2p']:.2f}"
    ids = [chip.logic_id for chip in chips]
    rows = [[a, *(cells.get((a, b), "***") for b in ids)] for a in ids]
    return [
        "Unidirectional Peer to Peer Test Bandwidth Matrix(GB/s)",
        *ruled(["D\\D", *map(str, ids)], rows),
    ]


def _flops(given: Arguments, chips: list[ChipView], server: Server) -> list[str]:
    from npucli.compiler.codegen import Conditions

    kind, work = given.get("-t", "fp16"), given.whole("--et", _ROUNDS) / _ROUNDS
    if kind not in _TYPES:
        raise not_simulated(f"The type {kind}", f"Give one of {', '.join(_TYPES)}.")
    rows = []
    for chip in chips:
        launch, model = server.contexts.conditions(chip.device.id).launch, chip.model
        now = Conditions(model, launch.clock_mhz, launch.cores)
        # The test keeps the vector units busy beside the cubes.
        macs = now.cube_cores * now.macs_per_cycle(_TYPES[kind])
        macs += now.vector_cores * now.lanes(4 if kind == "fp32" else 2)
        tflops = 2 * macs * launch.clock_mhz / 1e6
        share = _POWER_SHARE * launch.clock_mhz / model.cores.clock_mhz
        power_w = model.power.idle_w + share * (model.power.max_w - model.power.idle_w)
        duration_ms = round(1e3 * work * _TFLOP / tflops)
        executions = f"{round(work * _EXECUTIONS):,}"
        rows.append([chip.logic_id, executions, duration_ms, f"{tflops:.3f}", f"{power_w:.1f}"])
    unit = "TOPS" if kind == "int8" else "TFLOPS"
    return ruled(
        ("Device", "Execute Times", "Duration(ms)", f"{unit}@{kind.upper()}", "Power(W)"), rows
    )
