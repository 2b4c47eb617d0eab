"""`npu errors decode` on large logs, against `grep -c ERROR`. NPU_BENCH_LOG_MB sets their size."""

import os
import resource
import subprocess

from tests.benchmarks.harness import NPU, Figure, peak_megabytes

MEGABYTES = int(os.environ.get("NPU_BENCH_LOG_MB", "1000"))
CAUSE = "[rank5]: RuntimeError: ACL stream synchronize failed, error code:507054\n"


def _stamp(n):
    return f"2026-01-14-08:{n // 6000 % 60:02}:{n // 100 % 60:02}.{n * 7 % 1000:03}.{n % 997:03}"


def _plog(n):
    level = "ERROR" if n % 1000 == 0 else "INFO"
    return (
        f"[{level}] RUNTIME(5188,python3):{_stamp(n)} [stream.cc:{n % 2000}]5188 Synchronize:"
        f"stream_id={n % 64}, task_id={n * 13}, address=0x{0x124100000000 + n * 4099:x}\n"
    )


def training_line(n):
    return (
        f"[rank{n % 8}]: iteration {n}/900000 | consumed samples: {n * 512} | elapsed time (ms):"
        f" {n * 37 % 9000 / 10} | learning rate: 1.{n % 977:03}E-05 | lm loss: 2.{n * 31:06}E+00\n"
    )


def _storm(n):
    return (
        f"[ERROR] RUNTIME(5188,python3):{_stamp(n)} [api_c.cc:{n % 2000}]5188 rtStreamSynchronize:"
        "ErrCode=507048, desc=[fftsplus timeout], InnerCode=0x715006b\n"
    )


def _cpu_seconds(command):
    """The least of three runs, and the output. Into /dev/null, grep would stop early."""
    times = []
    for _ in range(3):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        output = subprocess.run(command, capture_output=True, text=True, check=False).stdout
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        times.append(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
    return min(times), output


def measure(folder):
    log = folder / "job.log"
    for name, line in (("a plog", _plog), ("a console", training_line), ("an error storm", _storm)):
        lines = "".join(map(line, range(50_000))).encode()
        with log.open("wb") as file:
            while file.tell() < MEGABYTES * 1e6:
                file.write(lines)
            file.write(CAUSE.encode())
        floor, _ = _cpu_seconds(["grep", "-c", "ERROR", log])
        own, verdict = _cpu_seconds([NPU, "errors", "decode", log])
        assert verdict.startswith("Rank 5: 507054"), verdict
        detail = f"{own:.2f} s / grep {floor:.2f} s of CPU"
        yield Figure(f"decode {MEGABYTES} MB of {name}", own / floor, 10, detail)
    yield Figure("its peak memory", peak_megabytes([NPU, "errors", "decode", log]), 100, "MB")
