"""Discovery, closing and restarting of devices."""

from npucli.catalog.runtime_codes import LOST_HEARTBEAT
from npucli.catalog.servers import Definition
from npucli.driver.signals import Abort
from npucli.sip.manager import Sip
from npucli.sip.state import Device, DeviceState, Management
from npucli.units import SECOND

# Ours. The only published figure is a ceiling of 150 s.
RESET_US = 60 * SECOND
# In these states a device takes no command.
OUT_OF_REACH: tuple[DeviceState, ...] = ("lost", "resetting", "off")


def new_management(definition: Definition) -> Management:
    devices = [Device(state="uninitialized") for _ in definition.slots]
    return Management(devices=devices, toolkit=definition.toolkit)


def discover(sip: Sip, device: int) -> None:
    """Find a device on the bus. One with firmware in its flash boots from it."""
    if not sip.driver.is_on_bus(device):
        sip.enter(device, "lost")
    else:
        sip.enter(device, "ready" if sip.driver.firmware(device) else "discovered")


def evict(sip: Sip, device: int, by: str) -> None:
    """End the tasks on a device, and free all of its memory, even what no process lets go of."""
    sip.processes.abort(Abort(device, LOST_HEARTBEAT, by=by))
    for block in sip.memory.blocks.buffers(device):
        sip.memory.free(block)


def close(sip: Sip, device: int) -> None:
    evict(sip, device, "close")
    sip.driver.unload_firmware(device)
    sip.enter(device, "uninitialized")


def reset_scope(sip: Sip, devices: list[int]) -> list[int]:
    """All that resets with these devices: their HCCS groups, but an isolated one resets alone."""
    slots = sip.definition.slots
    groups = {slots[d].reset_group for d in devices if sip.devices[d].isolation is None}
    return [
        slot.id
        for slot in slots
        if slot.id in devices
        or (slot.reset_group in groups and sip.devices[slot.id].state not in OUT_OF_REACH)
    ]


def begin_restart(sip: Sip, device: int, takes_us: int, *, by: str) -> None:
    evict(sip, device, by)
    sip.driver.power_down(device)
    record = sip.devices[device]
    # A reboot does not hurry a card that is being replaced.
    earlier_end_us = record.due_us or 0 if record.state == "resetting" else 0
    sip.enter(device, "resetting", max(earlier_end_us, sip.now_us() + takes_us))


def finish_restart(sip: Sip, device: int) -> None:
    sip.driver.power_up(device)
    discover(sip, device)
