"""Run in a consumer's own environment: ask its unmodified code what it sees, and print JSON.

Each function gives one record for a device, with only the figures that the consumer has.
"""

import json
import os
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

MIB = 1 << 20


def nptop():
    from nputop.backend import NpuSmiBackend

    seen = NpuSmiBackend().snapshot()
    for device in seen.devices:
        own = [process for process in seen.processes if process.device_index == device.index]
        yield {
            "card": device.index,
            "name": device.name,
            "health": device.health,
            "bus_id": device.bus_id,
            "temperature_c": device.temperature_c,
            "power_w": device.power_w,
            "aicore_percent": device.utilization_percent,
            "used_mb": device.memory_used_mb,
            "total_mb": device.memory_total_mb,
            "processes": [[process.pid, process.npu_memory_mb] for process in own],
        }


def ascend_nputop(through_library):
    if not through_library:
        # It prefers the library wherever it can find one.
        for name in ("ASCEND_DRIVER_HOME", "LD_LIBRARY_PATH"):
            del os.environ[name]
    from nputop.api import libascend as api

    assert (api._get_dcmi_backend() is not None) == through_library
    for index in range(api.ascendDeviceGetCount()):
        memory, processes = (
            api.ascendDeviceGetMemoryInfo(index),
            api.ascendDeviceGetProcessInfo(index),
        )
        power_mw = api.ascendDeviceGetPowerUsage(index)
        yield {
            "bus_id": api.ascendDeviceGetBusId(index).upper(),
            "temperature_c": api.ascendDeviceGetTemperature(index),
            "power_w": None if isinstance(power_mw, str) else round(power_mw / 1000, 1),
            "aicore_percent": api.ascendDeviceGetUtilizationRates(index).npu,
            "used_mb": memory.used // MIB,
            "total_mb": memory.total // MIB,
            "processes": [[process.pid, process.usedNpuMemory // MIB] for process in processes],
        }


def swanlab():
    from swanlab.sdk.internal.probe_python.hardware_vendor.accelerator.huawei import AscendNPU

    # Its detection wants /dev/davinci*, so the collector is made directly.
    cards = AscendNPU._map_npu_raw()
    accelerator = SimpleNamespace(vendor="ascend", device_indices=list(range(len(cards))))
    metrics = dict(AscendNPU(SimpleNamespace(accelerators=[accelerator])).collect())
    for card, chips in cards.items():
        yield {
            "card": int(card),
            "name": chips["0"]["name"].split()[-1],
            "temperature_c": metrics[f"npu.{card}-0.temp"],
            "power_w": metrics[f"npu.{card}-0.power"],
            "aicore_percent": metrics[f"npu.{card}-0.pct"],
            "used_percent": metrics[f"npu.{card}-0.mem.pct"],
        }


def gpustack():
    from gpustack.detectors.npu_smi.npu_smi import NPUSMI

    for device in NPUSMI().gather_gpu_info():
        yield {
            "card": device.device_index,
            "name": device.name.split()[-1],
            "temperature_c": device.temperature,
            "aicore_percent": device.core.utilization_rate,
            "total_mb": device.memory.total // MIB,
            "used_percent": round(100 * device.memory.used / device.memory.total),
            "link": device.network.status,
        }


def vllm_ascend():
    from importlib.metadata import distribution
    from runpy import run_path

    # These need torch, and the binding reads nothing of npu-smi through them.
    for name in ("vllm", "vllm.logger", "vllm_ascend", "vllm_ascend.utils"):
        sys.modules[name] = MagicMock()
    binding = run_path(str(distribution("vllm-ascend").locate_file("vllm_ascend/cpu_binding.py")))
    seen = binding["DeviceInfo"]()
    for card, chips in seen.npu_map_info.items():
        logic_id = int(chips["0"])
        cpus = seen.npu_affinity.get(logic_id) or seen.npu_affinity[int(card)]
        yield {"card": int(card), "busy": logic_id in seen.running_npu_list, "cpus": len(cpus)}


def gpustack_runtime():
    os.environ["GPUSTACK_RUNTIME_DETECT"] = "ascend"
    os.environ["GPUSTACK_RUNTIME_DETECT_NO_PCI_CHECK"] = "1"
    os.environ["GPUSTACK_RUNTIME_DETECT_NO_HEALTH_CHECK"] = "0"
    from gpustack_runtime.detector import detect_devices

    for device in detect_devices():
        yield {
            "card": device.appendix["card_id"],
            "name": device.name,
            "bus_id": device.appendix["bdf"].upper(),
            "temperature_c": device.temperature,
            "power_w": device.power_used and round(device.power_used, 1),
            "aicore_percent": device.cores_utilization,
            "used_mb": device.memory_used,
            "total_mb": device.memory,
            "has_ecc_errors": device.memory_status == "unhealthy",
        }


PROBES = {
    "nptop": nptop,
    "ascend-nputop": lambda: ascend_nputop(through_library=False),
    "ascend-nputop:library": lambda: ascend_nputop(through_library=True),
    "swanlab": swanlab,
    "gpustack": gpustack,
    "vllm-ascend": vllm_ascend,
    "gpustack-runtime:library": gpustack_runtime,
}

if __name__ == "__main__":
    print(json.dumps(list(PROBES[sys.argv[1]]())))
