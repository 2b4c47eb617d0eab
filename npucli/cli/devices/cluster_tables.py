"""How a cluster is drawn: its totals, and its nodes with like ones folded into a row."""

from collections import Counter
from collections.abc import Iterable
from itertools import groupby

from rich.console import RenderableType
from rich.text import Text

from npucli.cli.render import Cell, draw, status, table
from npucli.nodesets import compress
from npucli.server.operations.nodes import NodeInfo, NodeList
from npucli.text import counted, plain
from npucli.units import format_size

# An overview stays on one screen.
_MOST_ROWS = 15
_MOST_NAME_COLUMNS = 60


def _standing(node: NodeInfo) -> str:
    return "cordoned" if node.state == "up" and not node.schedulable else node.state


def _reading(node: NodeInfo) -> tuple[object, ...]:
    devices = node.chip, node.devices_healthy, node.devices_total
    return _standing(node), node.health, devices, node.jobs, node.reason, node.cordon_reason


def _rows(nodes: Iterable[NodeInfo]) -> list[tuple[int, list[Cell]]]:
    """Each row, with the number of nodes in it."""
    rows: list[tuple[int, list[Cell]]] = []
    for _, run in groupby(nodes, _reading):
        alike = list(run)
        first, names = alike[0], compress(node.name for node in alike)
        if len(names) > _MOST_NAME_COLUMNS:
            names = f"{alike[0].name} and {len(alike) - 1:,} more"
        cells: list[Cell] = [
            names,
            status(_standing(first)),
            status(first.health),
            f"{first.devices_healthy}/{first.devices_total} {first.chip}",
            first.jobs,
            f"{round(sum(node.load_percent for node in alike) / len(alike))}%",
            "; ".join(filter(None, (first.reason, first.cordon_reason))),
        ]
        rows.append((len(alike), cells))
    return rows


_HEADERS = ["~Node", "State", "Health", "Devices OK", ">Jobs", ">Load", "~Reason"]


def node_table(nodes: list[NodeInfo]) -> RenderableType:
    return table(_HEADERS, [cells for _, cells in _rows(nodes)])


def overview(cluster: NodeList, most_rows: int = _MOST_ROWS) -> list[RenderableType]:
    """The totals, then the worst nodes first."""
    nodes, rows = cluster.nodes, _rows(cluster.worst_first())
    chips = Counter[str]()
    for node in nodes:
        chips[node.chip] += node.devices_total
    healthy = sum(node.devices_healthy for node in nodes)
    used, total = (
        sum(n.memory_used_bytes for n in nodes),
        sum(n.memory_total_bytes for n in nodes),
    )
    load = sum(node.load_percent * node.devices_total for node in nodes) / max(1, chips.total())
    title = Text.assemble(
        (counted(len(nodes), "node"), "bold"),
        f"  {plain(cluster.cluster)}  ",
        (f"simulated time {cluster.time[:19].replace('T', ' ')} UTC\n", "dim"),
        plain(", ".join(f"{count:,} x Ascend {chip}" for chip, count in chips.items())),
        f"   {healthy:,} OK   load {load:.0f}%   memory {format_size(used)} / {format_size(total)}",
    )
    parts = [title, table(_HEADERS, [cells for _, cells in rows[:most_rows]])]
    if left_out := sum(count for count, _ in rows[most_rows:]):
        parts.append(Text(f"{counted(left_out, 'more node')}: see `npu nodes`.", "dim"))
    return parts


def draw_cluster(cluster: NodeList) -> None:
    draw(*overview(cluster))
