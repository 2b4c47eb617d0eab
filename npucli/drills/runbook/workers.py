"""Many runs at once. Each worker is a process, since a run keeps one interpreter busy.

Run as a module, this is a worker: it reads calls from its input, and writes their results.
"""

import os
import pickle
import sys
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from queue import SimpleQueue
from subprocess import Popen
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct

from npucli.drills.debrief.report import Debrief
from npucli.drills.runbook import runner
from npucli.drills.runbook.attendant import Runbook
from npucli.drills.scenario.plan_records import Plan
from npucli.errors import NpuError, TaskFailed
from npucli.host.children import PIPE, child
from npucli.server.records import Failure

T = TypeVar("T")
R = TypeVar("R")


class Trial(Struct, frozen=True):
    plan: Plan
    # With None, the drill's own solution is taken.
    runbook: Runbook | None


class Played(NamedTuple):
    debrief: Debrief
    wall_s: float


def default_count(runbook: Runbook | None) -> int:
    """Scripts that share the host's files would meet there, as at a lock or a stamp."""
    if runbook and (
        not runbook.settings.sandbox or any(m.writable for m in runbook.settings.mounts)
    ):
        return 1
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def play_all(trials: Sequence[Trial], workers: int) -> Generator[Played, None, None]:
    return in_workers(_play, trials, workers)


def in_workers(
    run: Callable[[T], R], trials: Sequence[T], workers: int
) -> Generator[R, None, None]:
    """The results in the order of the trials, each as soon as it and those before it are there."""
    workers = min(workers, len(trials))
    if workers == 1:
        yield from map(run, trials)
        return
    idle: SimpleQueue[Popen[bytes]] = SimpleQueue()

    def hand_over(trial: T) -> R:
        worker = idle.get()
        try:
            return _ask(worker, run, trial)
        finally:
            idle.put(worker)

    with ThreadPoolExecutor(workers) as threads, ExitStack() as stack:
        command = [sys.executable, "-P", "-m", __name__]
        for _ in range(workers):
            idle.put(stack.enter_context(child(command, stdin=PIPE, stdout=PIPE, stderr=None)))
        yield from threads.map(hand_over, trials)


def _play(trial: Trial) -> Played:
    started_s, plan, runbook = time.monotonic(), trial.plan, trial.runbook
    debrief = runner.run_script(plan, runbook) if runbook else runner.run_solution(plan)
    return Played(debrief, time.monotonic() - started_s)


def _ask(worker: Popen[bytes], run: Callable[[T], R], trial: T) -> R:
    assert worker.stdin and worker.stdout
    try:
        pickle.dump((run, trial), worker.stdin)
        worker.stdin.flush()
        answer: R | Failure = pickle.load(worker.stdout)
    except (EOFError, BrokenPipeError):
        message = "One of the processes that share the runs has died."
        raise TaskFailed("worker_died", message, "Try again with --jobs 1.", layer="cli") from None
    if isinstance(answer, Failure):
        raise answer.rebuild()
    return answer


def _serve() -> None:
    while True:
        try:
            run, trial = pickle.load(sys.stdin.buffer)
            answer: Any = run(trial)
        except EOFError:
            return
        except NpuError as error:
            answer = Failure.of(error)
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    # Under its own name, so that what it sends can be read back.
    from npucli.drills.runbook import workers

    workers._serve()
