"""Requests to one executor that run together."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import npucli
from npucli.errors import BadInput, TaskFailed
from tests.graphs import model_of, normal

W = normal(64, 32)
ROWS = [normal(1, 64, seed=seed) for seed in range(8)]


@pytest.fixture
def context(npu):
    with npucli.Context(state=npu.state) as context:
        yield context


@pytest.fixture
def executor(tmp_path, context):
    def make(body="y = MatMul(x, w)", shape="N,64", **options):
        path = tmp_path / "m.onnx"
        onnx.save(model_of(f"g (float[{shape}] x) => (float[] y) {{ {body} }}", w=W), path)
        compiled = npucli.compile(npucli.load_graph(path), precision="fp32")
        return npucli.Executor(compiled, context, **options)

    return make


def runs(context):
    return [span for span in context.timeline if span.lane == "compute"]


def assert_own_results(results, requests):
    for result, request in zip(results, requests, strict=True):
        np.testing.assert_allclose(result, request @ W, atol=1e-4)


def test_launches_fill_a_batch_and_the_last_waits_its_time(executor, context):
    batching, requests = (
        executor(max_batch=4, max_wait_ms=3),
        [*ROWS[:3], normal(1, 64), normal(2, 64)],
    )
    events = [batching.launch(request, context.stream()) for request in requests]
    assert_own_results([event.wait() for event in events], requests)
    full, late = runs(context)
    assert full.start_us < 100 and 3000 <= late.start_us < 3100


def test_threads_share_a_run(executor, context):
    batching = executor(max_batch=8, max_wait_ms=60_000)
    with ThreadPoolExecutor(8) as pool:
        assert_own_results(list(pool.map(batching.run, ROWS)), ROWS)
    assert (len(runs(context)), batching.last_run.requests) == (1, 8)


def test_threads_may_share_an_executor_that_does_not_batch(executor):
    requests = [normal(rows, 64) for rows in range(1, 13)]
    with ThreadPoolExecutor(4) as pool:
        assert_own_results(list(pool.map(executor().run, requests)), requests)


def test_a_lone_request_waits_and_then_runs(executor):
    batching, began = executor(max_batch=8, max_wait_ms=30), time.monotonic()
    assert_own_results([batching.run(ROWS[0])], ROWS[:1])
    assert time.monotonic() - began >= 0.03


def test_only_requests_of_one_length_are_joined(executor, context):
    batching = executor(shape="N,S,64", max_batch=8)
    requests = [normal(1, length, 64, seed=n) for n, length in enumerate((3, 5, 3, 5, 3))]
    events = [batching.launch(request, context.stream()) for request in requests]
    assert_own_results([event.wait() for event in events], requests)
    assert len(runs(context)) == 2


def test_a_fault_reaches_every_request(executor, npu, context):
    batching = executor(max_batch=4)
    events = [batching.launch(row, context.stream()) for row in ROWS[:3]]
    npu.ok("inject aicore-timeout -i 0")
    for event in events:
        with pytest.raises(TaskFailed):
            event.wait()


def test_what_cannot_be_batched_says_so(executor):
    with pytest.raises(BadInput, match=r"has the shape \[1,64\]"):
        executor(shape="1,64", max_batch=2)
    with pytest.raises(BadInput, match="cannot have 0 items"):
        executor(max_batch=0)
    summing = executor("y = ReduceSum(x)", max_batch=2)
    first, _ = (summing.launch(row) for row in ROWS[:2])
    with pytest.raises(BadInput, match="no row for each"):
        first.wait()
