"""`npu diag`."""

import click

from npucli.cli.base import App, command
from npucli.cli.options import Number, device_option
from npucli.errors import Exit
from npucli.node.diagnosis import Finding
from npucli.server import Which
from npucli.server.operations.health import DeviceDiagnosis, Diagnosis
from npucli.text import at_node, counted, plain, ranges
from npucli.world.findings import Across


@command()
@device_option()
@click.option("--level", type=Number(1, 3), default=3, help="How deep.  [default: 3]")
@click.option("--stress", is_flag=True, help="Also run at full load. The devices must be idle.")
def diag(app: App, devices: Which, level: int, stress: bool) -> None:
    """Test devices. Exits 1 if a test fails.

    Level 1 checks the sensors, the events and that a task starts. Level 2 adds the link and a
    known-answer kernel on every core. Level 3 adds a memory test, which keeps the data.

    From level 2, several nodes also run a short training together. If it fails, their halves and
    then pairs run it, to find the node, leaf or rack at fault. Only level 3 meets a rare NaN.

    Examples:
        npu diag
        npu diag -i 3 --level 2 --stress
    """
    result = app.server.health.diagnose(devices, level=level, stress=stress)
    app.show(result, lambda _: _draw_diagnosis(result, app.is_cluster))
    app.exit(Exit.OK if result.passed else Exit.NOT_PASSED)


def _failure(device: DeviceDiagnosis, test: Finding, is_cluster: bool) -> str:
    text = plain(f"Device {device.id}, {test.name}: {test.detail.rstrip('.')}. {test.next_step}")
    return f"{device.node}: {at_node(text, device.node)}" if is_cluster else text


def _across(across: Across) -> list[str]:
    trials, rounds = counted(len(across.trials), "trial"), counted(across.rounds, "round")
    lines = [f"Across nodes: {trials} in {rounds}."]
    for each in across.suspects:
        name = each.name + f" device {ranges(each.devices)}" * bool(each.devices)
        lines.append(plain(f"Suspect {name}: {each.detail}. {each.next_step}"))
    return lines


def _draw_diagnosis(result: Diagnosis, is_cluster: bool) -> None:
    from npucli.cli.render import Cell, device_table, draw, status, took

    names = list(dict.fromkeys(test.name for device in result.devices for test in device.tests))
    rows: list[tuple[str, list[Cell]]] = []
    for device in result.devices:
        results = {test.name: status(test.result) for test in device.tests}
        rows.append((device.node, [device.id, *map(results.get, names)]))
    failures = [
        _failure(device, test, is_cluster)
        for device in result.devices
        for test in device.tests
        if test.result == "fail"
    ]
    if result.across:
        # What is said of a whole leaf or rack need not be said of each of its devices.
        shared = {node for each in result.across.suspects if each.nodes[1:] for node in each.nodes}
        failures = [text for text in failures if text.partition(":")[0] not in shared]
        failures += _across(result.across)
    verdict = f"{'Passed' if result.passed else 'Failed'}. {took(result.simulated_s)}"
    draw(device_table([">ID", *map(str.capitalize, names)], rows, is_cluster), *failures, verdict)
