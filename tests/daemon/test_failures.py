"""Clients that crash, replies that are lost, and a daemon that is killed."""

import http.client
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from npucli.daemon import transactions
from npucli.errors import NpuError
from npucli.host.processes import PID_LIMIT
from npucli.server.remote.client import RemoteServer
from npucli.store.receipts import Receipts
from tests.serving import as_process, on_thread
from tests.support import eventually

ALLOCATE = "/v1/memory/allocate", {"device": 0, "size_bytes": 4096}


def handles(npu):
    return [buffer["handle"] for buffer in npu.json("mem list")["buffers"]]


def test_a_lost_reply_does_not_allocate_twice(npu, daemon, monkeypatch):
    real, lost = http.client.HTTPResponse.read, []

    def lose_the_first(response):
        data = real(response)
        if not lost and b"buf-" in data:
            lost.append(data)
            raise ConnectionResetError
        return data

    monkeypatch.setattr(http.client.HTTPResponse, "read", lose_the_first)
    assert daemon.ok("alloc 1G") == "buf-1\n"
    assert lost
    assert handles(npu) == ["buf-1"]


def test_a_key_outlives_the_daemon_and_serves_one_request(npu):
    with on_thread(npu.state) as daemon:
        first = daemon.http(*ALLOCATE, Idempotency_Key="k")
    with on_thread(npu.state) as daemon:
        assert daemon.http(*ALLOCATE, Idempotency_Key="k") == first
        other = daemon.http(ALLOCATE[0], {"device": 1, "size_bytes": 1}, Idempotency_Key="k")
        assert other[1]["error"]["code"] == "key_reused"
    assert handles(npu) == ["buf-1"]


def test_a_change_is_not_kept_without_its_receipt(npu, daemon, monkeypatch):
    def full_disk(*_):
        raise OverflowError

    monkeypatch.setattr(Receipts, "put", full_disk)
    assert daemon.http(*ALLOCATE, Idempotency_Key="k")[0] != 200
    assert handles(npu) == []


def test_a_wait_blocks_nobody_shows_progress_and_is_begun_once(npu, daemon):
    npu.ok("clock set --wait")
    waits = []
    with daemon.server() as server, ThreadPoolExecutor(3) as pool:
        server.on_wait = lambda what, left_us: waits.append(what)
        repair = "/v1/maintenance/repair", {"part": "fan", "devices": 1}
        twins = [pool.submit(daemon.http, *repair, Idempotency_Key="k") for _ in range(2)]
        isolation = pool.submit(server.maintenance.isolate, 2)
        eventually(lambda: waits)
        daemon.ok("alloc 1M")
        npu.ok("alloc 1M")
        daemon.ok("clock advance 1d")
        assert isolation.result().devices[0].isolated
        assert twins[0].result() == twins[1].result()
    assert [entry["name"] for entry in npu.json("log")["entries"]].count("repair") == 1


def test_work_that_a_stopped_daemon_began_is_not_begun_again(npu):
    npu.ok("clock set --wait")
    reset = "/v1/maintenance/reset", {"devices": 0}
    with ThreadPoolExecutor(1) as pool, on_thread(npu.state) as daemon:
        first = pool.submit(daemon.http, *reset, Idempotency_Key="k")
        eventually(lambda: npu.device(0)["state"] == "resetting")
    npu.ok("clock advance 1h")
    with on_thread(npu.state) as daemon:
        assert daemon.http(*reset, Idempotency_Key="k") == first.result()
    assert first.result()[1]["error"]["code"] == "daemon_lost"
    assert npu.device(0)["state"] == "ready"


