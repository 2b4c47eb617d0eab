"""Many processes on one server at once, through the file and through the daemon."""

import json
import random
import subprocess
import sys
from contextlib import ExitStack

import pytest

from npucli.store.database import default_path
from tests.stress.changes import LONG
from tests.support import NPU, ROOT, Npu

PROCESSES = 256 if LONG else 16
COMMANDS_EACH = 40 if LONG else 25
# Device 7 is isolated first, so that its resets leave the others' buffers alone.
CHOICES = [
    *["alloc {size} -i 0", "alloc {size} -i 1", "free", "inject ecc-correctable -i 0 --count 3"]
    * 3,
    "fw-load 7.7.0.9.220 -i 7",
    "fw-load 7.8.0.6.201 -i 7",
    "reset -i 7 --yes --force",
    "run matmul+relu 64x64 64x64 -i 1",
    "info",
]


def work(number):
    """Do a seeded mix of commands, each of which must succeed, and print what was acknowledged."""
    print("ready", flush=True)
    options = sys.stdin.readline().split()
    npu, chance = Npu("", "--json", *options), random.Random(number)
    held, given, errors = {}, [], 0
    npu.ok("isolate -i 7")
    for command in chance.choices(CHOICES, k=COMMANDS_EACH):
        if command == "free":
            for handle in chance.sample(list(held), min(len(held), 2)):
                npu.ok("free", handle)
                del held[handle]
            continue
        result = npu.json(command.format(size=chance.choice(["700", "3M", "1M", "9M"])))
        if command.startswith("alloc"):
            held[result["handle"]] = [result["device"], result["address"]]
            given.append(result["handle"])
        errors += 3 * command.startswith("inject")
    print(json.dumps({"held": held, "given": given, "errors": errors}))


@pytest.mark.slow
@pytest.mark.parametrize("exists", [True, False], ids=["a state", "no state yet"])
def test_no_update_is_lost_and_nobody_is_locked_out(exists):
    npu = Npu(default_path())
    if exists:
        npu.ok("init")
    piped = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with ExitStack() as stack:

        def start(*command):
            process = stack.enter_context(subprocess.Popen(command, cwd=ROOT, text=True, **piped))
            stack.callback(process.kill)
            return process

        def release(workers, options):
            for worker in workers:
                print(options, file=worker.stdin, flush=True)

        workers = [
            start(sys.executable, "-m", "tests.stress.test_crowd", str(n)) for n in range(PROCESSES)
        ]
        assert {worker.stdout.readline() for worker in workers} == {"ready\n"}
        daemon = start(*NPU, "serve", "--json", "--port", "0")
        release(workers[::2], "")
        release(workers[1::2], f"--server {json.loads(daemon.stdout.readline())['url']}")
        outputs = [worker.communicate(timeout=1800) for worker in workers]
    assert [errors for _, errors in outputs if errors] == []

    reports = [json.loads(output) for output, _ in outputs]
    given = [handle for report in reports for handle in report["given"]]
    assert len(given) == len(set(given)) > PROCESSES
    live = {b["handle"]: [b["device"], b["address"]] for b in npu.json("mem list")["buffers"]}
    assert live == {handle: place for report in reports for handle, place in report["held"].items()}
    assert npu.device(0)["ecc"]["single_bit_errors"] == sum(report["errors"] for report in reports)
    commands = [entry["name"] for entry in npu.json("log --kind command -n 999999")["entries"]]
    assert (commands.count("init"), commands.count("isolate")) == (1, PROCESSES)
    npu.ok("check")


if __name__ == "__main__":
    work(int(sys.argv[1]))
