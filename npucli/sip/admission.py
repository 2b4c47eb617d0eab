"""Whether a device may be used or disturbed now. Each refusal names the command that helps."""

from npucli.catalog.runtime_codes import (
    DEV_SETUP_ERROR,
    DRV_INTERNAL_ERROR,
    NO_DEVICE,
    describe_acl,
)
from npucli.errors import NotReady, NpuError, TaskFailed
from npucli.sip import escalation, reporting
from npucli.sip.manager import Sip
from npucli.sip.state import DeviceState
from npucli.text import aimed, ranges

_NEXT_STEP: dict[DeviceState, str] = {
    "uninitialized": "Load its firmware: `npu fw-load -i {0}`.",
    "discovered": "Load its firmware: `npu fw-load -i {0}`.",
    "loading": "Wait for the load to end: see `npu info -i {0}`.",
    "resetting": "Wait for it to start: see `npu info -i {0}`.",
    "halted": "See why with `npu errors -i {0} --active`, then `npu reset -i {0}`.",
    "unavailable": "Its firmware failed to load. Try again: `npu fw-load -i {0}`.",
    "lost": "Bring it back with `npu reboot`; if it stays away, `npu repair card -i {0}`.",
    "off": "Switch its node on: `npu nodes power on`.",
}


def next_step(state: DeviceState, device: int) -> str:
    return _NEXT_STEP[state].format(device)


def not_ready(sip: Sip, device: int) -> NotReady:
    state = sip.devices[device].state
    message = f"Device {device} is {state}."
    hint = next_step(state, device)
    return NotReady(f"device_{state}", message, hint, acl_code=DEV_SETUP_ERROR)


def require_state(sip: Sip, device: int, *states: DeviceState) -> None:
    if sip.devices[device].state not in states:
        raise not_ready(sip, device)


def task_failed(sip: Sip, device: int, acl_code: int, what: str = "The task") -> TaskFailed:
    worst = next(iter(reporting.active(sip.log, device)), None)
    hint = f"See `npu errors -i {device}`." + (
        f" {aimed(worst.meaning.advice, [device])}" if worst else ""
    )
    message = f"{what} failed on device {device} with {describe_acl(acl_code)}."
    return TaskFailed("task_failed", message, hint, layer="driver", acl_code=acl_code)


def _require_open(sip: Sip, device: int, even_isolated: bool = False) -> None:
    require_state(sip, device, "ready")
    if (isolation := sip.devices[device].isolation) and not even_isolated:
        hint = f"Use another device, or release this one: `npu isolate --undo -i {device}`."
        raise NotReady("device_isolated", f"Device {device} is isolated: {isolation.reason}.", hint)
    if not sip.driver.is_loaded:
        message, hint = (
            "The driver is not loaded.",
            "Load it with `modprobe`. If that fails, see `npu health`.",
        )
        raise NotReady("driver_unloaded", message, hint, acl_code=NO_DEVICE)
    if sip.devices[device].slices:
        hint = "Use another device, or destroy them: `npu-smi set -t destroy-vnpu`."
        raise NotReady("device_sliced", f"Device {device} is cut into vNPUs.", hint)
    if not sip.driver.is_mounted(device):
        message = f"Device {device} is not mounted in this container: {describe_acl(NO_DEVICE)}."
        hint = f"Mount it: `npu set mounted on -i {device}`."
        raise NotReady("device_not_mounted", message, hint, acl_code=NO_DEVICE)
    if any(process.kind == "holder" for process in sip.processes.on(device)):
        message = f"Device {device} is held by another container (DCMI returned -8020)."
        hint = f"Find the holder with `npu info -i {device}`, and end it with `npu job kill PID`."
        raise NotReady("device_busy", message, hint, acl_code=DEV_SETUP_ERROR)


def require_memory(sip: Sip, device: int) -> None:
    _require_open(sip, device)
    if sip.driver.task_error(device) is not None:
        raise task_failed(sip, device, DRV_INTERNAL_ERROR, "The allocation")


def require_tasks(sip: Sip, device: int, *, even_isolated: bool = False) -> None:
    _require_open(sip, device, even_isolated)
    toolkit, driver = sip.state.toolkit, sip.driver.version
    if not toolkit.accepts(driver):
        raise TaskFailed(
            "toolkit_mismatch",
            f"EE1015: toolkit {toolkit.version} needs a driver from {toolkit.drivers},"
            f" and this one is {driver}: {describe_acl(DEV_SETUP_ERROR)}.",
            "Install a toolkit that matches: `npu set toolkit-version auto`.",
            acl_code=DEV_SETUP_ERROR,
        )
    if (code := sip.driver.task_error(device)) is not None:
        raise task_failed(sip, device, code)


def require_new_job(sip: Sip, device: int) -> None:
    require_tasks(sip, device)
    if escalation.is_cordoned(sip.devices[device]):
        message = f"Device {device} takes no new jobs: its link is down, or has only just returned."
        hint = f"Use another device, or see `npu health -i {device}`."
        raise NotReady("device_cordoned", message, hint)
    if event := escalation.cordoning_event(sip.log, device):
        message = f"Device {device} takes no new jobs: it has {event.label}."
        raise NotReady("device_cordoned", message, f"Use another device. {event.advice}")


def job_refusal(sip: Sip, device: int) -> str | None:
    """Why a device takes no new job, if so."""
    try:
        require_new_job(sip, device)
    except NpuError as error:
        return error.message
    return None


def users(sip: Sip, device: int) -> list[str]:
    """The live processes on a device, in words."""
    live = [p for p in sip.processes.on(device) if p.kind not in ("dead", "holder")]
    return list(dict.fromkeys(f"{process.name} (pid {process.pid})" for process in live))


def require_idle(sip: Sip, devices: list[int], hint: str, *, buffers_count: bool = True) -> None:
    """Refuse if work would be lost. On a device that has stopped, it is lost already."""
    busy: dict[str, list[int]] = {}
    for device in devices:
        record = sip.devices[device]
        if record.state not in ("halted", "lost"):
            owned = sum(process.holds[device] for process in sip.processes.on(device))
            loose = buffers_count and record.buffer_bytes > owned
            for user in users(sip, device) + ["buffers from `npu alloc`"] * loose:
                busy.setdefault(user, []).append(device)
    if busy:
        listed = "; ".join(f"{who} on device {ranges(on)}" for who, on in busy.items())
        raise NotReady("device_busy", f"In use: {listed}.", hint)
