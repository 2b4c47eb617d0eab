#!/usr/bin/env python3
"""An example runbook that uses only what a real node has.

It is called on the alert's node, with Alertmanager's webhook body in $NPU_ALERT_FILE. It reads
before it acts, and tries each remedy once an hour. It opens a ticket for a broken part, and pages
a person for what it cannot explain. on-call.sh does the same in shell.

    npu drill run --all --real-tools -- ./on_call.py
"""

from __future__ import annotations

import json
import os
import re
import socket
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

PAGER_URL = os.environ.get("PAGER_URL", "https://pager.example/page")
TICKET_URL = os.environ.get("TICKET_URL", "https://tickets.example/open")
ALERT = json.loads(Path(os.environ["NPU_ALERT_FILE"]).read_text())["alerts"][0]
LABELS = ALERT["labels"]
STAMPS = Path("/var/tmp/on-call")
TOO_HOT_C = 95
HOT_INLET_C = 35
HBM_MULTI_BIT_ECC = "80E01801"
LINK_DOWN = "81078603"

# The two rows of a chip in `npu-smi info`, and the row of a process.
CHIP_ROWS = re.compile(
    r"^\| (\d+) +\S+ +\| (\w+) +\| \S+ +(\S+) .*\n"
    r"\| (\d+) [^|]*\| (\S+:\S+) +\| (\S+) .*?(\d+) */ *\d+ *\|$",
    re.MULTILINE,
)
PROCESS_ROW = re.compile(r"^\| (\d+) +(\d+) +\| (\d+) +\|", re.MULTILINE)


class Chip(NamedTuple):
    card: str
    number: str
    health: str
    is_too_hot: bool
    bus_id: str
    is_idle: bool
    used_mb: int
    pids: list[str]


