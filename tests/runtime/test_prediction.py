"""If and Loop are scheduled on a prediction, which changes times and never results."""

import numpy as np
import onnx
import pytest

import npucli
from tests.graphs import model_of, normal

BRANCH = """g (bool c, float[64] x) => (float[64] y) {
    y = If<then_branch = a () => (float[] r) { r = Neg(x) },
           else_branch = b () => (float[] r) { r = Abs(x) }>(c) }"""
DOUBLING = """g (float[1] x) => (float[1] y) {
    y = Loop<body = b (int64 i, bool c, float[1] v) => (bool more, float[1] next) {
        next = Add(v, v)  more = Less(next, limit) }>("", yes, x) }"""


def test_a_branch_learns_and_a_miss_costs_only_time(npu, tmp_path):
    onnx.save(model_of(BRANCH), tmp_path / "m.onnx")
    x, reports = normal(64), []
    with npucli.Context(state=npu.state) as context:
        executor = npucli.Executor(npucli.compile(npucli.load_graph(tmp_path / "m.onnx")), context)
        for taken in True, False, False, False, True:
            y = executor.run({"c": np.array(taken), "x": x})["y"]
            assert np.array_equal(y, -x if taken else abs(x))
            reports.append(executor.last_run)
    assert [report.prediction.misses for report in reports] == [0, 1, 1, 0, 1]
    assert reports[2].time_ms - reports[3].time_ms == pytest.approx(0.02, rel=0.1)


def test_a_loop_misses_once_at_its_end(npu, tmp_path):
    onnx.save(model_of(DOUBLING, limit=np.float32(1000), yes=True), path := tmp_path / "m.onnx")
    np.save(start := tmp_path / "x.npy", np.float32([1]))
    for command in "run", "profile":
        expected = {"decisions": 10, "misses": 1, "hit_rate": 0.9}
        assert npu.json(command, path, start)["prediction"] == expected
        assert "90% hit" in npu.ok(command, path, start)
