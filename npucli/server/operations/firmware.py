"""Loading firmware onto devices, and going back to the image before."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from npucli.catalog.firmware import Image
from npucli.catalog.images import default_images, verify
from npucli.catalog.versions import release_of
from npucli.errors import FirmwareError, NpuError
from npucli.node.node import Node
from npucli.node.selection import Which
from npucli.server import events
from npucli.server.caller import Role
from npucli.server.operation import Operations, operation
from npucli.server.records import Failure
from npucli.server.transactions import Pending, while_any, while_working
from npucli.sip import admission, firmware
from npucli.sip.lifecycle import OUT_OF_REACH
from npucli.world.world import World


class LoadResult(Struct, frozen=True):
    id: int
    result: Literal["loaded", "already-loaded", "failed"]
    version: str | None
    attempts: int = 0
    error: Failure | None = None
    card: int = 0
    chip: int = 0
    bus_id: str | None = None
    node: str = ""


class LoadReport(Struct, frozen=True):
    devices: list[LoadResult]
    simulated_s: float


class FirmwareOperations(Operations):
    subject = "firmware"

    @operation(Role.OPERATOR)
    def load(self, devices: Which, image: bytes | None = None) -> LoadReport:
        """Load an image, or the main firmware and microcode that go with the driver."""
        given = None if image is None else verify(image)

        def choose(node: Node, device: int) -> list[Image]:
            if given:
                firmware.require_compatible(node.sip, given)
                return [given]
            version, running = node.driver.version, node.driver.firmware(device)
            main, *microcode = default_images(node.definition.chip, version)
            # Firmware is upgraded ahead of its driver, and that is not undone unasked.
            if running and running.accepts(version):
                main = max(running, main, key=lambda image: release_of(image.version))
            return [main, *microcode]

        return self._load(events.FirmwareLoaded, devices, choose)

    @operation(Role.OPERATOR)
    def stage(self, devices: Which, image: bytes) -> str:
        """Transfer an image and give its version. What runs stays until `activate`."""
        given = verify(image)
        with self.local.change() as world:
            for node in self.local.target_nodes(world):
                selected = node.select(devices)
                firmware.require_compatible(node.sip, given)
                for device in selected:
                    if node.sip.devices[device].state in (*OUT_OF_REACH, "loading"):
                        raise admission.not_ready(node.sip, device)
                    is_new = firmware.missing(node.sip, device, [given])
                    node.driver.stage_firmware(device, given if is_new else None)
                message = f"transferred firmware {given.version}"
                node.record(events.FirmwareStaged(given.version), selected, message)
        return given.version

    @operation(Role.OPERATOR)
    def activate(self, devices: Which) -> LoadReport:
        """Start the image that was transferred."""

        def choose(node: Node, device: int) -> list[Image]:
            staged = node.driver.staged_firmware(device)
            if staged is None:
                message = f"Device {device} has no new firmware to activate."
                raise FirmwareError("nothing_staged", message, "Transfer an image first.")
            firmware.require_compatible(node.sip, staged)
            return [staged]

        return self._load(events.FirmwareLoaded, devices, choose)

    @operation(Role.OPERATOR)
    def rollback(self, devices: Which) -> LoadReport:
        """Start the main firmware that ran before. The driver goes back after it, if need be."""

        def choose(node: Node, device: int) -> list[Image]:
            running, previous = (
                node.driver.firmware(device),
                node.driver.previous_firmware(device),
            )
            # A load that failed left the flash as it was.
            if running and node.sip.devices[device].state == "unavailable":
                return [running]
            if previous is None:
                message = f"Device {device} has had no earlier firmware."
                raise FirmwareError("no_previous", message, "Load one from `npu fw list`.")
            return [previous]

        return self._load(events.FirmwareRolledBack, devices, choose)

    def _load(
        self,
        command: type[events.FirmwareLoaded],
        which: Which,
        choose: Callable[[Node, int], list[Image]],
    ) -> LoadReport:
        results: dict[int, list[LoadResult]] = {}
        started_us = 0

        def begin(world: World) -> Pending:
            nonlocal started_us
            started_us, pendings = world.now_us, []
            for node in self.local.target_nodes(world):
                begun = [_begin(node, command, device, choose) for device in node.select(which)]
                results[node.number] = begun
                pendings.append(while_working(node, [r.id for r in begun if r.result != "failed"]))
            return while_any(pendings)

        def finish(world: World) -> LoadReport:
            outcomes = []
            for node in map(world.node, results):
                for begun in results[node.number]:
                    slot, outcome = node.definition.slots[begun.id], _outcome(node, begun)
                    place = {"card": slot.card, "chip": slot.chip_id, "bus_id": slot.bus_id}
                    outcomes.append(replace(outcome, node=node.name, **place))
            return LoadReport(outcomes, (world.now_us - started_us) / 1e6)

        return self.local.timed("the firmware", begin, finish)


def _begin(
    node: Node,
    command: type[events.FirmwareLoaded],
    device: int,
    choose: Callable[[Node, int], list[Image]],
) -> LoadResult:
    version = None
    try:
        images = choose(node, device)
        version = images[0].version
        needed = firmware.missing(node.sip, device, images)
        if not needed:
            return LoadResult(device, "already-loaded", version)
        firmware.begin_load(node.sip, device, needed)
    except NpuError as error:
        return LoadResult(device, "failed", version, error=Failure.of(error))
    node.record(command(version), [device], f"began to load firmware {version}")
    return LoadResult(device, "loaded", version)


def _outcome(node: Node, begun: LoadResult) -> LoadResult:
    device, record = begun.id, node.sip.devices[begun.id]
    if begun.result == "failed":
        return begun
    attempts = record.load.attempts if record.load and begun.result == "loaded" else 0
    if record.state == "ready" and not (attempts and record.load and record.load.images):
        return LoadResult(device, begun.result, begun.version, attempts)
    message = f"The load on device {device} was cut short, and it is {record.state}."
    if record.state == "unavailable":
        message = f"Device {device} did not report ready in {firmware.MAX_ATTEMPTS} tries."
    hint = admission.next_step("discovered" if record.state == "ready" else record.state, device)
    failure = Failure.of(FirmwareError("load_failed", message, hint, layer="driver"))
    return LoadResult(device, "failed", begun.version, attempts, failure)
