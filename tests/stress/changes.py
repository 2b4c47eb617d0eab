"""Every command that changes a world, and a way to tell whether one took effect whole."""

import json
import os
import shutil
import sqlite3
from contextlib import closing

from tests.support import Npu
from tests.test_formats import FORMATS, unpacked

# NPU_STRESS=long is the long form; CI runs the short one.
LONG = os.environ.get("NPU_STRESS") == "long"

# What stands before a semicolon only prepares for the command after it.
_DRILL = "drill start sticky-timeout --seed 1 --virtual"
_CLUSTER = "init --yes --nodes 5 --devices 2 --clock manual; job start wide --nodes 3 -i 0-1"
_STAGE = "smi upgrade -t mcu -i 3 -f {folder}/image"
_VNPU = "smi set -t create-vnpu -i 3 -c 0 -f vir05_1c_16g"
CHANGES = [
    "alloc 1G -i 3",
    "free buf-5",
    "free --all -i 3",
    "mem write buf-5 {folder}/bytes",
    "fw-load 7.7.0.9.220 -i 3",
    "fw rollback -i 3",
    "inject ecc-uncorrectable -i 0 --count 3",
    "errors clear",
    "clock advance 1h",
    "clock set --wait",
    "job start extra -i 2-3 --virtual --memory 1G",
    "job kill pretrain",
    "job restart pretrain",
    "isolate -i 1",
    "isolate --undo -i 2",
    "reset -i 0 --yes --force",
    "reboot --yes",
    "repair fan -i 1",
    "repair link -i 1",
    "repair card -i 0 --yes --force",
    "repair board --yes --force",
    "set power-cap 200 -i 0",
    "set core-mask 3 -i 1",
    "set ecc off -i 3",
    "inject device-not-mounted -i 3; set mounted on -i 3",
    "set port mtu=1500 -i 3",
    "set port address=10.9.9.9 -i 3; set rank-table auto",
    "reboot --yes; set driver-version 25.2.1",
    "set toolkit-version 8.0.0",
    "set torch-npu-version 2.1.0",
    "set torch-version 2.1.0",
    "close -i 3 --yes",
    "diag",
    "init --yes --clock manual --preset 310",
    "snapshot restore start --yes",
    "snapshot save later --force",
    "snapshot save --file {folder}/s --force; errors clear; snapshot restore --file {folder}/s -y",
    "token add trainee --role operator",
    "token add trainee --role operator; token remove trainee",
    "ticket open -i 1 hot",
    "ticket set --stock card=1",
    _DRILL,
    f"{_DRILL}; drill hint",
    f"{_DRILL}; drill answer --cause overheat -i 0",
    f"{_DRILL}; drill check",
    f"{_DRILL}; drill abort",
    "smi set -t ecc-enable -i 3 -c 0 -d 0",
    "inject ecc-correctable -i 3; smi clear -t ecc-info -i 3 -c 0",
    "smi set -t reset -i 3 -c 0 < y",
    f"free --all -i 3; {_VNPU}",
    f"free --all -i 3; {_VNPU}; smi set -t destroy-vnpu -i 3 -c 0 -v 148",
    _STAGE,
    f"{_STAGE}; smi upgrade -a mcu -i 3",
    "init --yes --nodes 40 --clock manual",
    "init --yes --nodes 5 --clock manual; job start wide --nodes 3",
    f"{_CLUSTER}; nodes cordon --node all",
    f"{_CLUSTER}; nodes drain --node node-[0-1] --yes",
    f"{_CLUSTER}; nodes cordon --node all; nodes uncordon --node all",
    f"{_CLUSTER}; nodes power off --node node-[1-2] --yes",
    f"{_CLUSTER}; inject disk-full --node node-1; nodes clean --node node-1",
    f"{_CLUSTER}; nodes restart-service kubelet --node node-1",
    f"{_CLUSTER}; inject switch-down --switch leaf-0",
    f"{_CLUSTER}; inject switch-down --switch leaf-0; repair switch --switch leaf-0",
    f"{_CLUSTER}; inject card-drop -i 0 --node 1; ticket open --node 1 gone; clock advance 1d",
    f"{_CLUSTER}; inject uneven-uplinks --switch leaf-0; fabric balance --switch leaf-0",
    f"{_CLUSTER}; job start late --nodes 3 -i 0-1",
    f"{_CLUSTER}; diag",
    f"{_CLUSTER}; nodes cordon --node 1; rollout --firmware 7.7.0.9.220 --node all --force --yes",
    "batch --atomic < alloc 1M -i 3 / set power-cap 200 -i 0 / free buf-5",
    "batch < alloc 1M -i 3 / alloc 2M -i 3 / errors clear / alloc 3M -i 3",
    "run matmul+relu 64x64 64x64 -i 3",
    "profile matmul 64x64 64x64 -i 3 --iterations 3",
    "migrate",
]


