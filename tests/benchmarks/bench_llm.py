"""How long it takes to simulate a load, and to plan a deployment."""

import json

from tests.benchmarks.harness import NPU, Figure, against_floor, peak_megabytes
from tests.llm.configs import QWEN3_32B


def measure(folder):
    (config := folder / "config.json").write_text(json.dumps(QWEN3_32B))
    question = [config, "--chip", "A2", "--prompt-tokens", "1024", "--output-tokens", "256"]
    load = [NPU, "llm", *question, "--devices", "4", "--rate", "4", "--requests", "10000"]
    yield against_floor("npu llm, 10,000 requests", load, 30, rounds=5)
    goal = ["--rate", "20", "--ttft", "2s", "--tpot", "60ms", "--max-devices", "32"]
    plan = [NPU, "llm", "plan", *question, *goal]
    yield against_floor("npu llm plan, Qwen3-32B on up to 32 chips", plan, 40, rounds=5)
    yield Figure("the same plan", peak_megabytes(plan), 300, "MB at the peak")
