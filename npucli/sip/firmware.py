"""Loading firmware: verify, transfer, start, wait for ready, and try again within a bound."""

from npucli.catalog.firmware import Image
from npucli.errors import FirmwareError
from npucli.sip import admission
from npucli.sip.events import FirmwareProgress
from npucli.sip.manager import Sip
from npucli.sip.state import Load
from npucli.units import MIB, SECOND

# These figures are ours.
MAX_ATTEMPTS = 3
_TRANSFER_SETUP_US = 2 * SECOND
_TRANSFER_BYTES_PER_S = 4 * MIB
_START_US = {"main": 6 * SECOND, "microcode": 1 * SECOND}
_READY_TIMEOUT_US = 20 * SECOND


def _attempt_us(image: Image) -> int:
    transfer_us = _TRANSFER_SETUP_US + image.size_bytes * SECOND // _TRANSFER_BYTES_PER_S
    return transfer_us + _START_US[image.kind]


def require_compatible(sip: Sip, image: Image) -> None:
    chip, driver = sip.definition.chip, sip.driver.version
    if not image.fits(chip) or not {*image.enables} <= {*chip.cores.features}:
        message = f"The image is for {', '.join(image.chips)}, not for a {chip.name}."
        if image.fits(chip):
            message = f"A {chip.name} has no {', '.join(image.enables)} for the image to enable."
        raise FirmwareError("wrong_chip", message, "`npu fw list` shows what each image is for.")
    if not image.accepts(driver):
        message = f"Firmware {image.version} accepts drivers from {image.drivers}, not {driver}."
        hint = "Choose another from `npu fw list`. Upgrade the firmware first, then the driver."
        raise FirmwareError("wrong_driver", message, hint)


def missing(sip: Sip, device: int, images: list[Image]) -> list[Image]:
    """The images that the device neither runs nor is loading."""
    record, driver = sip.devices[device], sip.driver
    present = [driver.firmware(device), *driver.microcode(device)]
    if record.state == "loading" and record.load:
        present += record.load.images
    elif record.state != "ready":
        present = []
    return [image for image in images if image not in present]


def begin_load(sip: Sip, device: int, images: list[Image]) -> None:
    admission.require_state(sip, device, "uninitialized", "discovered", "ready", "unavailable")
    if images[0].kind == "microcode" and sip.devices[device].state != "ready":
        message = f"Microcode needs the main firmware, which device {device} does not run."
        raise FirmwareError("no_main_firmware", message, f"Run `npu fw-load -i {device}` first.")
    hint = "Stop them first: see `npu job list`."
    admission.require_idle(sip, [device], hint, buffers_count=False)
    if sip.devices[device].state == "uninitialized":
        sip.enter(device, "discovered")
    sip.devices[device].load = Load(images=list(images))
    sip.enter(device, "loading", sip.now_us() + _attempt_us(images[0]))


def continue_load(sip: Sip, device: int) -> None:
    record = sip.devices[device]
    load = record.load
    assert load is not None
    image = load.images[0]
    if sip.driver.start_firmware(device, image):
        sip.note(device, FirmwareProgress(), f"{image.kind} firmware {image.version} is running")
        del load.images[0]
        if load.images:
            record.due_us = sip.now_us() + _attempt_us(load.images[0])
        else:
            sip.enter(device, "ready")
        return
    load.failures += 1
    sip.note(
        device, FirmwareProgress(), f"{image.version} did not report ready (try {load.failures})"
    )
    if load.failures < MAX_ATTEMPTS:
        load.attempts += 1
        record.due_us = sip.now_us() + _READY_TIMEOUT_US + _attempt_us(image)
    else:
        sip.enter(device, "unavailable")
