"""One frame of `npu top`, laid out for a width and a height."""

from collections import Counter

from msgspec import Struct
from rich.text import Text

from npucli.cli.render import moment, status
from npucli.cli.see.top import drawing
from npucli.cli.see.top.drawing import BOTTOM, BOX_COLUMNS, MIDDLE, TOP, fit, row, rule, titled
from npucli.cli.see.top.watch import Reading, Watch
from npucli.server.operations.devices import DeviceInfo
from npucli.server.operations.history import HistoryEntry
from npucli.text import plain, ranges
from npucli.units import GIB, format_size

_EVENTS_ON_PAPER = 10
_NOTE_COLUMNS = 14
_MOST_GRAPH_ROWS = 8
_NEARLY_FULL_PERCENT = 95


class _Measure(Struct, frozen=True):
    title: str
    field: str
    unit: str
    style: str
    # Of its figure in a device's row.
    columns: int


_LOAD, _MEMORY, _HEAT, _POWER = _MEASURES = (
    _Measure("Load", "load_percent", "%", "green", 4),
    _Measure("Memory", "memory_percent", "%", "cyan", 9),
    _Measure("Temp", "temperature_c", drawing.DEGREES, "yellow", 5),
    _Measure("Power", "power_w", "W", "magenta", 5),
)


class View(Struct, kw_only=True):
    """What only the full screen has."""

    height: int
    # The place of the chosen device in the list.
    chosen: int
    footer: Text


def _status(word: str) -> Text:
    return status(word).__rich__()


def compose(watch: Watch, width: int, view: View | None = None) -> Text:
    lines = _on_screen(watch, width, view) if view else _on_paper(watch, width)
    for line in lines:
        line.truncate(width, overflow="crop")
    return Text("\n", no_wrap=True, end="").join(lines)


def _on_paper(watch: Watch, width: int) -> list[Text]:
    events = [_event(entry) for entry in watch.events][-_EVENTS_ON_PAPER:]
    return [
        _title(watch, width),
        *_devices(watch, width, range(len(watch.frame.devices)), None, with_history=False),
        *_section("Processes", _processes(watch), width),
        *_section("Events", events, width),
        rule(BOTTOM, titled(_healths(watch), width - 2), width),
    ]


