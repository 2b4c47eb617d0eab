"""The tests behind `npu diag`. They use only what the hardware offers, never the hidden cause."""

import struct
from collections.abc import Iterator
from functools import cache
from typing import Literal

from msgspec import Struct

from npucli.catalog.effects import PCIE_LANES
from npucli.driver.launch import Launch
from npucli.errors import NpuError
from npucli.node.health import cooling_step, link_step
from npucli.node.node import Node
from npucli.sip import admission, reporting
from npucli.sip.memory import handle_name
from npucli.text import aimed, counted, ranges
from npucli.units import HOUR, MINUTE, SECOND

# These times are ours.
LEVEL_US = {1: 2 * SECOND, 2: 20 * SECOND, 3: 3 * MINUTE}
STRESS_US = 10 * MINUTE
_TILE = 16
_STEADY_LINK_US = 1 * HOUR


class Finding(Struct, frozen=True):
    name: str
    result: Literal["pass", "fail", "skip"]
    detail: str
    next_step: str | None = None
    cores: tuple[int, ...] = ()
    addresses: tuple[str, ...] = ()


def examine(node: Node, device: int, level: int) -> Iterator[Finding]:
    state = node.sip.devices[device].state
    if state != "ready":
        yield Finding("state", "fail", f"the device is {state}", admission.next_step(state, device))
        return
    yield _sensors(node, device)
    yield _events(node, device)
    yield _software(node, device)
    if level >= 2:
        yield _link(node, device)
        yield _cores(node, device)
    if level >= 3:
        yield _memory(node, device)


def _sensors(node: Node, device: int) -> Finding:
    sensors = node.driver.sensors(device, node.now_us)
    if sensors is None:
        return Finding("sensors", "fail", "queries fail", f"Reset it: `npu reset -i {device}`.")
    reading = f"{sensors.temperature_c:.0f} C at {sensors.load:.0%} load"
    if sensors.throttled_by == "temperature":
        step = cooling_step(node, device)
        return Finding("sensors", "fail", f"throttled to {sensors.clock_mhz} MHz: {reading}", step)
    return Finding("sensors", "pass", reading)


def _events(node: Node, device: int) -> Finding:
    active = [e.meaning for e in reporting.active(node.sip.log, device) if e.meaning.severity]
    if active:
        step = aimed(active[0].advice, [device])
        return Finding("events", "fail", ", ".join(m.name for m in active), step)
    return Finding("events", "pass", "none active above a notice")


def _software(node: Node, device: int) -> Finding:
    try:
        admission.require_tasks(node.sip, device, even_isolated=True)
    except NpuError as error:
        return Finding("launch", "fail", error.message, error.hint)
    return Finding("launch", "pass", "a context opens and a task starts")


def _link(node: Node, device: int) -> Finding:
    if (lanes := node.driver.pcie_lanes(device)) < PCIE_LANES:
        step = "Train it again with `npu reboot`. If it stays, replace the card."
        return Finding("link", "fail", f"PCIe runs on {lanes} of {PCIE_LANES} lanes", step)
    if not node.definition.chip.links.network_port:
        return Finding("link", "skip", "this chip has no network port")
    link, step = node.driver.link(device), f"Reseat it: `npu repair link -i {device}`."
    if node.driver.is_dim(device):
        step = f"Clean its fibre and module: `npu repair optic -i {device}`."
        return Finding("link", "fail", "a lane receives too little light", step)
    if link.port_traffic.sends_pauses:
        step = f"Reset it: `npu reset -i {device}`."
        return Finding("link", "fail", "the port sends pause frames without end", step)
    if link.rate < 1:
        detail = f"{link.rate:.0%} of the rated bandwidth" if link.rate else "the link is down"
        return Finding("link", "fail", detail, link_step(node) or step)
    if (rate := node.driver.inside_rate(device)) < 1:
        step = f"Replace the card: `npu repair card -i {device}`."
        return Finding("link", "fail", f"HCCS runs at {rate:.0%} of the rated bandwidth", step)
    # Drops from before the last reseating say nothing of the link as it is now.
    since_us = max(node.now_us - _STEADY_LINK_US, node.workshop.reseated_us.get(device, 0))
    drops = sum(not change.up and change.time_us > since_us for change in link.changes)
    if drops > 1:
        return Finding("link", "fail", f"it dropped {drops} times or more within an hour", step)
    return Finding("link", "pass", "up at the rated bandwidth")


def _cores(node: Node, device: int) -> Finding:
    if node.driver.task_error(device) is not None:
        return Finding("cores", "skip", "no task can run")
    launch = node.driver.launch(device, node.now_us)
    wrong = tuple(core for core in launch.cores if not _multiplies_right(launch, core))
    if not wrong:
        return Finding("cores", "pass", f"{len(launch.cores)} cores give the known answer")
    mask = ",".join(map(str, sorted({*wrong, *node.driver.masked_cores(device)})))
    step = f"Mask it (`npu set core-mask {mask} -i {device}`), or replace the card."
    return Finding(
        "cores", "fail", f"wrong answers from core {ranges(list(wrong))}", step, cores=wrong
    )


@cache
def _tile() -> tuple[bytes, bytes]:
    """One cube tile's product, with a[i][k] = i + 1 and b[k][j] = k + j; and its closed form."""
    span = range(_TILE)
    product = [sum((i + 1) * (k + j) for k in span) for i in span for j in span]
    known = [(i + 1) * (sum(span) + _TILE * j) for i in span for j in span]
    return struct.pack(f"<{_TILE**2}f", *product), struct.pack(f"<{_TILE**2}f", *known)


def _multiplies_right(launch: Launch, core: int) -> bool:
    product, known = _tile()
    result = bytearray(product)
    launch.effect.apply(memoryview(result), 4, [core])
    return result == known


def _memory(node: Node, device: int) -> Finding:
    bad = node.driver.memory_self_test(device)
    if not bad:
        retired = len(node.driver.ecc(device).retired_pages)
        return Finding("memory", "pass", f"every pattern read back; {retired} pages are retired")
    block = node.sip.memory.blocks.at(device, bad[0])
    holder = f", in {handle_name(block.handle)}" if block and block.handle else ""
    return Finding(
        "memory",
        "fail",
        f"{counted(len(bad), 'cell')} read back wrong, the first at 0x{bad[0]:X}{holder}",
        f"Reset it (`npu reset -i {device}`) and reload the data. If it stays, replace the card.",
        addresses=tuple(f"0x{address:X}" for address in bad),
    )


def after_stress(node: Node, device: int) -> Finding:
    state = node.sip.devices[device].state
    if state != "ready":
        worst = next(iter(reporting.active(node.sip.log, device)), None)
        step = worst.meaning.advice if worst else admission.next_step(state, device)
        return Finding(
            "stress", "fail", f"the device is {state} after full load", aimed(step, [device])
        )
    sensors = _sensors(node, device)
    return Finding("stress", sensors.result, sensors.detail, sensors.next_step)
