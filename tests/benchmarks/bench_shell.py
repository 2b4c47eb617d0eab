"""Starting a shell on a node, and npu-smi there, which runbooks call in loops."""

import os
import subprocess

from npucli.errors import NpuError
from npucli.faces.shell.probe import try_sandbox
from tests.benchmarks.harness import NPU, against_floor


def measure(folder):
    try:
        try_sandbox()
    except NpuError as error:
        print(f"No figures for the shell. {error.message}")
        return
    subprocess.run([NPU, "init", "--busy", "--virtual", "--yes"], check=True, capture_output=True)
    yield against_floor("npu shell -- true", [NPU, "shell", "--", "true"], 4)
    loop = "while read _; do npu-smi info >/dev/null; echo $?; done"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([NPU, "shell", "--", "sh", "-c", loop], **pipes) as shell:

        def call():
            os.write(shell.stdin.fileno(), b"\n")
            assert shell.stdout.readline() == b"0\n"

        yield against_floor("npu-smi info, in npu shell", call, 1)
