"""Many runs at once. Each worker is a process, since a run keeps one interpreter busy.

Run as a module, this is a worker: it reads calls from its input, and writes their results.
"""

import os
import pickle
import sys
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from queue import SimpleQueue
from subprocess import Popen
from typing import Any, TypeVar

from npucli.errors import NpuError, TaskFailed
from npucli.host.children import PIPE, child
from npucli.server.records import Failure

T = TypeVar("T")
R = TypeVar("R")


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def in_workers(run: Callable[[T], R], tasks: Sequence[T], workers: int) -> Generator[R, None, None]:
    """The results in the order of the tasks, each as soon as it and those before it are there."""
    workers = min(workers, len(tasks))
    if workers == 1:
        yield from map(run, tasks)
        return
    idle: SimpleQueue[Popen[bytes]] = SimpleQueue()

    def hand_over(task: T) -> R:
        worker = idle.get()
        try:
            return _ask(worker, run, task)
        finally:
            idle.put(worker)

    with ThreadPoolExecutor(workers) as threads, ExitStack() as stack:
        command = [sys.executable, "-P", "-m", __name__]
        for _ in range(workers):
            idle.put(stack.enter_context(child(command, stdin=PIPE, stdout=PIPE, stderr=None)))
        yield from threads.map(hand_over, tasks)


def _ask(worker: Popen[bytes], run: Callable[[T], R], task: T) -> R:
    assert worker.stdin and worker.stdout
    try:
        pickle.dump((run, task), worker.stdin)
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
            run, task = pickle.load(sys.stdin.buffer)
            answer: Any = run(task)
        except EOFError:
            return
        except NpuError as error:
            answer = Failure.of(error)
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    # Under its own name, so that what it sends can be read back.
    from npucli.drills import workers

    workers._serve()
