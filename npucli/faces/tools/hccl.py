"""hccl_test's programs, timed by the model of a collective over the links as they are now."""

import os
from collections.abc import Sequence

from npucli.errors import BadInput, NpuError
from npucli.faces.arguments import Arguments
from npucli.faces.console import Console
from npucli.faces.view import View
from npucli.interconnect import Fabric, Kind, exchange
from npucli.server import Server
from npucli.text import plain
from npucli.units import GIB, parse_size

TESTS: dict[str, Kind] = {
    "all_gather_test": "all_gather",
    "all_reduce_test": "all_reduce",
    "alltoall_test": "all_to_all",
    "broadcast_test": "broadcast",
    "reduce_scatter_test": "reduce_scatter",
    "reduce_test": "reduce",
}
_OPTIONS = (
    "-b --minbytes=", "-e --maxbytes=", "-f --stepfactor=", "-i --stepbytes=", "-n --iters=",
    "-w --warmup_iters=", "-p --npus=", "-d --datatype=", "-o --op=", "-r --root=", "-c --check=",
)  # fmt: skip
_MOST_ROWS = 1000


def run_test(words: Sequence[str], ranks: int, nodes: Sequence[Server], console: Console) -> int:
    """`words` are the test's command line. Its ranks fill each of the nodes in turn."""
    given = Arguments(words[1:], *_OPTIONS)
    least, most = parse_size(given.get("-b", "64M")), parse_size(given.get("-e", "64M"))
    per_node = min(ranks, given.whole("-p", 8))
    if ranks % per_node or ranks // per_node > len(nodes) or not 0 < least <= most:
        hint = "Give -b up to -e, and as many ranks as -p for each node in the host file."
        raise BadInput("bad_usage", "The sizes or the ranks do not fit.", hint)
    sizes = _sizes(least, most, given)
    iterations = f"iters is {plain(given.get('-n', '20'))}"
    warm_up = f"warmup_iters is {plain(given.get('-w', '5'))}"
    console.print(f"the minbytes is {least}, maxbytes is {most}, {iterations}, {warm_up}")
    try:
        times_us = _times_us(
            TESTS[os.path.basename(words[0])], sizes, per_node, nodes[: ranks // per_node]
        )
    except NpuError as error:
        console.print(f"hccl interface return err: {plain(error.message)}")
        return 1
    checked = "NULL" if given.get("-c") == "0" else "success"
    console.print("data_size(Bytes): |   avg_time(us): | alg_bandwidth(GB/s): | check_result:")
    for size, time_us in zip(sizes, times_us, strict=True):
        rate = size / time_us * 1e6 / GIB
        console.print(f"{size:<18}| {time_us:10.2f}    | {rate:13.5f}        | {checked}")
    return 0


def _sizes(least: int, most: int, given: Arguments) -> list[int]:
    factor = given.whole("-f", 1)
    step = parse_size(given.get("-i")) if "-i" in given else (most - least) // 10
    sizes = [least]
    while len(sizes) < _MOST_ROWS:
        following = sizes[-1] * factor if factor > 1 else sizes[-1] + step
        if not sizes[-1] < following <= most:
            break
        sizes.append(following)
    return sizes


def _times_us(kind: Kind, sizes: list[int], per_node: int, nodes: Sequence[Server]) -> list[float]:
    """All wait for the slowest node, and between nodes for the slowest port."""
    fabrics, numbers = [], []
    for node in nodes:
        view = View(node)
        if len(devices := [chip.device.id for chip in view.chips[:per_node]]) < per_node:
            message = f"{view.summary.node} has only {len(devices)} devices."
            raise BadInput("bad_device", message, "Lower -p.")
        for device in devices:
            # It is refused where no task can start.
            node.contexts.conditions(device)
        numbers.append(str(view.summary.node_number))
        fabrics.append(Fabric.of(view.definition.chip, node.devices.topology(), devices))
    chip, network = view.definition.chip, node.on(",".join(numbers)).fabric.network(devices)
    return [
        max(
            chip.timing.launch_us,
            *(exchange(kind, size, chip, f, network=network).time_us for f in fabrics),
        )
        for size in sizes
    ]
