"""Pods, health and recovery, on the real control plane."""

import hashlib
import json
import os
import signal
import ssl
import urllib.request

import psutil
import pytest

from tests.faces.kubernetes.clusters import CHIP, deployment, pod, pod_spec
from tests.faces.shell.nodes import require_sandbox
from tests.serving import on_thread
from tests.support import Npu, eventually

pytestmark = pytest.mark.external

RELEASE = '{"data":{"ManuallySeparateNPU":""}}'


def name_of(item):
    return item["metadata"]["name"]


def live_jobs(npu):
    return {job["name"]: job for job in npu.json("job list")["jobs"] if job["state"] == "running"}


def test_a_chip_breaks_its_pod_moves_and_it_is_mended_and_released(cluster):
    npu = cluster.npu
    cluster.create(deployment("chat", 8))
    [first] = cluster.pods("chat")
    node = first["spec"]["nodeName"]
    assert name_of(first)[:15] in npu.ok(f"--node {node} smi info")

    npu.ok(f"inject ecc-uncorrectable -i 3 --node {node}")
    assert cluster.allocatable(node) == 7
    npu.ok("clock advance 3m")
    [failed], [second] = cluster.pods("chat", "Failed"), cluster.pods("chat")
    assert name_of(failed) == name_of(first) and second["spec"]["nodeName"] != node
    assert "507054" in cluster.ok("logs", name_of(first))
    whole = json.loads(cluster.device_info(node)["DeviceInfoCfg"])
    text = json.dumps(whole["DeviceInfo"], separators=(",", ":"), sort_keys=True)
    assert whole["CheckCode"] == hashlib.sha256(text.encode()).hexdigest()
    assert whole["DeviceInfo"]["DeviceList"][f"{CHIP}-Unhealthy"] == "Ascend910-3"
    assert "cardID:3, deviceID:0, faultCodes:80E01801" in cluster.ok("get events -n kube-system")

    # A second time within a day separates it, and mending does not undo that.
    for command in ("reset --force --yes", "inject ecc-uncorrectable", "reset --force --yes"):
        npu.ok(f"{command} -i 3 --node {node}")
    data = cluster.device_info(node)
    assert (data["ManuallySeparateNPU"], cluster.allocatable(node)) == ("Ascend910-3", 7)
    assert json.loads(data["UpgradeFaultReason"])["Ascend910-3"][0]["fault_code"] == "80E01801"
    cluster.ok(f"patch configmap -n kube-system mindx-dl-deviceinfo-{node} -p", RELEASE)
    assert cluster.allocatable(node) == 8
    npu.ok(f"health --node {node}")


def test_a_drain_respects_a_budget_and_a_cordon_is_one_state(cluster):
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}}
    kind = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}
    cluster.create(deployment("db", 1), kind | {"metadata": {"name": "db"}, "spec": budget})
    [first] = cluster.pods("db")
    node = first["spec"]["nodeName"]
    blocked = cluster.run("drain", node, "--timeout=2s")
    assert blocked.returncode and "disruption budget" in blocked.stderr
    assert list(live_jobs(cluster.npu)) == [name_of(first)]
    assert cluster.npu.ok("nodes --unschedulable --names").strip() == node

    cluster.ok("delete pdb db")
    cluster.ok("drain", node)
    [second] = cluster.pods("db")
    assert second["spec"]["nodeName"] != node
    assert list(live_jobs(cluster.npu)) == [name_of(second)]
    cluster.npu.ok(f"nodes uncordon --node {node}")
    cluster.caught_up()
    assert not cluster.get(f"node {node}")["spec"].get("unschedulable")


def test_annotations_set_the_job_and_a_wrong_one_is_told(cluster):
    said = {"load": "35", "memory": "10G", "duration": "10m"}
    never = {"restartPolicy": "Never"}
    cluster.create(pod("short", 2, said, **never), pod("typo", 1, {"laod": "35"}, **never))
    node = cluster.pods("short")[0]["spec"]["nodeName"]
    job = live_jobs(cluster.npu)["short"]
    assert job["memory_bytes"] == 20 << 30
    with on_thread(cluster.npu.state) as daemon:
        url = f"{daemon.options[1]}/metrics?node={node}"
        lines = urllib.request.urlopen(url).read().decode().splitlines()
    own = [x for x in lines if x.startswith("npu_chip_info_utilization{") and '"short"' in x]
    assert [float(line.split()[1]) for line in own] == [35, 35]
    assert all('container_name="main"' in x and 'namespace="default"' in x for x in own)
    cluster.npu.ok("clock advance 5m")
    assert "iteration 600 " in cluster.ok("logs short --tail 1")
    cluster.npu.ok("clock advance 6m")
    cluster.pods("short", "Succeeded"), cluster.pods("typo", "Failed")
    assert "load" in cluster.ok("logs typo")


