"""`npu batch` beside bare SQLite, and the daemon under many clients and under a scrape."""

import sqlite3
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from npucli.errors import NpuError
from tests.benchmarks.harness import NPU, Figure, against_floor, medians
from tests.serving import as_process

LIVE_BLOCKS = 1000
PAIRS = 5000
CLIENTS = 64
BLOCK_BYTES = 4096


def measure(folder):
    yield from _batch(folder)
    yield from _clients(folder)
    yield from _scrapes(folder)


def _made(path, *options):
    subprocess.run([NPU, "--state", path, "init", *options], check=True, stdout=subprocess.DEVNULL)
    return path


def _bare_allocator(path):
    """Best fit and merging on one table, one commit an operation, at npu's durability."""
    database = sqlite3.connect(path, isolation_level=None)
    database.executescript(
        """PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
        CREATE TABLE blocks (address INTEGER PRIMARY KEY, size INTEGER, free INTEGER);
        CREATE INDEX holes ON blocks (size, address) WHERE free;
        INSERT INTO blocks VALUES (0, 1 << 36, 1)"""
    )
    run = database.execute

    def allocate(size):
        run("BEGIN IMMEDIATE")
        best = "SELECT address, size FROM blocks WHERE free AND size >= ? ORDER BY size, address"
        address, hole = run(f"{best} LIMIT 1", (size,)).fetchone()
        run("UPDATE blocks SET size = ?, free = 0 WHERE address = ?", (size, address))
        if hole > size:
            run("INSERT INTO blocks VALUES (?, ?, 1)", (address + size, hole - size))
        run("COMMIT")
        return address

    def free(address):
        run("BEGIN IMMEDIATE")
        (size,) = run("SELECT size FROM blocks WHERE address = ?", (address,)).fetchone()
        after = run("SELECT size, free FROM blocks WHERE address = ?", (address + size,)).fetchone()
        if after and after[1]:
            run("DELETE FROM blocks WHERE address = ?", (address + size,))
            size += after[0]
        earlier = "SELECT * FROM blocks WHERE address < ? ORDER BY address DESC LIMIT 1"
        before = run(earlier, (address,)).fetchone()
        if before and before[2]:
            run("DELETE FROM blocks WHERE address = ?", (address,))
            address, size = before[0], size + before[1]
        run("UPDATE blocks SET size = ?, free = 1 WHERE address = ?", (size, address))
        run("COMMIT")

    for _ in range(LIVE_BLOCKS):
        allocate(BLOCK_BYTES)
    return lambda: [free(allocate(BLOCK_BYTES * (1 + n % 9))) for n in range(PAIRS)]


def _batch(folder):
    command = [NPU, "--state", _made(folder / "batch.db"), "batch"]
    live = f"alloc {BLOCK_BYTES}\n".encode() * LIVE_BLOCKS
    subprocess.run(command, input=live, check=True, stdout=subprocess.DEVNULL)
    lines = [
        line.encode()
        for n in range(PAIRS)
        for line in (f"h = alloc {BLOCK_BYTES * (1 + n % 9)} -i 0\n", "free $h\n")
    ]

    def piped(*options):
        return lambda: subprocess.run(
            [*command, *options], input=b"".join(lines), check=True, stdout=subprocess.DEVNULL
        )

    def in_dialogue():
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as batch:
            for line in lines:
                batch.stdin.write(line)
                batch.stdin.flush()
                batch.stdout.readline()
        assert batch.returncode == 0

    bare, *ours = medians(
        _bare_allocator(folder / "bare.db"), piped(), piped("--atomic"), in_dialogue, rounds=3
    )
    names = ("npu batch", "npu batch --atomic", "npu batch, waiting for each answer,")
    for name, seconds, target in zip(names, ours, (0.25, None, 0.25), strict=True):
        detail = f"{PAIRS / seconds:.0f} / {PAIRS / bare:.0f} pairs a second, start-up included"
        yield Figure(f"{name} / bare SQLite", bare / seconds, target, detail, at_least=True)


def _peak_megabytes(pid):
    with open(f"/proc/{pid}/status") as status:
        line = next(line for line in status if line.startswith("VmHWM"))
    return int(line.split()[1]) * 1024 / 1e6


def _clients(folder):
    state = _made(folder / "clients.db", "--preset", "a3", "--busy", "--virtual")
    together, times = threading.Barrier(CLIENTS), []

    def client(number):
        failures = 0
        with daemon.server() as server:
            together.wait()
            for _ in range(50):
                start = time.perf_counter()
                try:
                    buffer = server.memory.allocate(number % 16, 1 << 20)
                    server.devices.info()
                    server.memory.free([buffer.handle])
                except NpuError:
                    failures += 1
                times.append((time.perf_counter() - start) / 3)
        return failures

    with as_process(state) as daemon, ThreadPoolExecutor(CLIENTS) as clients:
        start = time.perf_counter()
        failures = sum(clients.map(client, range(CLIENTS)))
        rate = 3 * len(times) / (time.perf_counter() - start)
        peak = _peak_megabytes(daemon.process.pid)
    detail = f"of {3 * len(times)}, at {rate:.0f} a second"
    yield Figure(f"failed requests from {CLIENTS} clients", failures, 0, detail)
    yield Figure(f"peak memory of the daemon with {CLIENTS} clients", peak, 150, "MB")


def _scrapes(folder):
    for chips, target in ((16, 0.5), (64, None)):
        options = ("--preset", "a3", "--devices", str(chips), "--busy", "--virtual")
        with as_process(_made(folder / f"{chips}.db", *options)) as daemon:

            def scrape(daemon=daemon):
                assert daemon.http("/metrics")[0] == 200

            yield against_floor(f"a scrape of {chips} chips", scrape, target)
