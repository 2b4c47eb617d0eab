"""upgrade-tool: the versions of a chip's firmware and system, and loading another firmware."""

from collections.abc import Sequence

from npucli.errors import NpuError
from npucli.faces.arguments import Arguments
from npucli.faces.console import Console, not_simulated
from npucli.faces.view import ChipView, View
from npucli.server import Server
from npucli.text import plain

# A simulated chip has one firmware, whose version each of these shows.
_COMPONENTS = {"nve": 0, "uefi": 3, "imu": 8, "imp": 9}
_ALL = "-1"


def run(arguments: Sequence[str], server: Server, console: Console) -> int:
    actions = "--version", "--system_version", "--path="
    given = Arguments(arguments, "--device_index=", "--component=", *actions)
    index, view = given.get("--device_index"), View(server)
    chips = [chip for chip in view.chips if index in (_ALL, str(chip.logic_id))]
    if not chips:
        console.print(f"Invalid device index {plain(index)!r}: give one with --device_index.")
        return 1
    if "--path" in given:
        return _upgrade(server, console, chips, given.get("--path"))
    if "--system_version" in given:
        lines = [line for chip in chips for line in _system(chip, view.driver_version)]
    elif "--version" in given:
        asked = given.get("--component", _ALL)
        names = [name for name, kind in _COMPONENTS.items() if asked in (_ALL, name, str(kind))]
        if not names:
            raise not_simulated(f"The component {asked}")
        lines = [line for chip in chips for name in names for line in _component(chip, name)]
    else:
        raise not_simulated("Anything but --version, --system_version and --path")
    console.print("{", *lines, "}")
    return int(not all(chip.answers for chip in chips))


def _system(chip: ChipView, version: str) -> list[str]:
    if not chip.answers:
        return [f"Get system version fail, deviceId({chip.logic_id})"]
    return [
        f"Get system version({version}) succeed, deviceId({chip.logic_id})",
        f'        {{"device_id":{chip.logic_id}, "version":{version}}}',
    ]


def _component(chip: ChipView, name: str) -> list[str]:
    version = chip.device.firmware_version
    which = f"for deviceId({chip.logic_id}), componentType({_COMPONENTS[name]})."
    if not (chip.answers and version):
        return [f"Get component version fail {which}"]
    return [
        f"Get component version({version}) succeed {which}",
        f'{{"device_id":{chip.logic_id}, "component":{name}, "version":{version}}}',
    ]


def _upgrade(server: Server, console: Console, chips: list[ChipView], path: str) -> int:
    try:
        report = server.firmware.load([chip.device.id for chip in chips], console.read_file(path))
    except OSError as error:
        console.print(f"Upgrade fail: cannot read {plain(path)}: {error.strerror}.")
        return 1
    except NpuError as error:
        console.print(f"Upgrade fail: {plain(error.message)}")
        return 1
    for chip, result in zip(chips, report.devices, strict=True):
        outcome = f"fail: {result.error.message}" if result.error else "succeed"
        console.print(f"Upgrade deviceId({chip.logic_id}) to {result.version} {outcome}")
    return int(any(result.error for result in report.devices))
