"""The quick commands, and how their cost grows with blocks, time and history."""

import itertools
import subprocess

from npucli.server import open_server
from npucli.sip.events import PageRetired
from npucli.store.journal import MAX_ENTRIES
from tests.benchmarks.harness import NPU, Figure, against_floor, medians, peak_megabytes


def measure(folder):
    subprocess.run([NPU, "init"], check=True, stdout=subprocess.DEVNULL)
    # `alloc` is timed first, and leaves these behind.
    handles = (f"buf-{number}" for number in itertools.count(1))

    def free():
        subprocess.run([NPU, "free", next(handles)], check=True, stdout=subprocess.DEVNULL)

    yield against_floor("npu info --json", [NPU, "info", "--json"], 1.3)
    yield against_floor("npu alloc", [NPU, "alloc", "1M"], 1.3)
    yield against_floor("npu free", free, 1.3)
    yield against_floor("npu info", [NPU, "info"], 1.8)
    for command in ("info --json", "alloc 1M", "free --all -i 0", "info"):
        peak = peak_megabytes([NPU, *command.split()])
        yield Figure(f"peak memory of npu {command}", peak, 40, "MB")
    yield from _allocation_growth(folder)
    yield from _time_and_history(folder)


def _made(path, *options):
    command = [NPU, "--state", str(path), "init", "--clock", "manual", *options]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return open_server(path)


def _fragmented(path, live_blocks):
    """So many live blocks, with a hole after every second one."""
    server = _made(path)
    with server.change() as world:
        memory = world.hold(0).sip.memory
        blocks = [memory.allocate(0, 512 * (1 + n % 7)) for n in range(live_blocks * 3 // 2)]
        for block in blocks[1::3]:
            memory.free(block)

    def allocate_and_free():
        for n in range(50):
            server.memory.free([server.memory.allocate(0, 512 * (1 + n % 9)).handle])

    return allocate_and_free


def _allocation_growth(folder):
    counts = (1_000, 100_000, 1_000_000)
    few, *more = medians(*(_fragmented(folder / f"{count}.db", count) for count in counts))
    for count, time, target in zip(counts[1:], more, (2, None), strict=True):
        detail = f"{time / 50 * 1e6:.0f} us / {few / 50 * 1e6:.0f} us a pair"
        yield Figure(f"alloc + free among {count:,} blocks / 1,000", time / few, target, detail)


def _time_and_history(folder):
    young, old = folder / "young.db", folder / "old.db"
    _made(young, "--busy", "--virtual").close()
    with _made(old, "--busy", "--virtual") as server, server.change() as world:
        for number in range(MAX_ENTRIES):
            world.node(0).sip.note(number % 8, PageRetired(), "retired the page at 0x200000")
    for days, target in ((30, 8), (300, None)):
        advance = [NPU, "--state", str(young), "clock", "advance", f"{days}d"]
        yield against_floor(f"advancing {days} days, busy", advance, target, rounds=9)
    without, with_history = medians(*([NPU, "--state", str(s), "info"] for s in (young, old)))
    detail = f"{with_history * 1e3:.0f} ms / {without * 1e3:.0f} ms"
    yield Figure("npu info with a million past events / none", with_history / without, 1.2, detail)