def test_exec_sees_only_the_pods_chips(cluster):
    require_sandbox()
    on = {"nodeName": "node-1"}
    cluster.create(pod("first", 3, **on))
    cluster.pods("first")
    cluster.create(pod("second", 2, **on), pod("none", 0, **on))
    cluster.pods("second"), cluster.pods("none")
    script = "cat; echo $ASCEND_VISIBLE_DEVICES /dev/davinci?; echo $KUBECONFIG >&2; exit 3"
    done = cluster.run("exec", "-i", "second", "--", "sh", "-c", script, input="in\n")
    assert (done.returncode, done.stdout) == (3, "in\n3,4 /dev/davinci3 /dev/davinci4\n")
    assert done.stderr.startswith("\n")
    cluster.ok("exec second -- touch /tmp/own")
    cluster.ok("exec second -- ls /tmp/own")
    assert cluster.run("exec", "first", "--", "ls", "/tmp/own").returncode == 2
    assert "910B3" not in cluster.run("exec", "none", "--", "npu-smi", "info").stdout


def test_the_pods_of_a_distributed_job_share_their_fate(cluster):
    labels = {"app": "train", "ring-controller.atlas": "ascend-910b"}
    template = {"metadata": {"labels": labels}, "spec": pod_spec(8, restartPolicy="Never")}
    spec = {"parallelism": 2, "completions": 2, "template": template}
    kind = {"apiVersion": "batch/v1", "kind": "Job"}
    cluster.create(kind | {"metadata": {"name": "train"}, "spec": spec})
    first = cluster.pods("train", count=2)
    cluster.caught_up()
    table = json.loads(cluster.get("configmap rings-config-train")["data"]["hccl.json"])
    assert {s["server_id"] for s in table["server_list"]} == {p["metadata"]["uid"] for p in first}
    ranks = [device["rank_id"] for server in table["server_list"] for device in server["device"]]
    assert ranks == [str(rank) for rank in range(16)]

    cluster.npu.ok("clock advance 10m")
    cluster.npu.ok(f"inject card-drop -i 2 --node {(bad := first[0]['spec']['nodeName'])}")
    cluster.npu.ok("clock advance 5m")
    cluster.pods("train", "Failed", count=2)
    job = eventually(lambda: live_jobs(cluster.npu).get("train"))
    assert bad not in job["nodes"] and (job["step"], job["restarts"]) == (1000, 1)


def test_a_dead_node_loses_its_pods_on_the_simulated_clock(cluster):
    cluster.create(deployment("chat", 1))
    [first] = cluster.pods("chat")
    node, npu = first["spec"]["nodeName"], cluster.npu
    npu.ok(f"nodes power off --yes --node {node}")
    npu.ok("clock advance 49s")
    assert cluster.ready(node) == "True"
    npu.ok("clock advance 5m")
    assert (cluster.ready(node), name_of(cluster.pods("chat")[0])) == ("Unknown", name_of(first))
    eventually(lambda: cluster.get(f"node {node}")["spec"].get("taints"))
    npu.ok("clock advance 1s")
    eventually(lambda: live_jobs(npu))
    [second] = cluster.pods("chat")
    assert second["spec"]["nodeName"] != node
    npu.ok(f"nodes power on --node {node}")
    assert cluster.ready(node) == "True"
    npu.ok(f"reboot --yes --node {second['spec']['nodeName']}")
    assert name_of(cluster.pods("chat", "Failed")[0]) == name_of(second)


def test_a_full_disk_taints_its_node_until_it_is_cleaned(cluster):
    def taints():
        return [each["key"] for each in cluster.get("node node-0")["spec"].get("taints", ())]

    cluster.npu.ok("inject disk-full --node node-0")
    eventually(lambda: taints() == ["node.kubernetes.io/disk-pressure"])
    cluster.npu.ok("nodes clean --node node-0")
    eventually(lambda: not taints())


def test_the_clusters_fault_rules_apply(cluster):
    rule = {"EventId": ["80C98006"], "TimeWindow": 600, "Times": 2}
    rules = [rule | {"FaultHandling": "ManuallySeparateNPU"}, rule | {"Times": 0}]
    passing = {"EventId": ["80E01801"], "FaultHandling": "SeparateNPU", "ReleaseTimeWindow": 900}
    rules.append(rule | passing)
    data = {
        "faultCode.json": json.dumps({"NotHandleFaultCodes": ["80E01801"]}),
        "faultCustomization.json": json.dumps({"FaultFrequency": rules}),
    }
    metadata = {"name": "mindx-dl-fault-config", "namespace": "kube-system"}
    cluster.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
    [ignored] = cluster.caught_up()["ignored_rules"]
    assert "Rule 2" in ignored
    cluster.npu.ok("inject ecc-uncorrectable -i 0 --node node-0")
    assert cluster.allocatable("node-0") == 8
    cluster.npu.ok("inject 0x80C98006 --count 2 -i 1 --node node-0")
    assert cluster.device_info("node-0")["ManuallySeparateNPU"] == "Ascend910-1"
    for command in ("reset --force --yes", "inject ecc-uncorrectable", "reset --force --yes"):
        cluster.npu.ok(f"{command} -i 0 --node node-0")
    assert cluster.device_info("node-0")["ManuallySeparateNPU"] == "Ascend910-1"
    assert cluster.allocatable("node-0") == 6
    cluster.npu.ok("clock advance 15m")
    assert cluster.allocatable("node-0") == 7