def test_a_crashed_clients_memory_returns(npu, daemon):
    script = f"""
from npucli.server.remote.client import RemoteServer
server = RemoteServer({daemon.url!r}, lease_s=1.5)
server.memory.allocate(0, 1 << 30, context=server.contexts.open(0).id)
print(server.memory.allocate(0, 512).handle, flush=True)
input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as client:
        plain = client.stdout.readline().strip()
        time.sleep(2)
        (process,) = npu.device(0)["processes"]
        client.kill()
    assert process["pid"] > PID_LIMIT
    assert process["memory_bytes"] == 1 << 30
    eventually(lambda: handles(npu) == [plain])
    assert npu.json("check")["passed"]


def test_a_lease_stands_in_for_a_pid(npu, daemon):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as owner:
        for _ in range(2):
            daemon.ok("alloc 1G --pid", owner.pid)
        (process,) = npu.device(0)["processes"]
        assert (process["name"], process["memory_bytes"]) == ("cat", 2 << 30)
        assert process["pid"] > PID_LIMIT
    eventually(lambda: handles(npu) == [])
    assert daemon.fails(3, "alloc 1G --pid", owner.pid) == npu.fails(3, "alloc 1G --pid", owner.pid)


def test_a_lease_does_not_lapse_for_want_of_a_daemon(npu):
    with on_thread(npu.state) as daemon, RemoteServer(daemon.url) as server:
        server.leases.hold("mine", ttl_s=1)
        server.memory.allocate(0, 512, lease="mine")
    time.sleep(1.05)
    with on_thread(npu.state) as daemon:
        assert handles(daemon) == ["buf-1"]


def test_remote_jobs_are_virtual(npu, daemon):
    assert daemon.json("job start a -i 0")["pid"] > PID_LIMIT
    assert not npu.json("job start b -i 1")["virtual"]
    assert daemon.json("job restart b")["virtual"]
    daemon.ok("init --busy --yes")
    assert all(job["virtual"] for job in npu.json("job list")["jobs"])


def test_a_silent_clients_transaction_is_undone(npu, daemon, monkeypatch):
    monkeypatch.setattr(transactions, "IDLE_S", 0.5)
    name = daemon.http("/v1/transactions", {})[1]["id"]
    assert daemon.http(*ALLOCATE, Npu_Transaction=name)[0] == 200
    assert handles(daemon) == []
    assert npu.json("alloc 1M")["handle"] == "buf-1"
    reply = daemon.http(f"/v1/transactions/{name}/commit", {})[1]
    assert reply["error"]["code"] == "transaction_ended"


def test_the_daemon_turns_to_a_file_that_replaces_its_own(npu, daemon):
    daemon.ok("alloc 1M")
    daemon.ok("info")
    for path in npu.state.parent.glob("server.db*"):
        path.unlink()
    assert daemon.fails(8, "info")["code"] == "state_missing"
    npu.ok("init --devices 2")
    daemon.ok("alloc 1M -i 1")
    assert [buffer["device"] for buffer in npu.json("mem list")["buffers"]] == [1]


@pytest.mark.slow
def test_killing_the_daemon_loses_nothing_and_repeats_nothing(npu):
    """Clients allocate without pause, and retry by themselves through each SIGKILL."""
    chance, acknowledged, is_over = random.Random(7), [], False

    def client():
        with RemoteServer(url) as server:
            while not is_over:
                try:
                    acknowledged.append(server.memory.allocate(0, 512).handle)
                except NpuError as error:
                    assert error.code == "daemon_unreachable"
                    time.sleep(0.05)

    with ExitStack() as stack, ThreadPoolExecutor(4) as pool:
        daemon = stack.enter_context(as_process(npu.state))
        url, clients = daemon.url, []
        try:
            clients += [pool.submit(client) for _ in range(4)]
            for _ in range(8):
                target = len(acknowledged) + chance.randrange(10, 60)
                eventually(lambda target=target: len(acknowledged) > target)
                daemon.process.kill()
                daemon.process.wait()
                acknowledged.append(npu.ok("alloc 512").strip())
                daemon = stack.enter_context(as_process(npu.state, port=urlsplit(url).port))
        finally:
            is_over = True
        for done in clients:
            done.result()
    assert sorted(handles(npu)) == sorted(acknowledged)
    assert npu.json("check")["passed"]
