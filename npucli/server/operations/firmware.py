"""Loading firmware onto devices, and going back to the image before."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from npucli.catalog.firmware import Image
from npucli.catalog.images import default_images, verify
from npucli.catalog.versions import release_of
from npucli.errors import FirmwareError, NpuError
from npucli.server.interface import Operations, Role, Which, operation
from npucli.server.local import Pending, while_working
from npucli.server.machine import Machine
from npucli.server.records import Failure
from npucli.sip import admission, firmware


class LoadResult(Struct, frozen=True):
    id: int
    result: Literal["loaded", "already-loaded", "failed"]
    version: str | None
    attempts: int = 0
    error: Failure | None = None
    card: int = 0
    chip: int = 0
    bus_id: str | None = None


class LoadReport(Struct, frozen=True):
    devices: list[LoadResult]
    simulated_s: float


class FirmwareOperations(Operations):
    @operation(Role.OPERATOR)
    def load(self, devices: Which, image: bytes | None = None) -> LoadReport:
        """Load an image, or the main firmware and microcode that go with the driver."""
        given = None if image is None else verify(image)

        def choose(machine: Machine, device: int) -> list[Image]:
            if given:
                firmware.require_compatible(machine.sip, given)
                return [given]
            version, running = machine.driver.version, machine.driver.firmware(device)
            main, *microcode = default_images(machine.definition.chip, version)
            # Firmware is upgraded ahead of its driver, and that is not undone unasked.
            if running and running.accepts(version):
                main = max(running, main, key=lambda image: release_of(image.version))
            return [main, *microcode]

        return self._load("fw-load", devices, choose)

    @operation(Role.OPERATOR)
    def stage(self, devices: Which, image: bytes) -> str:
        """Transfer an image and give its version. What runs stays until `activate`."""
        given = verify(image)
        with self.local.change() as machine:
            selected = machine.select(devices)
            firmware.require_compatible(machine.sip, given)
            for device in selected:
                if machine.sip.devices[device].state in ("lost", "resetting", "loading"):
                    raise admission.not_ready(machine.sip, device)
                is_new = firmware.missing(machine.sip, device, [given])
                machine.driver.stage_firmware(device, given if is_new else None)
            message = f"transferred firmware {given.version}"
            machine.record("fw-stage", selected, message, version=given.version)
        return given.version

    @operation(Role.OPERATOR)
    def activate(self, devices: Which) -> LoadReport:
        """Start the image that was transferred."""

        def choose(machine: Machine, device: int) -> list[Image]:
            staged = machine.driver.staged_firmware(device)
            if staged is None:
                message = f"Device {device} has no new firmware to activate."
                raise FirmwareError("nothing_staged", message, "Transfer an image first.")
            firmware.require_compatible(machine.sip, staged)
            return [staged]

        return self._load("fw-load", devices, choose)

    @operation(Role.OPERATOR)
    def rollback(self, devices: Which) -> LoadReport:
        """Start the main firmware that ran before. The driver goes back after it, if need be."""

        def choose(machine: Machine, device: int) -> list[Image]:
            running, previous = (
                machine.driver.firmware(device),
                machine.driver.previous_firmware(device),
            )
            # A load that failed left the flash as it was.
            if running and machine.sip.devices[device].state == "unavailable":
                return [running]
            if previous is None:
                message = f"Device {device} has had no earlier firmware."
                raise FirmwareError("no_previous", message, "Load one from `npu fw list`.")
            return [previous]

        return self._load("fw-rollback", devices, choose)

    def _load(
        self, command: str, which: Which, choose: Callable[[Machine, int], list[Image]]
    ) -> LoadReport:
        results: dict[int, LoadResult] = {}
        started_us = 0

        def begin(machine: Machine) -> Pending:
            nonlocal started_us
            started_us = machine.now_us
            for device in machine.select(which):
                results[device] = _begin(machine, command, device, choose)
            return while_working([r.id for r in results.values() if r.result != "failed"])

        def finish(machine: Machine) -> LoadReport:
            outcomes = [
                replace(
                    _outcome(machine, results[s.id]), card=s.card, chip=s.chip_id, bus_id=s.bus_id
                )
                for s in (machine.definition.slots[device] for device in results)
            ]
            return LoadReport(outcomes, (machine.now_us - started_us) / 1e6)

        return self.local.timed("the firmware", begin, finish)


def _begin(
    machine: Machine, command: str, device: int, choose: Callable[[Machine, int], list[Image]]
) -> LoadResult:
    version = None
    try:
        images = choose(machine, device)
        version = images[0].version
        needed = firmware.missing(machine.sip, device, images)
        if not needed:
            return LoadResult(device, "already-loaded", version)
        firmware.begin_load(machine.sip, device, needed)
    except NpuError as error:
        return LoadResult(device, "failed", version, error=Failure.of(error))
    machine.record(command, [device], f"began to load firmware {version}", version=version)
    return LoadResult(device, "loaded", version)


def _outcome(machine: Machine, begun: LoadResult) -> LoadResult:
    device, record = begun.id, machine.sip.devices[begun.id]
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
