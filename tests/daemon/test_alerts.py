"""The shipped rules, judged by promtool on our own scrapes, and by a real Prometheus."""

import re
import shutil
from pathlib import Path

import pytest
import yaml

from npucli.drills.scenario.plan import Drill
from npucli.units import MINUTE
from tests.drills.playing import IN_ONE_CHIP
from tests.prometheus import Recording, promtool, scraping
from tests.serving import as_process
from tests.support import eventually

external = pytest.mark.external

EVENT = "Unhealthy ErrorCode"
RESET = "reset -i 1 --force --yes"
# A fault on a working chip, the alerts that it raises there in 20 minutes, and what ends them.
FAULTS = [
    ("aicore-timeout", f"{EVENT} WorkStopped", RESET),
    ("card-drop", "Missing", "reboot --yes"),
    ("ecc-correctable --count 500", "CorrectableEccStorm", "info"),
    ("ecc-uncorrectable", f"{EVENT} UncorrectableEcc WorkStopped", "info"),
    (
        "ecc-uncorrectable --count 16",
        f"{EVENT} UncorrectableEcc PagesRetired WorkStopped",
        "repair card -i 1 --force --yes; isolate --undo -i 1",
    ),
    ("dirty-fibre", f"{EVENT} LightLow", "repair optic -i 1"),
    ("fw-hang", f"{EVENT} WorkStopped", RESET),
    ("job-crash", "WorkStopped", "info"),
    ("link-degraded", f"{EVENT} LinkDegraded", "repair link -i 1"),
    ("link-down", f"{EVENT} LinkDown WorkStopped", "repair link -i 1"),
    ("link-flap", f"{EVENT} LinkFlapping", "repair link -i 1; isolate --undo -i 1"),
    ("memory-leak", "MemoryLeak", "info"),
    ("overheat", f"{EVENT} Throttled Overheating WorkStopped", f"repair fan -i 1; {RESET}"),
    ("overheat --variant weak-fan", "Throttled", "repair fan -i 1"),
    ("pause-storm", "PauseStorm", RESET),
    ("power-fault", f"{EVENT} WorkStopped", "repair card -i 1 --force --yes"),
    ("query-failure", "NotAnswering", RESET),
    ("zombie-process", "MemoryHeldIdle WorkStopped", RESET),
    # No metric shows these, on real hardware either.
    ("bad-core", "", "info"),
    ("bit-flip", "", "info"),
]


def test_every_alert_names_a_next_step_whose_commands_exist(npu):
    rules = npu.ok("serve --alert-rules")
    steps = re.findall(r"next_step: (.*)", rules)
    assert len(steps) == rules.count("- alert:") > 10
    for command in {*re.findall(r"`npu ([^`{]+)", "".join(steps))}:
        npu.ok(command, "--help")


CHANGES = """
[alert.NpuLinkDown]
for = "1m"
[alert.NpuWorkStopped]
enabled = false
[alert.NpuWarm]
signal = "temperature_c"
threshold = 60
summary = '$subject: "{{ oops" {$value} 热'
"""


def test_a_user_s_file_changes_adds_and_removes_rules(npu, tmp_path, monkeypatch):
    (tmp_path / "mine.toml").write_text(CHANGES)
    monkeypatch.setenv("NPU_ALERTS", str(tmp_path / "mine.toml"))
    listed = yaml.safe_load(npu.ok("serve --alert-rules"))["groups"][0]["rules"]
    rules = {rule.get("alert"): rule for rule in listed}
    assert rules["NpuLinkDown"]["for"] == "60s" and "NpuWorkStopped" not in rules
    assert rules["NpuLinkDown"]["labels"] == {"severity": "critical"}
    assert rules["NpuWarm"]["expr"].endswith(">= 60")
    assert rules["NpuOverheating"]["expr"].endswith(">= 95")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[alert.NpuLinkDwn]\nfor = '1m'", "Did you mean 'NpuLinkDown'"),
        ("[alert.NpuLinkDown]\nthreshold = 3", "line 2"),
        ("[alert.Hot]\nsignal = 'temperature'", "Did you mean 'temperature_c'"),
        ("[alert.Hot]\nsignal = 'temperature_c'", "needs a threshold"),
        ("[alert.'a b']\nsignal = 'missing'", "no name"),
        ("format = 2", "Upgrade"),
    ],
)
def test_a_mistake_in_the_rules_is_named(npu, tmp_path, text, words):
    (tmp_path / "mine.toml").write_text(text)
    error = npu.fails(2, "serve --alert-rules --alerts", tmp_path / "mine.toml")
    assert words in error["message"] + error["hint"]


@external
def test_promtool_accepts_the_rules(npu, tmp_path):
    (changes := tmp_path / "mine.toml").write_text(CHANGES)
    (mine := tmp_path / "mine.yml").write_text(npu.ok("serve --alert-rules --alerts", changes))
    (rules := tmp_path / "npu.rules.yml").write_text(npu.ok("serve --alert-rules"))
    for arguments in (
        ("check", "rules", "--lint-fatal", rules, mine),
        ("test", "rules", shutil.copy(Path(__file__).with_name("alerts.test.yml"), tmp_path)),
    ):
        exit_code, said = promtool(*arguments)
        assert exit_code == 0, said


