"""A seeded random walk over the commands and faults of a cluster. Every face tells one state."""

import random
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from npucli.catalog.faults import load_fault
from npucli.catalog.shipped import shipped_names
from npucli.errors import NpuError
from npucli.faces import smi
from npucli.faces.console import call
from npucli.faces.metrics.exporter import scrape
from npucli.faces.tools import hccn
from tests.server.test_rules import FORMS, REMEDIES, everything
from tests.stress.changes import LONG
from tests.support import Npu

NODES = 5
TARGETS = {
    "device": "-i {device} --node {node}",
    "node": "--node {node}",
    "leaf": "--switch leaf-{half}",
    "spine": "--switch spine-{half}",
    "rack": "--rack rack-0",
}
# Those that make npu-smi wait in wall time are left out.
FAULTS = [
    f"inject {name} --variant {variant.name} {TARGETS.get(variant.at, '')} {{form}}"
    for name in shipped_names("faults")
    for variant in load_fault(name).variant
    if name != "smi-hang" and (name, variant.name) != ("query-failure", "slow")
]
ON_DEVICES = [*REMEDIES, "repair optic", "repair supply", "set mounted on", "set port tls=auto"]
ON_DEVICES += ["set port address=10.9.9.9", "ticket open broken", "inject 80C98009", "set ecc on"]
ON_NODES = ["reboot --yes", "nodes cordon", "nodes drain --yes", "nodes uncordon", "nodes clean"]
ON_NODES += ["nodes power off --yes", "nodes power on", "nodes restart-service kubelet", "diag"]
ON_NODES += ["repair board --yes --force", "set rank-table auto", "set toolkit-version auto"]
ON_NODES += ["set driver-version 25.5.1", "ticket open broken", "job start own --memory 1G"]
COMMANDS = [
    *(f"{command} {TARGETS['device']}" for command in ON_DEVICES),
    *(f"{command} --node {{nodes}}" for command in ON_NODES),
    *(f"job {verb} {job}" for verb in ("kill", "restart", "restart") for job in ("wide", "pair")),
    *(f"repair switch {TARGETS[tier]}" for tier in ("leaf", "spine")),
    *(f"repair {part} {TARGETS['rack']}" for part in ("cooling", "power")),
    "repair storage",
    "job start more-{device}{half} --nodes 2 -i 2-3 --memory 1G --steps 900",
    "ticket open --switch leaf-{half} broken",
    "ticket set --stock card=1 --delay 5m",
    "smi set -t ecc-enable -i {device} -c 0 -d 1 --node {node}",
    "smi set -t create-vnpu -i {device} -c 0 -f vir05_1c_16g --node {node}",
    "snapshot save point --force",
    "snapshot restore point --yes",
]


def cluster(path, seed):
    npu = Npu(path)
    npu.ok(f"init --nodes {NODES} --devices 4 --clock manual --seed {seed}")
    npu.ok("job start wide --node node-[2-4] -i 0-1 --memory 8G")
    npu.ok("job start pair --nodes 2 -i 0-1 --memory 8G")
    return npu


def assert_faces_agree(npu):
    with npu.server() as server:
        for row in server.nodes.query().nodes:
            node = server.on(row.name)
            devices, verdict = node.devices.info().devices, node.health.verdict()
            assert row.health == verdict.verdict
            assert row.devices_healthy == sum(each.verdict == "OK" for each in verdict.devices)
            assert row.memory_used_bytes == sum(device.memory.used_bytes for device in devices)
            live = [job for job in node.jobs.query().jobs if job.pid]
            assert row.jobs == len(live)
            pids = {process.pid for device in devices for process in device.processes}
            assert {job.pid for job in live if job.state == "running"} <= pids
            answering = [d for d in devices if d.state == "ready" and d.temperature_c is not None]
            assert_smi_agrees(node, devices, answering)
            assert_metrics_agree(node, row, answering)


def assert_smi_agrees(node, devices, answering):
    table = call(smi.run, ["info"], node)
    if table.exit_code:
        # The driver is missing, or another container holds a chip.
        assert "|" not in table.text
        return
    assert not any(d.bus_id in table.text for d in devices if d.state == "lost")
    unmounted = {c.device for c in node.faults.causes().causes if c.kind == "device-not-mounted"}
    for device in (device for device in answering if device.id not in unmounted):
        head = rf"\| {device.card} +910B3 +\| {device.health} +\| \S+ +{device.temperature_c} "
        memory = rf"{device.bus_id}.* {device.memory.used_bytes >> 20} */ 65536"
        assert re.search(rf"{head}.*\n.*{memory}", table.text), (device, table.text)
        link = call(hccn.run, ["-i", str(device.physical_id), "-link", "-g"], node).text
        assert ("DOWN" in link) == (device.link.state == "down"), (device, link)


def assert_metrics_agree(node, row, answering):
    try:
        families = text_string_to_metric_families(scrape(node).decode())
    except NpuError:
        assert row.state != "up" or not answering
        return
    seen = {(s.name, s.labels.get("id")): s.value for family in families for s in family.samples}
    for device in answering:
        names = ("health_status", "temperature", "hbm_used_memory", "link_status")
        assert [seen[f"npu_chip_info_{name}", str(device.physical_id)] for name in names] == [
            device.health == "OK",
            device.temperature_c,
            device.memory.used_bytes >> 20,
            device.link.state != "down",
        ]


def walk(folder, seed, steps):
    chance = random.Random(seed)
    leaping, stepping = (cluster(folder / name / "s.db", seed) for name in ("leaping", "stepping"))
    for _ in range(steps):
        command = chance.choice(FAULTS if chance.random() < 0.35 else COMMANDS).format(
            device=chance.randrange(4),
            node=(node := chance.randrange(NODES)),
            nodes=chance.choice([node, node, "node-[1-2]"]),
            half=chance.randrange(2),
            form=chance.choice(FORMS),
        )
        print(command)
        # The same seed and commands give the same output.
        first, second = leaping(command), stepping(command)
        assert first.exit_code == second.exit_code != 8, first
        assert first.stdout == second.stdout or command.startswith("snapshot")
        # One step of the clock equals many, and looking between them changes nothing.
        parts_ms = [int(10 ** chance.uniform(0, 6.6)) for _ in range(chance.randrange(4))]
        print("clock advance", parts_ms)
        leaping.ok(f"clock advance {sum(parts_ms)}ms")
        for part_ms in parts_ms:
            stepping.ok(f"clock advance {part_ms}ms")
            stepping.json("info")
        assert stepping.json("check")["problems"] == []
        assert_faces_agree(stepping)
    assert everything(leaping) == everything(stepping)


def test_a_short_walk(tmp_path):
    walk(tmp_path, seed=0, steps=12)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 101 if LONG else 5))
def test_a_walk(tmp_path, seed):
    walk(tmp_path, seed, steps=40)
