"""1,000 nodes under the real control plane, beside posting as many bare Node objects."""

import asyncio
import json
import os
import shutil
import subprocess
import time
from contextlib import contextmanager

import psutil

from npucli.faces.kubernetes.api import connected
from npucli.faces.kubernetes.setup import OWNER_LABEL, Setup, load
from tests.benchmarks.harness import NPU, Figure, seconds

NODES, PATH = 1000, "/api/v1/nodes"
_AT_ONCE = 32
_IDLE_S = 10


def npu(line):
    return json.loads(subprocess.check_output([NPU, "--json", *line.split()]))


@contextmanager
def cluster(nodes):
    """Gives how long `up` took, and the pid of our process."""
    npu(f"init --nodes {nodes} --yes")
    try:
        start = time.perf_counter()
        pid = npu("kube up")["processes"]["npu-kubelet"]
        yield time.perf_counter() - start, pid
    finally:
        npu("kube down")


def timed(work):
    """The wall time of a coroutine, which is given the API server."""

    async def run():
        async with connected(load(f"{os.environ['NPU_STATE']}.kube", Setup)) as api:
            start = time.perf_counter()
            await work(api)
            return time.perf_counter() - start

    return asyncio.run(run())


async def post_bare(api, *, is_whole=False):
    """With only a name and Ready; or, as the floor, with all that a real Ascend node has."""
    status, metadata = {"conditions": [{"type": "Ready", "status": "True"}]}, {}
    if is_whole:
        own = json.loads(await api.call("GET", f"{PATH}/node-0"))
        status, metadata = own["status"], {k: own["metadata"][k] for k in ("labels", "annotations")}
        del metadata["labels"][OWNER_LABEL]

    async def post(first):
        for number in range(first, NODES, _AT_ONCE):
            named = metadata | {"name": f"bare-{number}"}
            await api.call("POST", PATH, {"metadata": named, "status": status})

    await asyncio.gather(*map(post, range(_AT_ONCE)))


async def await_nodes(api):
    """Ours are Ready as they are posted, which `measure` checks."""
    while True:
        listed = json.loads(await api.call("GET", PATH, limit="1"))
        if listed["metadata"].get("remainingItemCount") == NODES - 1:
            return
        await asyncio.sleep(0.1)


async def await_fault(api):
    while b'Ascend910":"7"' not in await api.call("GET", f"{PATH}/node-777"):
        await asyncio.sleep(0.01)


def measure(folder):
    if programs := os.environ.get("NPU_TEST_KUBERNETES"):
        os.environ["NPU_KUBERNETES_BIN"] = programs
    if not shutil.which("kube-apiserver", path=os.environ.get("NPU_KUBERNETES_BIN")):
        print("No figures for Kubernetes. Run `source .ci/steps/kubernetes.sh` first.")
        return
    with cluster(1) as (start_s, _):
        bare_s = timed(post_bare)
    with cluster(1):
        floor_s = timed(lambda api: post_bare(api, is_whole=True))
    with cluster(1):
        npu(f"init --nodes {NODES} --yes")
        ready_s = timed(await_nodes)
        assert npu("kube status")["nodes_ready"] == NODES
    detail = f"{ready_s:.1f} s / bare Nodes {bare_s:.1f} s"
    yield Figure("1,000 nodes become Ready", ready_s / bare_s, 1.5, detail)
    detail = f"{ready_s:.1f} s / Nodes with the same content {floor_s:.1f} s"
    yield Figure("the same, against the API server's floor", ready_s / floor_s, None, detail)
    with cluster(NODES) as (whole_s, pid):
        detail = f"{whole_s:.1f} s / one node and bare Nodes {start_s + bare_s:.1f} s"
        ratio = whole_s / (start_s + bare_s)
        yield Figure("npu kube up, with their 1,000 ConfigMaps", ratio, 1.5, detail)
        inject = [NPU, "inject", "ecc-uncorrectable", "-i", "3", "--node", "node-777"]
        shown_s = seconds(inject) + timed(await_fault)
        yield Figure("a fault shows in the API", shown_s, 2, "seconds, with `npu inject`")
        before = sum(psutil.Process(pid).cpu_times()[:2])
        time.sleep(_IDLE_S)
        share = 100 * (sum(psutil.Process(pid).cpu_times()[:2]) - before) / _IDLE_S
        yield Figure("our process, with 1,000 idle nodes", share, 10, "percent of a core")