def test_a_super_pod_has_its_labels_and_its_rank_table(cluster):
    cluster.npu.ok("init --preset a3-superpod --clock manual --yes")
    assert cluster.allocatable("node-2") == 16
    metadata = cluster.get("node node-2")["metadata"]
    assert metadata["labels"]["accelerator-type"] == "module-a3-16-super-pod"
    assert [metadata["annotations"][key] for key in ("superPodID", "serverIndex")] == ["0", "2"]
    cluster.create(*(pod(name, 16, {"job": "big", "pods": "2"}) for name in ("a-0", "a-1")))
    cluster.pods("a-0"), cluster.pods("a-1"), cluster.caught_up()
    table = json.loads(cluster.get("configmap rings-config-big")["data"]["hccl.json"])
    ids = {each["super_device_id"] for server in table["server_list"] for each in server["device"]}
    assert (table["version"], len(ids), len(table["super_pod_list"])) == ("1.2", 32, 1)


def test_a_killed_npu_and_a_restarted_api_server_lose_nothing(cluster):
    npu = cluster.npu
    cluster.create(pod("stays", 1, nodeName="node-0"), pod("goes", 1, nodeName="node-0"))
    cluster.pods("stays"), cluster.pods("goes")
    stays, pids = live_jobs(npu)["stays"], cluster.caught_up()["processes"]

    os.kill(pids["npu-kubelet"], signal.SIGKILL)
    eventually(lambda: not npu.json("kube status")["running"])
    cluster.ok("delete pod goes --force")
    cluster.create(pod("comes", 1, nodeName="node-0"))
    npu.ok("inject ecc-uncorrectable -i 6 --node node-2")
    assert cluster.allocatable("node-2") == 7
    assert "nodeName:node-2, assertion:Occur, cardID:6" in cluster.ok("get events -n kube-system")
    assert live_jobs(npu).keys() == {"stays", "comes"}

    # Every watch drops, and the cluster changes before the agent can watch again.
    pids = cluster.caught_up()["processes"]
    os.kill(pids["kube-apiserver"], signal.SIGKILL)
    npu.ok("inject ecc-uncorrectable -i 5 --node node-2")
    eventually(
        lambda: (
            npu.json("kube status")["processes"]["kube-apiserver"]
            not in (None, pids["kube-apiserver"])
        )
    )
    os.kill(pids["npu-kubelet"], signal.SIGSTOP)
    try:
        eventually(lambda: not cluster.run("delete", "pod", "comes", "--force").returncode, 90)
    finally:
        os.kill(pids["npu-kubelet"], signal.SIGCONT)
    eventually(lambda: live_jobs(npu) == {"stays": stays})
    assert cluster.allocatable("node-2") == 6
    assert "started" in cluster.ok("logs stays")


def test_only_two_ports_listen_on_loopback_and_both_want_credentials(cluster):
    pids = cluster.caught_up()["processes"].values()
    sockets = [each for pid in pids for each in psutil.Process(pid).net_connections()]
    listening = [each.laddr for each in sockets if each.status == psutil.CONN_LISTEN]
    assert [address.ip for address in listening] == ["127.0.0.1"] * 2
    context = ssl.create_default_context(cafile=f"{cluster.npu.state}.kube/ca.crt")
    for address in listening:
        with pytest.raises(OSError, match=r"401|certificate required|closed|reset"):
            urllib.request.urlopen(f"https://127.0.0.1:{address.port}/healthz", context=context)


def test_two_worlds_join_and_leave_only_their_own(cluster, tmp_path):
    def names():
        return {*cluster.ok("get nodes,configmaps,leases -A -o name").split()}

    before, kubeconfig = names(), cluster.kubeconfig.read_bytes()
    one, two = worlds = [Npu(tmp_path / f"{name}.db") for name in ("one", "two")]
    try:
        for world in worlds:
            world.ok("init --nodes 2 --clock manual")
        joined = one.json("kube up --prefix one- --join", cluster.kubeconfig)
        assert (joined["nodes_ready"], joined["unreachable"]) == (2, None)
        prefix = two.json("kube up --join", cluster.kubeconfig)["prefix"]
        assert {"node/one-node-1", f"node/{prefix}node-1"} <= names()

        there = {"nodeSelector": {"kubernetes.io/hostname": "one-node-1"}}
        tolerant = {"tolerations": [{"key": "npucli/simulated", "operator": "Exists"}]}
        cluster.create(pod("real", 1, **there), pod("test", 1, **there, **tolerant))
        cluster.pods("test"), cluster.pods("real", "Pending")
        assert (list(live_jobs(one)), live_jobs(two), live_jobs(cluster.npu)) == (["test"], {}, {})
        assert "started" in cluster.ok("logs test")
        one.ok("kube down")
        assert not live_jobs(one) and two.json("kube status")["nodes_ready"] == 2
        assert not [name for name in names() if "one-" in name]
    finally:
        for world in worlds:
            world.ok("kube down")
    assert {name for name in names() ^ before if "node-" in name} == set()
    assert cluster.kubeconfig.read_bytes() == kubeconfig
