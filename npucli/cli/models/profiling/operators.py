"""The table of a profile's operators, laid out for the terminal's width."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from npucli.cli.models.profiling.cases import words
from npucli.cli.models.profiling.figures import percent, span
from npucli.errors import BadInput, suggest
from npucli.text import plain
from npucli.units import format_size

if TYPE_CHECKING:
    from rich.console import RenderableType

    from npucli.profiler.report import Operator, Profile

# Each column's cells, by its header.
Columns = dict[str, list[str]]

USUAL_ROWS = 15
# Names and types are shortened to make room, but not below these.
_LEAST_NAME, _LEAST_TYPE = 20, 11
_GAP = 2


def _pipe(name: str) -> Callable[["Operator"], str | None]:
    return lambda op: percent(op.pipes_ms[name] / op.time_ms) if name in op.pipes_ms else None


# What --metrics can name, and the columns that each adds.
METRICS: dict[str, dict[str, Callable[["Operator"], str | int | None]]] = {
    "latency": {">us": lambda op: f"{op.time_ms * 1e3:.1f}"},
    "range": {">Likely": lambda op: span(op.range_ms)},
    "utilization": {">Util": lambda op: percent(op.utilization)},
    "bound": {"Bound": lambda op: op.bound},
    "tiling": {"Tiling": lambda op: op.tiling, ">Cores": lambda op: op.cores or None},
    "memory": {">Moved": lambda op: format_size(op.moved_bytes)},
    "bandwidth": {">GB/s": lambda op: f"{op.bandwidth_gb_s:.0f}"},
    "cache": {">L2 hit": lambda op: percent(op.l2_hit_rate)},
    "shares": {
        ">Compute": lambda op: percent(op.compute_share),
        ">Move": lambda op: percent(op.movement_share),
        ">Wait": lambda op: percent(op.wait_share),
    },
    "throughput": {">TFLOPS": lambda op: f"{op.flops / op.time_ms / 1e9:.1f}"},
    "energy": {">mJ": lambda op: f"{op.energy_j * 1e3:.3f}"},
    "pipes": {
        f">{name}": _pipe(name)
        for name in ("cube", "vector", "mte1", "mte2", "mte3", "fixpipe", "scalar")
    },
    "source": {"Phase": lambda op: op.phase, "Source": lambda op: op.source and plain(op.source)},
}
# Without --metrics: these, and then as many of the next as there is room for.
_ALWAYS = ("latency", "utilization", "bound")
_OF_A_SCRIPT = ("latency", "source")
_WITH_ROOM = ("tiling", "memory", "bandwidth", "cache", "shares", "range")
# Other profilers' names for our metrics, msprof's among them.
_OTHER_NAMES = {
    "time": "latency",
    "utilisation": "utilization",
    "arithmeticutilization": "utilization",
    "pipeutilization": "pipes",
    "l2cache": "cache",
    "power": "energy",
    "flops": "throughput",
}


def parse_metrics(texts: tuple[str, ...]) -> list[str]:
    names = [_OTHER_NAMES.get(word.lower(), word.lower()) for word in words(texts)]
    for name in names:
        if name not in (*METRICS, "all"):
            hint = f"{suggest(name, METRICS)}Choose among {', '.join(METRICS)}, all."
            raise BadInput("unknown_metric", f"There is no metric {name!r}.", hint)
    return list(METRICS if "all" in names else dict.fromkeys(names))


def _rows(operators: list["Operator"], top: int) -> list[list["Operator"]]:
    """All in order; or the `top` that take longest, with the repeats of a layer as one."""
    if not 0 < top < len(operators):
        return [[op] for op in operators]
    alike: dict[object, list[Operator]] = defaultdict(list)
    for op in operators:
        shapes = tuple(tensor.shape for tensor in op.inputs)
        alike[op.type, op.unit, shapes, op.time_ms, op.memory_bytes, op.phase, op.source].append(op)
    return sorted(alike.values(), key=lambda row: -row[0].time_ms * len(row))[:top]


def table_width(columns: Columns) -> int:
    from rich.cells import cell_len

    widths = (max(map(cell_len, [head.lstrip(">"), *cells])) for head, cells in columns.items())
    return sum(width + _GAP for width in widths) - _GAP


def _shortened(columns: Columns, width: int) -> Columns:
    """Cut the end off long types, and then the middle out of names, which differ at both ends."""
    for header, least in (("Type", _LEAST_TYPE), ("Operator", _LEAST_NAME)):
        if header in columns and (excess := table_width(columns) - width) > 0:
            most = max(least, max(map(len, columns[header])) - excess)
            tail = 0 if header == "Type" else most // 2
            cells = [
                f"{cell[: most - tail - 1]}…{cell[len(cell) - tail :]}" if cell[most:] else cell
                for cell in columns[header]
            ]
            columns = columns | {header: cells}
    return columns


def _tables(
    rows: list[list["Operator"]], total_ms: float, metrics: Sequence[str], width: int
) -> Iterator[Columns]:
    """Metrics that do not fit beside the others go on in another table."""

    def cells(metric: str) -> Columns:
        found = {header: [cell(op) for op in firsts] for header, cell in METRICS[metric].items()}
        return {h: ["-" if c is None else str(c) for c in own] for h, own in found.items()}

    firsts = [row[0] for row in rows]
    names = {"Operator": [plain(op.name) for op in firsts]}
    columns: Columns = names | {"Type": [plain(op.type) for op in firsts]}
    columns["Unit"] = [op.unit for op in firsts]
    if any(row[1:] for row in rows):
        columns[">N"] = [str(len(row)) for row in rows]
    columns[">Share"] = [f"{row[0].time_ms * len(row) / total_ms:.0%}" for row in rows]
    is_script = firsts[0].phase is not None
    for metric in metrics or (_OF_A_SCRIPT if is_script else _ALWAYS):
        if metric == "source" and not is_script:
            continue
        if table_width(_shortened(columns | cells(metric), width)) > width:
            yield _shortened(columns, width)
            columns = names
        columns = columns | cells(metric)
    for metric in () if metrics else (*_ALWAYS, *_WITH_ROOM):
        if table_width(columns | cells(metric)) <= width:
            columns = columns | cells(metric)
    yield _shortened(columns, width)


def operator_tables(
    profile: "Profile", metrics: Sequence[str], top: int | None
) -> Iterator["RenderableType"]:
    """Those of the device that the others wait for."""
    from npucli.cli.render import screen_columns, table

    slowest = max(range(len(profile.ranks)), key=lambda rank: profile.ranks[rank].compute_ms)
    own = [op for op in profile.operators if op.rank == slowest]
    if not own:
        return
    rows, total_ms = _rows(own, USUAL_ROWS if top is None else top), sum(o.time_ms for o in own)
    for columns in _tables(rows, total_ms, metrics, screen_columns()):
        yield table(list(columns), zip(*columns.values(), strict=True))
    lines = []
    if len(rows) < len(own):
        shown = [op for row in rows for op in row]
        share = percent(sum(op.time_ms for op in shown) / total_ms)
        whose = f" on rank {slowest}" if profile.ranks[1:] else ""
        repeats = " N counts a kernel's repeats." if len(shown) > len(rows) else ""
        lines.append(
            f"{len(shown):,} of {len(own):,} kernels{whose}, {share} of the time.{repeats}"
        )
        lines.append("--top 0 lists all in order, and --metrics all gives every column.")
    if on_host := sorted({plain(op.type) for op in own if op.fallback}):
        lines.append(f"On the host's CPU, for lack of a device kernel: {', '.join(on_host)}.")
    if lines:
        yield "\n".join(lines)
