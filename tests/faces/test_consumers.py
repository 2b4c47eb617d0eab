"""Unmodified programs from PyPI report what `npu info --json` does."""

import json
import os
from pathlib import Path

import pytest

from tests.faces import consumer_probe
from tests.faces.helpers import MIB, under_exec

pytestmark = pytest.mark.external


def figures(device):
    memory, ecc = device["memory"], device["ecc"]
    return {
        **device,
        "used_mb": memory["used_bytes"] // MIB,
        "total_mb": memory["total_bytes"] // MIB,
        # Those that work from npu-smi's whole-number rate have no finer figure.
        "used_percent": 100 * memory["used_bytes"] // memory["total_bytes"],
        "processes": [[p["pid"], p["memory_bytes"] // MIB] for p in device["processes"]],
        "busy": bool(device["processes"]),
        "cpus": 24,
        "link": device["link"] and device["link"]["state"],
        "has_ecc_errors": bool(ecc["single_bit_errors"] or ecc["double_bit_errors"]),
    }


def ask(npu, probe):
    if "NPU_TEST_CONSUMERS" not in os.environ:
        pytest.skip("needs the programs that .ci/steps/consumers.sh installs")
    python = Path(os.environ["NPU_TEST_CONSUMERS"], probe.partition(":")[0], "bin", "python")
    done = under_exec(npu, python, "-I", consumer_probe.__file__, probe)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize("probe", ["ascend-nputop:library", "gpustack-runtime:library"])
@pytest.mark.parametrize("preset", ["a3", "310p3-duo"])
def test_cards_of_two_chips_through_the_library_and_a_daemon(daemon, probe, preset):
    daemon.ok(f"init --yes --preset {preset} --devices 4 --busy --virtual --clock manual")
    keys = ("bus_id", "temperature_c", "aicore_percent", "used_mb", "total_mb")
    expected = [[figures(device)[key] for key in keys] for device in daemon.json("info")["devices"]]
    assert [[seen[key] for key in keys] for seen in ask(daemon, probe)] == expected


@pytest.mark.parametrize("probe", consumer_probe.PROBES)
def test_before_and_after_a_job_and_faults(npu, probe):
    reports = []

    def compare():
        seen = ask(npu, probe)
        present = [figures(d) for d in npu.json("info")["devices"] if d["state"] != "lost"]
        assert seen == [{key: device[key] for key in seen[0]} for device in present]
        assert seen not in reports
        reports.append(seen)

    if probe == "vllm-ascend":
        # As on a real host, it refuses to start unless some process is running.
        npu.ok("job start first -i 0 --virtual")
    compare()
    npu.ok("job start train -i 2,3 --memory 30G")
    npu.ok("job start serve -i 4 --memory 10G")
    npu.ok("clock advance 5m")
    compare()
    for fault in ("ecc-uncorrectable -i 4", "overheat -i 5", "link-down -i 6", "card-drop -i 7"):
        npu.ok(f"inject {fault}")
    npu.ok("clock advance 5m")
    compare()
