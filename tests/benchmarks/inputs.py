"""The worlds and the files that everything.toml names."""

import csv
import json
import random
import shutil
import subprocess
from functools import cache

from tests.benchmarks.bench_decode import CAUSE, training_line
from tests.benchmarks.bench_profile import residual_network
from tests.benchmarks.harness import NPU
from tests.llm.configs import QWEN3_32B
from tests.support import ROOT

# What `npu init` is given, and the batch that follows it.
WORLDS = {
    "server": ("--busy --virtual", ["inject ecc-correctable -i 3 --count 50", "clock advance 1h"]),
    "cluster": (
        "--busy --nodes 1000",
        ["inject ecc-correctable -i 3 --count 50 --node node-[400-499]", "clock advance 1h"],
    ),
    "idle": ("", []),
    "idle-cluster": ("--nodes 1000", []),
    "job": ("--nodes 1000", ["job start large --nodes 1000", "clock advance 1h"]),
    "buffers": ("", ["alloc 64M", *(f"alloc {1 + n % 7}K -i {n % 8}" for n in range(20_000))]),
}

_TRAINING = """
import sys, torch, torch_npu

model = torch.nn.TransformerEncoderLayer(128, 4, 512, batch_first=True).npu()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(int(sys.argv[1])):
    model(torch.ones(4, 32, 128).npu()).sum().backward()
    optimizer.step()
"""


@cache
def world(folder, name):
    """The path of a world's state, made on first use."""
    options, lines = WORLDS[name]
    npu = [NPU, "--state", path := folder / f"{name}.db"]
    quietly = {"check": True, "stdout": subprocess.DEVNULL, "text": True}
    subprocess.run([*npu, "init", "--clock", "manual", *options.split()], **quietly)
    subprocess.run([*npu, "batch"], input="\n".join(lines), **quietly)
    return path


def write_files(folder):
    (folder / "config.json").write_text(json.dumps(QWEN3_32B))
    (folder / "train.py").write_text(_TRAINING)
    shutil.copy(ROOT / "firmware" / "main-7.7.0.9.220.toml", folder / "firmware.toml")
    chance = random.Random(0)
    (folder / "4KB.bin").write_bytes(chance.randbytes(4 << 10))
    (folder / "64MB.bin").write_bytes(chance.randbytes(64 << 20))
    lines = "".join(map(training_line, range(10_000)))
    (folder / "100MB.log").write_text(lines * (10**8 // len(lines)) + CAUSE)
    for count in (10, 1_000, 10_000):
        (folder / f"{count}-lines.txt").write_text("h = alloc 1M\nfree $h\n" * (count // 2))
    for count in (20, 2_000):
        residual_network(folder / f"{count}-nodes.onnx", count // 4)
    for count in (20, 500):
        _write_kernels(folder / f"{count}-kernels.csv", count, chance)


def _write_kernels(path, count, chance):
    """Matrix products with made-up times: only how long the fit takes is of interest."""
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        operands = ("Input Shapes", "Input Data Types", "Output Shapes", "Output Data Types")
        table.writerow(["Name", "Type", "Duration(us)", *operands])
        for _ in range(count):
            m, k, n = (64 * chance.randint(1, 64) for _ in range(3))
            shapes = f"{m},{k};{k},{n}", "FLOAT16;FLOAT16", f"{m},{n}", "FLOAT16"
            table.writerow(["mm", "MatMulV2", 5 + m * k * n / 1e8, *shapes])
