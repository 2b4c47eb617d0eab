"""How the cost of a command grows with the world, which it should not."""

import subprocess
from pathlib import Path

from tests.benchmarks.harness import NPU, Figure, against_floor, medians, peak_megabytes

KINDS = ("overheat", "ecc-uncorrectable", "link-flap", "card-drop")


def _npu(path, *words, **options):
    subprocess.run([NPU, "--state", path, *words], check=True, stdout=subprocess.DEVNULL, **options)


def measure(folder):
    states = {count: str(folder / f"{count}.db") for count in (1, 1_000, 10_000)}
    for count, path in states.items():
        _npu(path, "init", "--nodes", str(count), "--clock", "manual")
    for command in ("info --json", "alloc 1M --json", "set power-cap 250 -i 3 --json"):
        lone, *more = medians(
            *(
                [NPU, "--state", path, "--node", f"node-{count // 2}", *command.split()]
                for count, path in states.items()
            )
        )
        for count, time in zip(list(states)[1:], more, strict=True):
            detail = f"{time * 1e3:.0f} ms / {lone * 1e3:.0f} ms"
            yield Figure(f"npu {command} on one of {count:,} / alone", time / lone, 1.2, detail)
    thousand = [NPU, "--state", states[1_000]]
    for words, target in (("init --nodes 1000 --yes", 30), ("nodes", 5), ("nodes --json", 5)):
        command = [*thousand, *words.split()]
        yield against_floor(f"npu {words}, 1,000 nodes", command, target, rounds=5)
        yield Figure(f"peak memory of npu {words}", peak_megabytes(command), 200, "MB")
    yield from _pending_faults(str(folder / "faults.db"))


def _pending_faults(path):
    """Each line's answer has its forecast, which costs more the more the fault can touch."""
    for load, options in (("idle", ()), ("busy", ("--busy", "--virtual"))):
        _npu(path, "init", "--devices", "64", "--clock", "manual", "--yes", *options)
        fresh = Path(path).read_bytes()
        for kind in KINDS:
            lines = "".join(f"inject {kind} -i {n % 64} --after {n + 1}h\n" for n in range(1024))

            def inject(fresh=fresh, lines=lines):
                Path(path).write_bytes(fresh)
                _npu(path, "batch", input=lines, text=True)

            yield against_floor(f"a batch of 1,024 pending {kind}, {load}", inject, 40, rounds=1)
