"""The checks behind `npu doctor`, from the bottom up."""

import re
from collections.abc import Iterator
from importlib import metadata
from typing import Literal

from msgspec import Struct

from npucli.catalog.presets import find_toolkit
from npucli.catalog.versions import TorchStack, torch_for
from npucli.errors import NpuError
from npucli.faces.dcmi.build import library_folder
from npucli.faces.environment import real_host_sign, tools_folder
from npucli.faces.shell.probe import try_sandbox
from npucli.faces.torch.build import require_buildable
from npucli.server import Server
from npucli.server.operations.devices import ServerInfo
from npucli.server.visible import visible_devices
from npucli.sip.admission import next_step
from npucli.text import ranges

_ABOVE_THE_STATE = ("driver", "firmware", "toolkit", "devices", "torch_npu")


class Check(Struct, frozen=True):
    name: str
    # A warning is of something that only some commands need.
    result: Literal["pass", "warn", "fail", "skip"]
    detail: str
    fix: str | None = None


class Checkup(Struct, frozen=True):
    passed: bool
    checks: list[Check]


def examine(server: Server) -> Checkup:
    checks = [*_server(server), _real_host(), _compiler(), _pytorch(), _sandbox(), _packages()]
    return Checkup(all(check.result != "fail" for check in checks), checks)


def _server(server: Server) -> Iterator[Check]:
    yield (state := _state(server))
    if state.result == "fail":
        yield from (Check(name, "skip", "it needs the state") for name in _ABOVE_THE_STATE)
        return
    info = server.devices.info()
    yield from (_driver(info), _firmware(info), _toolkit(info), _devices(server, info))
    yield _torch_npu(server.settings.torch_stack())


def _state(server: Server) -> Check:
    try:
        audit = server.state.check()
    except NpuError as error:
        return Check("state", "fail", error.message, error.hint)
    if not audit.passed:
        fix = "Restore a snapshot, or move the file away and run `npu init`."
        return Check("state", "fail", audit.problems[0], fix)
    reach = server.environment()
    where = reach.get("NPU_SERVER") or reach["NPU_STATE"]
    return Check("state", "pass", f"{where} is sound (format {audit.format_version})")


def _driver(info: ServerInfo) -> Check:
    version = info.server.driver_version
    if lost := [device.id for device in info.devices if device.state == "lost"]:
        detail = f"{version} has lost device {ranges(lost)}"
        return Check("driver", "fail", detail, next_step("lost", lost[0]))
    return Check("driver", "pass", f"{version} finds {len(info.devices)} x {info.server.chip}")


def _firmware(info: ServerInfo) -> Check:
    unloaded = [d.id for d in info.devices if not d.firmware_version or d.state == "unavailable"]
    unfit = [device.id for device in info.devices if device.firmware_compatible is False]
    if unloaded or unfit:
        ids = ranges(unloaded or unfit)
        problem = "is not running" if unloaded else "does not accept the driver"
        return Check(
            "firmware", "fail", f"device {ids}'s {problem}", f"Run `npu fw-load -i {ids}`."
        )
    versions = ", ".join(dict.fromkeys(str(device.firmware_version) for device in info.devices))
    return Check("firmware", "pass", f"{versions} accepts the driver")


def _toolkit(info: ServerInfo) -> Check:
    driver = info.server.driver_version
    toolkit = find_toolkit(info.server.toolkit_version, driver)
    if toolkit.accepts(driver):
        return Check("toolkit", "pass", f"{toolkit.version} accepts the driver")
    detail = f"{toolkit.version} needs a driver from {toolkit.drivers}, not {driver}"
    return Check("toolkit", "fail", detail, "Run `npu set toolkit-version auto`.")


def _torch_npu(stack: TorchStack) -> Check:
    # Someone who has installed neither may have no use for PyTorch.
    result: Literal["fail", "warn"] = "fail" if stack.changed else "warn"
    needs = f"torch_npu {stack.torch_npu} needs"
    if not stack.toolkit_fits:
        detail = f"{needs} CANN toolkit {stack.built_for} or later, not {stack.toolkit}"
        return Check("torch_npu", result, detail, "Run `npu set torch-npu-version auto`.")
    if not stack.torch_fits:
        detail = f"{needs} PyTorch {torch_for(stack.torch_npu)}, not {stack.torch}"
        return Check("torch_npu", result, detail, "Run `npu set torch-version auto`.")
    detail = f"{stack.torch_npu} accepts the toolkit and PyTorch {stack.torch}"
    return Check("torch_npu", "pass", detail)


def _devices(server: Server, info: ServerInfo) -> Check:
    try:
        visible = visible_devices(server, None)
    except NpuError as error:
        return Check("devices", "fail", error.message, error.hint)
    refusals = []
    for device in visible:
        try:
            server.contexts.conditions(device)
        except NpuError as error:
            refusals.append(error)
    seen = f"a run sees device {ranges(visible)} of {len(info.devices)}"
    if not refusals:
        return Check("devices", "pass", seen)
    detail = f"{seen}, and {len(refusals)} would refuse it. {refusals[0].message}"
    return Check(
        "devices", "fail" if len(refusals) == len(visible) else "warn", detail, refusals[0].hint
    )


def _real_host() -> Check:
    if sign := real_host_sign():
        fix = "`npu exec` and `npu env` would hide it, and so need --allow-real-host."
        return Check("npu-smi", "warn", f"this host has the real thing: {sign}", fix)
    return Check("npu-smi", "pass", "there is no real one to hide")


def _compiler() -> Check:
    try:
        library_folder(tools_folder())
    except NpuError as error:
        return Check("compiler", "warn", error.message, error.hint)
    return Check("compiler", "pass", "libdcmi.so is built")


def _pytorch() -> Check:
    try:
        require_buildable()
    except NpuError as error:
        result: Literal["skip", "warn"] = "skip" if error.code == "no_torch" else "warn"
        return Check("pytorch", result, error.message, error.hint)
    return Check("pytorch", "pass", "this host has what the simulated torch_npu needs")


def _sandbox() -> Check:
    try:
        try_sandbox()
    except NpuError as error:
        return Check("sandbox", "warn", error.message, error.hint)
    return Check("sandbox", "pass", "bubblewrap works, for `npu shell`, `drill run` and `chaos`")


def _packages() -> Check:
    try:
        requirements = metadata.requires("npucli") or []
    except metadata.PackageNotFoundError:
        return Check(
            "packages", "warn", "npu is not installed", "Run `pip install .` in its folder."
        )
    wanted = [r for r in requirements if re.search(r"extra == .serve.", r)]
    names = [re.split(r"[^\w.-]", requirement)[0] for requirement in wanted]
    if absent := [name for name in names if not any(metadata.distributions(name=name))]:
        detail = f"`npu serve` needs {' and '.join(absent)}"
        return Check("packages", "warn", detail, f"Run `pip install {' '.join(absent)}`.")
    return Check("packages", "pass", "those that `npu serve` needs are installed")
