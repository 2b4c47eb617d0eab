"""Where each fault leaves its lines, and that the logs grow with the clock."""

import pytest

pytestmark = pytest.mark.slow
PLACES = {
    "dmesg": "dmesg",
    "messages": "cat /var/log/messages",
    "journal": "journalctl",
    "console": "cat /var/log/jobs/train/*",
    "plog": "cat ~/ascend/log/*/plog/*",
    "chip": "cd /tmp; msnpureport >/dev/null; grep -rh . 2026*/slog/dev-os-* 2026*/hisi_logs/*-*",
}
HOST, JOB = {"dmesg", "messages", "journal"}, {"console", "plog"}


@pytest.mark.parametrize(
    ("fault", "marks"),
    [
        ("card-drop", {"0000:c2:00.0": HOST, "Heartbeat lost! (device=1": HOST, "507010": JOB}),
        ("ecc-uncorrectable", {"0x80e01801": {*JOB, "chip"}, "multi-bit ECC": {"chip"}}),
        ("link-down", {"0x81078603": {"chip"}, "mac_link 0": {"chip"}, "EI0002": {"console"}}),
        ("aicore-timeout", {"reason=[aicore timeout]": {"console"}, "EZ9999": {"plog"}}),
    ],
)
def test_a_fault_leaves_its_lines_where_the_real_one_does(shell, fault, marks):
    shell.npu.ok("job start train -i 0-3 --virtual")
    shell.npu.ok(f"inject {fault} -i 1")
    shell.npu.ok("clock advance 5m")
    texts = dict(zip(PLACES, (text for _, text in shell.each(*PLACES.values())), strict=True))
    assert {m: {place for place, text in texts.items() if m in text} for m in marks} == marks
    assert (fault == "card-drop") == ("error" in texts["dmesg"].lower())


def test_only_the_rank_that_failed_has_the_cause(shell):
    shell.npu.ok("job start train -i 2-5 --virtual")
    shell.npu.ok("inject ecc-uncorrectable -i 4")
    shell.npu.ok("clock advance 5m")
    script = "cd /var/log/jobs/train; grep -l 507054 *; echo; grep -l EI0002 *"
    assert shell(script) == "rank-2.log\n\nrank-0.log\nrank-1.log\nrank-3.log\n"


def test_a_job_s_ranks_log_on_their_own_nodes(cluster):
    cluster.npu.ok("job start big --nodes 2 -i 0-1")
    told = cluster("ssh node-1 'ls /var/log/jobs/big; pgrep big; ls ~/ascend/log/run/plog'").split()
    assert told[:2] == ["rank-2.log", "rank-3.log"]
    assert all(name.startswith(f"plog-{told[2]}_") for name in told[3:5])


def test_the_log_is_the_same_whenever_it_is_looked_at(shell):
    shell.npu.ok("inject card-drop -i 0 --after 90m")
    watched = shell("for n in 1 2 3; do sleep 50m; logger step; done; cat /var/log/messages")
    assert watched == shell("cat /var/log/messages")
    assert watched.count("\n") > 50
    assert "Heartbeat lost" in watched.split("root: step")[1]


def test_a_slow_job_shows_in_its_console(shell):
    shell.npu.ok("job start train -i 0 --virtual")
    pace = "sleep 20m; tail -1 /var/log/jobs/train/rank-0.log | awk '{print $NF}'"
    assert float(shell(pace)) == 500
    shell.npu.ok("inject overheat -i 0 --variant weak-fan")
    assert float(shell(pace)) > 520