def _on_screen(watch: Watch, width: int, view: View) -> list[Text]:
    """The devices come first, then events, processes and graphs as far as there is room."""
    devices, processes = watch.frame.devices, _processes(watch)
    shown = max(1, min(len(devices), view.height - (3 if view.height < 12 else 6)))
    first = max(0, min(view.chosen - shown // 2, len(devices) - shown))
    left = view.height - shown - 3
    graph_rows = min(_MOST_GRAPH_ROWS, (left - 4) // 3) if left >= 10 and width >= 60 else 0
    places = range(first, first + shown)
    lines = [
        _title(watch, width),
        *_devices(watch, width, places, view.chosen, with_history=not graph_rows),
    ]
    if graph_rows:
        lines += _graphs(watch, devices[view.chosen], width, graph_rows)
        left -= graph_rows + 1
    if left >= 4:
        most = max(1, (left - 1) // 2)
        title = f"Processes, {most} of {len(processes)}" if len(processes) > most else "Processes"
        section = _section(title, processes[:most], width)
        lines, left = lines + section, left - len(section)
    if left >= 2:
        lines += _section("Events", [_event(e) for e in list(watch.events)[1 - left :]], width)
    lines += [row(Text(), width)] * (view.height - len(lines) - 1)
    footer = rule(BOTTOM, titled(view.footer, width - 2, _healths(watch)), width)
    return [*lines, footer][: view.height]


def _title(watch: Watch, width: int) -> Text:
    server = watch.frame.server
    title = Text.assemble((f"{server.device_count} x Ascend {plain(server.chip)}", "bold"))
    time = Text(f"simulated {moment(server.time)}")
    if title.cell_len + len(driver := f"  driver {server.driver_version}") + len(time) < width - 6:
        title.append(driver)
    return rule(TOP, titled(title, width - 2, time), width)


def _healths(watch: Watch) -> Text:
    counts = Counter(device.health for device in watch.frame.devices).most_common()
    return Text(", ").join(Text.assemble(f"{count} ", _status(word)) for word, count in counts)


def _section(title: str, lines: list[Text], width: int) -> list[Text]:
    heading = rule(MIDDLE, titled(Text(title, "bold"), width - 2), width)
    return [heading, *(row(line, width) for line in lines or [Text("None.", "dim")])]


def _devices(
    watch: Watch, width: int, places: range, chosen: int | None, *, with_history: bool
) -> list[Text]:
    """Beside each figure stands a gauge, or its history where no graph has room."""
    state_columns = max(8, *(len(device.standing) for device in watch.frame.devices))
    header = f" ID  {'State':<{state_columns}} {'Health':<8}"
    free = width - BOX_COLUMNS - len(header) - sum(measure.columns + 2 for measure in _MEASURES)
    has_notes = free >= _NOTE_COLUMNS + 5 * len(_MEASURES)
    bar = (free - _NOTE_COLUMNS * has_notes) // len(_MEASURES)
    bar = bar if bar >= 3 else 0
    for measure in _MEASURES:
        header += f" {measure.title:>{measure.columns}}" + " " * (bar + 1 if bar else 0)
    lines = [Text(header + "  Note" * has_notes, "bold")]
    for place in places:
        device = watch.frame.devices[place]
        history = watch.history[device.id]
        label = f"{drawing.POINTER if place == chosen else ' '}{device.id:>2}  "
        line = Text.assemble((label, "bold" if place == chosen else ""))
        line += fit(_status(device.standing), state_columns + 1) + fit(_status(device.health), 8)
        for measure in _MEASURES:
            share, style = _point(watch, measure, history[-1])
            figure = f" {_figure(measure, history[-1], device):>{measure.columns}}"
            line.append(figure + " " * bool(bar), "" if style == measure.style else "bold red")
            if bar and with_history:
                line += _graph(watch, measure, device, bar, 1)[0]
            elif bar:
                line += drawing.gauge(share, bar, style)
        lines.append(line.append(f"  {_note(device)}" * has_notes, "yellow"))
    return [row(line, width) for line in lines]


def _note(device: DeviceInfo) -> str:
    if device.link and device.link.state != "up":
        return "link down" if device.link.state == "down" else "link slow"
    if device.event_ids:
        return device.event_ids[0] + " +" * (len(device.event_ids) > 1)
    return f"at {device.clock_mhz} MHz" if device.throttled_by else ""


def _figure(measure: _Measure, reading: Reading, device: DeviceInfo) -> str:
    value = getattr(reading, measure.field)
    if value is not None and measure is _MEMORY:
        return f"{device.memory.used_bytes / GIB:.1f}/{device.memory.total_bytes / GIB:.0f}G"
    return "-" if value is None else f"{value:.0f}{measure.unit}"


def _point(watch: Watch, measure: _Measure, reading: Reading) -> tuple[float | None, str]:
    """A reading as a share of the most that it can be, and its colour."""
    value, thermal = getattr(reading, measure.field), watch.chip.thermal
    if value is None:
        return None, measure.style
    most = {_HEAT: thermal.shutdown_c, _POWER: watch.most_power_w}.get(measure, 100)
    limit = {_HEAT: thermal.throttle_c, _MEMORY: _NEARLY_FULL_PERCENT}.get(measure)
    return value / most, "red" if limit and value >= limit else measure.style


def _graph(
    watch: Watch, measure: _Measure, device: DeviceInfo, columns: int, rows: int
) -> list[Text]:
    recent = list(watch.history[device.id])[-columns:]
    return drawing.graph([_point(watch, measure, reading) for reading in recent], columns, rows)


def _graphs(watch: Watch, device: DeviceInfo, width: int, rows: int) -> list[Text]:
    """Side by side, each under its title."""
    each, spare = divmod(width - 2, len(_MEASURES))
    heading, graphs = Text(), []
    for measure in _MEASURES:
        columns = each + spare * (measure is _LOAD)
        name = f"NPU {device.id} load" if measure is _LOAD else measure.title
        figure = _figure(measure, watch.history[device.id][-1], device)
        heading += titled(Text.assemble((name, "bold"), f" {figure}"), columns)
        graphs.append(_graph(watch, measure, device, columns - 2, rows))
    lines = (row(Text("  ").join(parts), width) for parts in zip(*graphs, strict=True))
    return [rule(MIDDLE, heading, width), *lines]


def _processes(watch: Watch) -> list[Text]:
    """One row for a process, with all of its devices. The largest come first."""
    found: dict[tuple[int, str], dict[int, int]] = {}
    for device in watch.frame.devices:
        for process in device.processes:
            key = process.pid, plain(process.name)
            found.setdefault(key, {})[device.id] = process.memory_bytes
    jobs = {job.pid: job for job in watch.frame.jobs}
    name_columns = min(24, max((Text(name).cell_len for _, name in found), default=0))
    where_columns = max((len(ranges([*held])) for held in found.values()), default=0)
    lines = []
    for (pid, name), held in sorted(found.items(), key=lambda item: -sum(item[1].values())):
        line = Text.assemble((f"{pid:>7}  ", "dim"), fit(Text(name), name_columns))
        line.append(f"  on {ranges([*held]):<{where_columns}} {format_size(sum(held.values())):>9}")
        if job := jobs.get(pid):
            pace = job.steps_per_s / job.nominal_steps_per_s
            line += Text.assemble("  ", _status(job.state))
            if job.state == "running" and pace < 0.995:
                line.append(f" at {pace:.0%} of its speed", "yellow")
        lines.append(line)
    return lines


def _event(entry: HistoryEntry) -> Text:
    is_bad = entry.name in ("raised", "alert", "ERROR")
    style = "red" if is_bad else "cyan" if entry.kind == "command" else ""
    where = f" {ranges(entry.devices) or '-':>4}  "
    return Text.assemble((entry.time[11:19], "dim"), where, (plain(entry.text), style))