def lived_in(folder):
    """A server with jobs, buffers, history, a fault to come and a snapshot."""
    (folder / "bytes").write_bytes(bytes(range(256)) * 1024)
    shutil.copy(FORMATS / "firmware-1.img", folder / "image")
    npu = Npu(folder / "start" / "server.db")
    for command in (
        "init --devices 4 --busy --virtual --clock manual",
        "snapshot save start",
        "job kill serve-0",
        "alloc 4M -i 3",
        "fw-load 7.7.0.9.220 -i 3",
        "fw-load 7.8.0.6.201 -i 3",
        "inject overheat -i 1 --after 10m",
        "inject power-fault --variant spike -i 2",
        "clock advance 2m",
    ):
        npu.json(command)
    return npu


def copy_of(npu, name):
    """A fresh copy of a server, with all that lies beside it."""
    target = npu.state.parent.with_name(name)
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(npu.state.parent, target, symlinks=True)
    return Npu(target / npu.state.name)


def stored(npu):
    """Every row of the state, and what commands show of its snapshots, tokens and drill."""
    with closing(sqlite3.connect(npu.state)) as connection:
        rows = sorted(connection.iterdump())
    snapshots = npu("--json snapshot list")
    return (
        rows,
        snapshots.stdout and [(s["name"], s["time"]) for s in snapshots.json["snapshots"]],
        [token["name"] for token in npu.json("token list")["tokens"]],
        npu("--json drill status").stdout,
        npu("--json drill debrief").stdout,
    )


def _typed(command):
    return command if command.startswith("smi") else f"--json {command}"


class Change:
    """One command, the server before it, and what is stored when nothing goes wrong.

    What follows `<` is its input, with `/` between the lines.
    """

    def __init__(self, start, text):
        text, _, lines = text.format(folder=start.state.parent.parent).partition(" < ")
        *preparations, command = text.split("; ")
        self.command, self.input = _typed(command), lines.replace(" / ", "\n") + "\n"
        self.start = copy_of(start, "prepared")
        self.prepare(preparations)
        self.before = self.seen(copy_of(self.start, "untouched"))
        npu = copy_of(self.start, "whole")
        # A drill that was not passed is a result too.
        result = self.run(npu)
        self.exit_code, self.after = result.exit_code, self.seen(npu)
        assert self.exit_code == (command == "drill check"), result
        assert self.before != self.after or type(self) is not Change

    def prepare(self, commands):
        for command in commands:
            self.start.ok(_typed(command))

    def run(self, npu):
        return npu(self.command, input=self.input)

    def seen(self, npu):
        return stored(npu)

    def is_acknowledged(self, output):
        # A batch also answers the lines that failed.
        return bool(output) and '"exit_code":8' not in output

    def took_effect(self, npu, output):
        """The state must be sound, and hold all of the change or, unless acknowledged, none."""
        assert npu.json("check")["problems"] == []
        now, acknowledged = self.seen(npu), self.is_acknowledged(output)
        if now not in (self.before, self.after) and self.command.endswith("drill check"):
            # It stores the grade and then lets go of the drill. Between them, it can be repeated.
            assert not acknowledged
            self.run(npu)
            now = self.seen(npu)
        assert now == self.after or (now == self.before and not acknowledged), self.command
        return now == self.after


class SmiChange(Change):
    def is_acknowledged(self, output):
        return "Status" in output and ": OK" in output


class Lines(Change):
    """A batch. Each line that was answered is stored, and no later line without the earlier."""

    def seen(self, npu):
        return [(e["name"], e["message"]) for e in npu.json("log --kind command")["entries"]]

    def took_effect(self, npu, output):
        assert npu.json("check")["problems"] == []
        done = [json.loads(line)["exit_code"] for line in output.split("\n")[:-1]].count(0)
        now = self.seen(npu)
        assert now == self.after[: len(now)] and len(now) >= len(self.before) + done
        return now == self.after


class Computing(Change):
    """It takes memory in one change and gives it back in another. Its end must return it all."""

    def seen(self, npu):
        npu.json("profile history")
        return npu.json("mem map"), [device["processes"] for device in npu.json("info")["devices"]]

    def took_effect(self, npu, output):
        return super().took_effect(npu, output) and bool(output)


class Rollout(Change):
    """It is many changes. Run again, it ends as if it had never stopped."""

    def seen(self, npu):
        devices = [d for n in range(5) for d in npu.json(f"info --node {n}")["devices"]]
        cordons = [node["cordon_reason"] for node in npu.json("nodes")["nodes"]]
        return [device["firmware_version"] for device in devices], cordons

    def took_effect(self, npu, output):
        assert npu.json("check")["problems"] == []
        was_done = self.seen(npu) == self.after
        assert was_done or '"completed":true' not in output
        assert self.run(npu).exit_code == 0 and self.seen(npu) == self.after
        return was_done


class Migration(Change):
    """Any first command migrates. Wherever it stops, the next finds all that the release stored."""

    def prepare(self, commands):
        self.command = "--json clock"
        unpacked(FORMATS / "state-1.db.gz", self.start.state)

    def seen(self, npu):
        npu.json("check")
        return stored(npu)

    def took_effect(self, npu, output):
        return super().took_effect(npu, output) and bool(output)


def change_of(start, text):
    command = text.partition(" < ")[0].split("; ")[-1]
    kinds = {"smi": SmiChange, "run": Computing, "profile": Computing, "migrate": Migration}
    kinds["rollout"] = Rollout
    return (Lines if command == "batch" else kinds.get(command.split()[0], Change))(start, text)
