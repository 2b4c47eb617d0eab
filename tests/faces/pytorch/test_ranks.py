"""Several processes, joined by hccl."""

import re

import pytest

from tests.faces.pytorch.conftest import SCRIPTS

pytestmark = pytest.mark.external


def test_an_ecc_error_fails_one_rank_times_out_the_other_and_training_resumes(torchrun):
    on_cpu = torchrun("train_ranks.py", "cpu").stdout
    hit = torchrun("train_ranks.py", "npu", "2")
    assert hit.returncode
    codes = re.findall(r"error code is (\d+)\n.*Device:(\d), RankID:\2", hit.stderr)
    assert set(codes) == {("507054", "1"), ("507048", "0")}, hit.stderr
    assert re.search(r"EI0002: .* remote rank: \[1\]", hit.stderr)
    # The cure of this fault is to start the job again.
    resumed = torchrun("train_ranks.py", "npu")
    assert (hit.stdout.count("\n"), resumed.stdout.count("\n")) == (2, 3), resumed.stderr
    assert hit.stdout + resumed.stdout == on_cpu


def test_collectives_give_their_values_and_their_times(command, torch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = command.json("run -i 2,5", SCRIPTS / "collectives.py")
    assert [rank["device"] for rank in report["ranks"]] == [2, 5]
    waits = [(each["operator"], each["source"]) for each in report["script"]["synchronizations"]]
    assert len(waits) == len(set(waits)) > 0
    first, second = (
        [
            (op["type"], op["start_ms"])
            for op in report["operators"]
            if (op["unit"], op["rank"]) == ("link", rank)
        ]
        for rank in (0, 1)
    )
    assert first == [(kind, pytest.approx(start_ms, abs=2e-6)) for kind, start_ms in second]
    assert [kind for kind, _ in first[:4]] == [
        "AllReduce",
        "AllGather",
        "ReduceScatter",
        "AllToAll",
    ]


def test_ranks_on_two_nodes_meet_over_their_ports(command, torchrun):
    command.ok("init --nodes 2 --clock manual --yes")
    done = torchrun("two_nodes.py")
    rows = [tuple(map(float, line.split())) for line in done.stdout.splitlines()]
    # Each sends 64 MiB in all, through a port of 200 Gbit/s.
    assert rows == [(2, pytest.approx(2**26 / 25e6, rel=0.3))] * 2, done.stderr
    assert "error code is 507048" in done.stderr


def test_a_receiver_waits_for_its_sender_and_times_out_when_that_fails(torchrun):
    done = torchrun("pipeline.py")
    first_ms, second_ms = map(float, done.stdout.split())
    assert first_ms == pytest.approx(second_ms, abs=0.02)
    assert set(re.findall(r"error code is (\d+)", done.stderr)) == {"507014", "507048"}
