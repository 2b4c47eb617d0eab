"""npu-smi as a monitor calls it, alone and 32 at once, and a call of the library."""

import ctypes
import os
import subprocess
from unittest import mock

from npucli.faces.environment import tool_environment, tool_variables
from npucli.server import open_server
from tests.benchmarks.harness import NPU, Figure, against_floor, seconds

AT_ONCE = 32


def measure(folder):
    subprocess.run([NPU, "init", "--busy", "--virtual", "--yes"], check=True, capture_output=True)
    with open_server() as server:
        variables = tool_variables(server, allow_real_host=True)
    program = os.path.join(variables["PATH"].partition(os.pathsep)[0], "npu-smi")
    with mock.patch.dict(os.environ, tool_environment(variables), clear=True):
        yield against_floor("npu-smi info", [program, "info"], 1.6)
        query = [program, "info", "-t", "usages", "-i", "0"]
        yield against_floor("npu-smi info -t usages", query, None)
        yield against_floor("npu smi info", [NPU, "smi", "info"], None)
        calls = [
            subprocess.Popen([program, "info"], stdout=subprocess.PIPE) for _ in range(AT_ONCE)
        ]
        whole = [
            call.communicate()[0].count(b"910B3") == 8 and not call.returncode for call in calls
        ]
        yield Figure(f"{AT_ONCE} npu-smi at once", sum(whole), AT_ONCE, "succeeded", at_least=True)
        if "ASCEND_DRIVER_HOME" in variables:
            yield _library_call(f"{variables['ASCEND_DRIVER_HOME']}/lib64/libdcmi.so")


def _library_call(path):
    library, reading = ctypes.CDLL(path), ctypes.c_int()
    assert library.dcmi_init() == 0

    def read():
        for _ in range(5000):
            assert library.dcmi_get_device_temperature(0, 0, ctypes.byref(reading)) == 0

    return Figure("a call of libdcmi", seconds(read) / 5000 * 1e6, None, "us")