def run(*command: str, answers: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, input=answers, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def act(*command: str, answers: str = "") -> bool:
    print(*command)
    return run(*command, answers=answers).returncode == 0


def chips() -> list[Chip]:
    table = run("npu-smi", "info").stdout
    processes = PROCESS_ROW.findall(table)
    return [
        Chip(
            card=card,
            number=number,
            health=health,
            is_too_hot=temperature.isdigit() and int(temperature) >= TOO_HOT_C,
            bus_id=bus_id.lower(),
            is_idle=load == "0",
            used_mb=int(used_mb),
            pids=[pid for *place, pid in processes if place == [card, number]],
        )
        for card, health, temperature, number, bus_id, load, used_mb in CHIP_ROWS.findall(table)
    ]


def chip_at(bus_id: str) -> Chip | None:
    return next((chip for chip in chips() if chip.bus_id == bus_id.lower()), None)


def is_recent(stamp: Path, seconds: int) -> bool:
    return stamp.exists() and time.time() - stamp.stat().st_mtime < seconds


def once(name: str) -> bool:
    """True unless it has been within the last hour, for the same name."""
    stamp = STAMPS / re.sub(r"\W", "-", name)
    if is_recent(stamp, 3600):
        return False
    stamp.touch()
    return True


def page(text: str) -> None:
    print("needs a person:", text)
    if once(f"page {text}"):
        run("curl", "-fsS", "-d", f"{socket.gethostname()}: {text}", PAGER_URL)


def drain() -> None:
    """In a cluster, the scheduler then moves the job. A lone server has nowhere to send it."""
    if "node" in LABELS:
        act("systemctl", "stop", "kubelet")
        if (chip := chip_at(LABELS["pcie_bus_info"])) and chip.pids:
            act("kill", *chip.pids)


def hand_over(text: str) -> None:
    """Move the work off the alert's chip, and have somebody look at it."""
    drain()
    print("needs a technician:", text)
    if once(f"ticket {LABELS['id']}"):
        run("curl", "-fsS", "--json", json.dumps({"id": LABELS["id"], "text": text}), TICKET_URL)


def is_link_down(chip_id: str) -> bool:
    return "DOWN" in run("hccn_tool", "-i", chip_id, "-link", "-g").stdout


def treat_switch() -> bool:
    """Cables do not fail together. With every port down, it is the switch."""
    ids = (path.name.removeprefix("davinci") for path in Path("/dev").glob("davinci[0-9]*"))
    if not all(map(is_link_down, ids)):
        return False
    (STAMPS / "switch").touch()
    page("every port is down, so see this node's switch")
    return True


def treat_heat(summary: str) -> None:
    inlet = re.search(r"Inlet.*?\| (\d+)", run("ipmitool", "sdr").stdout)
    if inlet and int(inlet[1]) > HOT_INLET_C:
        drain()
        page(f"the inlet air is at {inlet[1]} C")
    else:
        hand_over(summary)


def reset(chip: Chip) -> None:
    if once(f"reset {chip.bus_id}"):
        act("npu-smi", "set", "-t", "reset", "-i", chip.card, "-c", chip.number, answers="y\ny\n")
    elif LABELS.get("pcie_bus_info", "").lower() == chip.bus_id:
        hand_over("it failed again after a reset")
    else:
        page(f"card {chip.card} chip {chip.number} failed again after a reset")


def load_firmware(chip: Chip) -> None:
    rows = (line.split() for line in run("npu-smi", "info", "-m").stdout.splitlines())
    index = next(row[2] for row in rows if row[:2] == [chip.card, chip.number])
    image = str(max(Path("/opt/packages").glob("Ascend-hdk-npu-firmware_*.img")))
    if not any(act("upgrade-tool", "--device_index", index, "--path", image) for _ in range(3)):
        page(f"card {chip.card} takes no firmware")


# Each of these three says whether it found something to do.


def treat_holder() -> bool:
    """While another container holds a chip, npu-smi fails for all. A job's log says which it is."""
    if "-8020" not in run("npu-smi", "info").stdout:
        return False
    ends = [log.read_text().splitlines()[-1:] for log in Path("/var/log/jobs").glob("*/*")]
    if held := re.search(r"[Dd]evice (\d+).*-8020", "\n".join(map("".join, ends))):
        act("fuser", "-k", f"/dev/davinci{held[1]}")
    else:
        page("a chip is held")
    return True


def treat_unhealthy() -> bool:
    """The gravest first: a chip that only warns is often the victim of another."""
    unwell = [c for c in chips() if c.health != "OK" and (c.health != "Warning" or c.is_idle)]
    if not unwell:
        return False
    chip = min(unwell, key=lambda chip: chip.health == "Warning")
    report = run("npu-smi", "info", "-t", "health", "-i", chip.card, "-c", chip.number).stdout
    # A link that is down has alerts of its own.
    if LINK_DOWN in report:
        return True
    board = run("npu-smi", "info", "-t", "board", "-i", chip.card).stdout
    print(f"card {chip.card} chip {chip.number}:\n{report}")
    if re.search("Compatibility *: NOK", board):
        load_firmware(chip)
    elif chip.is_too_hot:
        print("it is too hot, which has alerts of its own")
    elif HBM_MULTI_BIT_ECC in report and chip.pids:
        # The bad page is retired once nothing holds it.
        act("kill", *chip.pids)
    elif chip.health == "Warning":
        # The scheduler's restart is the retry. An event that outlasts it, and the five minutes
        # of a passing notice, is stuck.
        time.sleep(310)
        if (later := chip_at(chip.bus_id)) and later.health == "Warning" and later.is_idle:
            reset(chip)
    else:
        reset(chip)
    return True


def treat_idle_holder() -> bool:
    """A process that holds a chip and computes nothing keeps its job from starting again."""
    chip = next((chip for chip in chips() if chip.is_idle and chip.pids), None)
    # A listed process that no longer exists has left memory that only a reset frees.
    if chip and not act("kill", chip.pids[0]):
        reset(chip)
    return chip is not None


def treat_missing() -> None:
    if LABELS["pcie_bus_info"].lower() in run("lspci", "-D").stdout.lower():
        page("the cards are on the bus, and the driver does not see them")
    elif once("reboot"):
        act("reboot")
    else:
        hand_over("it is off the bus again after a reboot")


def treat_leak(bus_id: str) -> None:
    before = chip_at(bus_id)
    time.sleep(60)
    after = chip_at(bus_id)
    if before and after and after.used_mb > before.used_mb:
        act("kill", *after.pids)


def main() -> None:
    STAMPS.mkdir(parents=True, exist_ok=True)
    name, summary = LABELS["alertname"], ALERT["annotations"]["summary"]
    # The rest of a dead switch's storm needs nothing more.
    if is_recent(STAMPS / "switch", 600):
        return
    if name == "JobDown" and not any(map(once, ("job", "job again", "job once more"))):
        page("a job keeps going down")
        return
    print(f"{name}: {summary}")
    print(*re.findall("(?i).*(?:ascend|devdrv).*", run("dmesg").stdout)[-5:], sep="\n")
    if name == "NpuMissing":
        treat_missing()
    elif name in ("NpuMemoryLeak", "NpuMemoryNearlyFull"):
        treat_leak(LABELS["pcie_bus_info"])
    elif name in ("NpuUnhealthy", "NpuUncorrectableEcc", "NpuNotAnswering"):
        if is_link_down(LABELS["id"]):
            treat_switch()
        else:
            treat_unhealthy()
    elif name == "NpuLinkDown":
        if not treat_switch():
            hand_over(summary)
    elif name in ("NpuLinkFlapping", "NpuLinkDegraded", "NpuLightLow", "NpuPagesRetired"):
        hand_over(summary)
    elif name in ("NpuOverheating", "NpuThrottled"):
        treat_heat(summary)
    elif name == "NpuPauseStorm":
        if chip := chip_at(LABELS["pcie_bus_info"]):
            reset(chip)
    elif name in ("JobDown", "NpuMemoryHeldIdle"):
        if not (treat_holder() or treat_unhealthy() or treat_idle_holder()):
            page("a job is down on sound chips")
    elif LABELS["severity"] != "info":
        page(f"{name} {LABELS.get('id', '')}")
    print("not OK now:", *(f"{c.card}/{c.number}" for c in chips() if c.health != "OK"))


if __name__ == "__main__":
    main()
