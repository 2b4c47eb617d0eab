"""`ascend-dmi --dg`: the tests of `npu diag`, under the vendor's names."""

import json
import os

from msgspec import Struct

from npucli.errors import NotReady
from npucli.faces.arguments import Arguments
from npucli.faces.console import Console, not_simulated
from npucli.faces.view import ChipView, View
from npucli.server import Server
from npucli.server.operations.devices import DeviceInfo
from npucli.server.operations.health import DeviceDiagnosis


class Item(Struct, frozen=True):
    level: int
    # The findings that it is made of.
    tests: tuple[str, ...]


# In the order in which they are printed.
_ITEMS = {
    "driver": Item(1, ("launch",)),
    "device": Item(1, ("sensors", "events")),
    "network": Item(2, ("link",)),
    "signalQuality": Item(2, ("link",)),
    "hbm": Item(3, ("memory",)),
    "bandwidth": Item(2, ("launch", "link")),
    "aiflops": Item(2, ("launch", "sensors")),
    "hbmStress": Item(3, ("memory", "stress")),
    "bandwidthStress": Item(2, ("link", "stress")),
    "aicore": Item(2, ("launch", "cores")),
    "edp": Item(1, ("stress",)),
    "tdp": Item(1, ("stress",)),
}
_SCENES = {
    "healthCheck": ("driver", "device", "network", "signalQuality", "hbm"),
    "performanceCheck": ("bandwidth", "aiflops"),
    "stressTest": ("hbmStress", "bandwidthStress", "aicore", "edp", "tdp"),
}
_RATED = ("driver", "device")
_WARNINGS = ("GENERAL_WARN", "IMPORTANT_WARN", "EMERGENCY_WARN")
_BY_HEALTH = {"OK": 0, "Warning": 0, "Alarm": 1}
_BUSY = "Some processes are seizing the NPU. Test results may be affected."


def _items(given: Arguments) -> list[str]:
    scenes, asked = given.listed("--se"), given.listed("-i")
    for name in [*(s for s in scenes if s not in _SCENES), *(i for i in asked if i not in _ITEMS)]:
        raise not_simulated(f"The test {name}", f"These are: {', '.join([*_ITEMS, *_SCENES])}.")
    for scene in scenes or ([] if asked else ["healthCheck", "performanceCheck"]):
        asked += _SCENES[scene]
    return [name for name in _ITEMS if name in asked]


def is_heavy(given: Arguments) -> bool:
    return "-s" in given or not {*_items(given)} <= {*_SCENES["healthCheck"]}


def run(
    given: Arguments, chips: list[ChipView], view: View, server: Server, console: Console
) -> int:
    items, devices = _items(given), [chip.device for chip in chips] or view.mounted
    level, ids = max(_ITEMS[name].level for name in items), [device.id for device in devices]
    stress = "-s" in given or any("stress" in _ITEMS[name].tests for name in items)
    try:
        found = server.health.diagnose(ids, level=level, stress=stress).devices
        results = {name: _result(name, devices, found, "-s" in given) for name in items}
    except NotReady:
        results = {name: ["FAIL", f"*** {_BUSY}"] for name in items}
    time = view.summary.time[:19].replace("-", "").replace("T", "-")
    summary = {"Arch": os.uname().machine, "Mode": view.summary.name, "Time": time}
    if given.get("--fmt") == "json":
        console.print(json.dumps({"Summary": summary, "Hardware": results}, indent=4))
    else:
        console.print("Summary:", *(f"    {key}: {value}" for key, value in summary.items()))
        console.print(" ", "Hardware:")
        for name, lines in results.items():
            console.print(f"    {name}:", *(f"        {line}" for line in lines))
    return int(any(lines[0] not in ("HEALTH", "PASS", "SKIP") for lines in results.values()))


def _result(
    name: str, devices: list[DeviceInfo], found: list[DeviceDiagnosis], stress: bool
) -> list[str]:
    """The verdict, then a line for each failure."""
    wanted = ("state", *_ITEMS[name].tests, *["stress"] * stress)
    findings = [
        (device, test)
        for device, diagnosis in zip(devices, found, strict=True)
        for test in diagnosis.tests
        if test.name in wanted
    ]
    if not (failed := [(device, test) for device, test in findings if test.result == "fail"]):
        is_skipped = all(test.result == "skip" for _, test in findings)
        return ["SKIP" if is_skipped else "HEALTH" if name in _RATED else "PASS"]
    worst = max(_BY_HEALTH.get(device.health, 2) for device, _ in failed)
    details = (f"*** Device {d.physical_id}: {test.detail.rstrip('.')}." for d, test in failed)
    return [_WARNINGS[worst] if name in _RATED else "FAIL", *details]
