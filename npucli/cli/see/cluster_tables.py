"""How a cluster is drawn: its totals, and its nodes with like ones folded into a row."""

from collections import Counter
from collections.abc import Iterable
from itertools import groupby

from npucli.cli.render import Cell, draw, moment, status, table
from npucli.cli.styled import Styled, Table
from npucli.nodesets import compress
from npucli.server.operations.errors import ErrorInfo
from npucli.server.operations.nodes import NodeInfo, NodeList
from npucli.text import counted, plain
from npucli.units import format_size, short_time

# An overview stays on one screen.
_MOST_ROWS = 15
_MOST_NAME_COLUMNS = 60


def _few(names: list[str]) -> str:
    whole = compress(names)
    return whole if len(whole) <= _MOST_NAME_COLUMNS else f"{names[0]} and {len(names) - 1:,} more"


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
        first, names = alike[0], _few([node.name for node in alike])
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


def node_table(nodes: list[NodeInfo]) -> Table:
    return table(_HEADERS, [cells for _, cells in _rows(nodes)])


def overview(cluster: NodeList, most_rows: int = _MOST_ROWS) -> list[Styled | Table]:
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
    title = Styled(
        (counted(len(nodes), "node"), "bold"),
        f"  {plain(cluster.cluster)}  ",
        (f"simulated time {moment(cluster.time)}\n", "dim"),
        plain(", ".join(f"{count:,} x Ascend {chip}" for chip, count in chips.items())),
        f"   {healthy:,} OK   load {load:.0f}%   memory {format_size(used)} / {format_size(total)}",
    )
    parts: list[Styled | Table] = [title, table(_HEADERS, [cells for _, cells in rows[:most_rows]])]
    if left_out := sum(count for count, _ in rows[most_rows:]):
        parts.append(Styled((f"{counted(left_out, 'more node')}: see `npu nodes`.", "dim")))
    return parts


def draw_cluster(cluster: NodeList) -> None:
    draw(*overview(cluster))


def draw_cluster_errors(errors: list[ErrorInfo]) -> None:
    """One row for each event, the active and the worst first."""
    events: dict[tuple[bool, int, str], list[ErrorInfo]] = {}
    for error in errors:
        events.setdefault((not error.active, -error.severity_level, error.name), []).append(error)
    rows: list[list[Cell]] = []
    for _, alike in sorted(events.items(), key=lambda pair: (pair[0][:2], -len(pair[1]))):
        last, nodes = alike[-1], {error.node or "" for error in alike}
        rows.append(
            [
                f"{last.name} {last.event_id or ''}",
                "active" if last.active else "past",
                status(last.severity),
                _few(sorted(nodes, key=lambda name: (len(name), name))),
                len(alike),
                short_time(last.last_seen),
                last.handling,
            ]
        )
    headers = ["~Event", "State", "Severity", "~Nodes", ">Devices", "Last raised", "Handling"]
    draw(table(headers, rows), "Add --node NAME for the devices, and what to do.")