@external
@pytest.mark.parametrize(("fault", "alerts", "cure"), FAULTS, ids=[case[0] for case in FAULTS])
def test_a_fault_fires_its_alerts_and_the_cure_ends_them(
    npu, daemon, tmp_path, fault, alerts, cure
):
    npu.ok("init --devices 2 --clock manual --yes")
    npu.ok("job start train -i 0,1 --memory 32G --virtual")
    recording = Recording(daemon)
    with npu.server() as server:
        recording.run(3, server.clock.advance)
        recording.expect([])
        npu.ok(f"inject {fault} -i 1")
        recording.run(20, server.clock.advance)
        recording.expect([(f"Npu{name}", 1) for name in alerts.split()], where='id="1"')
        for command in (*cure.split(";"), "clock advance 2m", "job restart train"):
            npu.ok(command)
        # The rules on ECC storms and on flaps look back some minutes.
        recording.run(16 if "Storm" in alerts or "Flap" in alerts else 1, server.clock.advance)
        recording.expect([], since_last=False)
    recording.judge(tmp_path)


@external
def test_a_full_memory_fires(npu, daemon, tmp_path):
    npu.ok("init --preset 310p3 --devices 1 --clock manual --yes")
    npu.ok("alloc", npu.device(0)["memory"]["largest_free_bytes"] * 98 // 100)
    recording = Recording(daemon)
    with npu.server() as server:
        recording.run(2, server.clock.advance)
    recording.expect([("NpuMemoryNearlyFull", 0)])
    recording.judge(tmp_path)


@external
@pytest.mark.parametrize("name", IN_ONE_CHIP)
def test_a_game_day_is_quiet_until_its_fault_and_then_heard(npu, daemon, tmp_path, name):
    """The scrape target turns from a larger, faster, busy server to the drill's."""
    npu.ok("init --preset 910b2c --clock manual --busy --virtual --yes")
    recording, plan = Recording(daemon), Drill.load(name).plan(1)
    with daemon.server(npu.ok("token add dana --role director").strip()) as dana:
        recording.run(1, dana.clock.advance)
        dana.drills.start(plan, live=True, after_us=7 * MINUTE)
        dana.clock.configure(mode="manual")
        recording.run(6, dana.clock.advance)
        recording.expect([])
        while not dana.drills.status().alerts:
            recording.run(0.5, dana.clock.advance)
        recording.run(3, dana.clock.advance)
    fault = min(plan.faults, key=lambda fault: fault.decoy)
    chip = plan.definition.slots[fault.device].physical_id
    recording.expect_any(name != "silent-corruption", where=f'id="{chip}"')
    recording.judge(tmp_path)


@external
def test_a_real_prometheus_fires_on_a_fault_and_resolves_on_its_repair(npu, tmp_path):
    """On a manual clock, which is far from Prometheus's own."""
    npu.ok("job start train -i 2 --virtual")
    token = npu.ok("token add prometheus --role reader").strip()
    with as_process(npu.state) as daemon, scraping(daemon, tmp_path, token) as prometheus:
        assert len(prometheus.query("npu_chip_info_health_status == 1")) == 8
        assert prometheus.firing() == {}
        npu.ok("inject overheat -i 2")
        npu.ok("clock advance 10m")
        wanted = {("NpuUnhealthy", 2), ("NpuOverheating", 2), ("NpuErrorCode", 2)}
        eventually(lambda: set(prometheus.firing()) == wanted, 120)
        step = prometheus.firing()["NpuOverheating", 2]["next_step"]
        npu.ok(re.search(r"`npu ([^`]+)`", step)[1], "-i", 2)
        for command in ("reset -i 2 --force --yes", "job restart train"):
            npu.ok(command)
        eventually(lambda: not prometheus.firing(), 120)
        rules = prometheus.get("rules")["groups"][0]["rules"]
        assert {rule["health"] for rule in rules} == {"ok"}
        assert prometheus.get("targets")["activeTargets"][0]["lastError"] == ""


@external
def test_a_real_prometheus_finds_each_node_and_names_the_one_at_fault(npu, tmp_path):
    npu.ok("init --nodes 3 --devices 2 --clock manual --yes")
    npu.ok("inject fw-hang -i 1 --node node-2")
    token = npu.ok("token add prometheus --role reader").strip()
    with as_process(npu.state) as daemon, scraping(daemon, tmp_path, token) as prometheus:
        eventually(lambda: len(prometheus.query("npu:health")) == 6)
        [alert] = eventually(lambda: prometheus.query('ALERTS{alertname="NpuUnhealthy"}'))
        labels = alert["metric"]
        assert (labels["instance"], labels["node"], labels["id"]) == ("node-2", "node-2", "1")
        assert prometheus.firing()["NpuUnhealthy", 1]["summary"] == "node-2 NPU 1 is unhealthy."
