"""Firmware or a driver for many nodes: a canary first, then batches, and a halt at a failure.

It uses only what an operator's own script could, so it works through a daemon and in a drill.
"""

from collections.abc import Callable, Iterator
from typing import Literal

from msgspec import Struct

from npucli.catalog.images import verify
from npucli.catalog.versions import check_version
from npucli.errors import BadInput, NotReady, NpuError
from npucli.nodesets import compress
from npucli.server.interface import Server
from npucli.server.operations.nodes import NodeInfo
from npucli.units import MINUTE

_REASON = "a rollout is updating it"
_FAILED_REASON = "a rollout failed on it"


class Plan(Struct, frozen=True, kw_only=True):
    # With both, the firmware goes first, as on real hardware.
    image: bytes | None = None
    driver_version: str | None = None
    canary: int = 1
    batch: int = 4
    # How long a batch runs before it is tested.
    soak_us: int = 5 * MINUTE
    # End the jobs of a batch when its turn comes.
    force: bool = False


class Updated(Struct, kw_only=True):
    name: str
    result: Literal["updated", "current", "failed", "not-reached"]
    # The first is the canary's, if there is one.
    batch: int | None = None
    reason: str | None = None


class Rollout(Struct, frozen=True):
    completed: bool
    nodes: list[Updated]
    simulated_s: float


def pending(server: Server, plan: Plan) -> list[NodeInfo]:
    """The named nodes that need the update. Whatever is sure to go wrong is refused here."""
    if plan.image is None and plan.driver_version is None:
        raise BadInput(
            "bad_usage", "There is nothing to roll out.", "Give --firmware or --driver-version."
        )
    if plan.batch < 1 or plan.canary < 0:
        raise BadInput("bad_value", "A batch needs a node.", "Give 1 or more.")
    server.nodes.targets()
    nodes = [node for node in server.nodes.query().nodes if not _is_current(server, node, plan)]
    if down := [node.name for node in nodes if node.state != "up"]:
        hint = "Switch them on, or leave them out of --node."
        raise NotReady("node_down", f"These are not up: {compress(down)}.", hint)
    if not plan.force and (busy := [node.name for node in nodes if node.jobs]):
        hint = "Add --force to end the jobs of each batch in its turn, or name other nodes."
        raise NotReady("device_busy", f"Jobs run on {compress(busy)}.", hint)
    return nodes


def roll_out(
    server: Server,
    plan: Plan,
    on_batch: Callable[[int], None] = lambda count: None,
    nodes: list[NodeInfo] | None = None,
) -> Rollout:
    """Update `nodes`, which are those that are `pending` unless the caller has just found them.

    A node that fails stays cordoned. Run again, it goes on with the nodes that are left.
    """
    nodes = pending(server, plan) if nodes is None else nodes
    started_us = server.clock.read().time_us
    results = {name: Updated(name=name, result="current") for name in server.nodes.select()}
    is_halted = False
    for number, batch in enumerate(_batches(nodes, plan), 1):
        failures = {} if is_halted else _update(server, batch, plan)
        for name in (node.name for node in batch):
            result = results[name]
            result.batch, result.reason = number, failures.get(name)
            result.result = "not-reached" if is_halted else "failed" if result.reason else "updated"
        is_halted = is_halted or bool(failures)
        on_batch(len(batch))
    took_us = server.clock.read().time_us - started_us
    return Rollout(not is_halted, list(results.values()), took_us / 1e6)


def _is_current(server: Server, node: NodeInfo, plan: Plan) -> bool:
    """One that a rollout left cordoned has yet to pass its test, whatever it has installed."""
    info = server.on(node.name).devices.info()
    image = None if plan.image is None else verify(plan.image)
    has_image = image is None or all(
        device.firmware_version == image.version
        if image.kind == "main"
        else {*image.enables} <= {*device.features}
        for device in info.devices
    )
    wanted = None if plan.driver_version is None else check_version(plan.driver_version)
    has_driver = wanted in (None, info.server.driver_version)
    return has_image and has_driver and node.cordon_reason not in (_REASON, _FAILED_REASON)


def _batches(nodes: list[NodeInfo], plan: Plan) -> Iterator[list[NodeInfo]]:
    if nodes and plan.canary:
        yield nodes[: plan.canary]
    for start in range(plan.canary, len(nodes), plan.batch):
        yield nodes[start : start + plan.batch]


def _update(server: Server, batch: list[NodeInfo], plan: Plan) -> dict[str, str]:
    """Why each node failed that did. Somebody else's cordon stays as it was."""

    def on(names: list[str]) -> Server:
        return server.on(compress(names))

    names, failures = [node.name for node in batch], dict[str, str]()
    for reason, alike in _by_cordon(batch, lambda name: _REASON).items():
        (on(alike).nodes.drain if plan.force else on(alike).nodes.cordon)(reason=reason)
    if plan.image is not None:
        for device in on(names).firmware.load(None, plan.image).devices:
            if device.error:
                failures.setdefault(device.node, f"device {device.id}: {device.error.message}")
    if plan.driver_version is not None and (left := [n for n in names if n not in failures]):
        try:
            on(left).settings.driver_version(plan.driver_version)
        except NpuError as error:
            failures |= dict.fromkeys(
                left, f"the batch's driver was not installed: {error.message}"
            )
    if left := [name for name in names if name not in failures]:
        for tested in on(left).health.diagnose(level=1, after_us=plan.soak_us).devices:
            for test in (test for test in tested.tests if test.result == "fail"):
                failures.setdefault(tested.node, f"device {tested.id}, {test.name}: {test.detail}")
    cordons = _by_cordon(batch, lambda name: _FAILED_REASON if name in failures else "")
    for reason, alike in cordons.items():
        if reason:
            on(alike).nodes.cordon(reason=reason)
        else:
            on(alike).nodes.uncordon()
    return failures


def _by_cordon(batch: list[NodeInfo], ours: Callable[[str], str]) -> dict[str, list[str]]:
    """The nodes' names, by the reason for their cordon: somebody else's, or else ours."""
    cordons: dict[str, list[str]] = {}
    for node in batch:
        theirs = None if node.cordon_reason in (_REASON, _FAILED_REASON) else node.cordon_reason
        cordons.setdefault(theirs or ours(node.name), []).append(node.name)
    return cordons
