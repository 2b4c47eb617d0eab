"""Cloning, on tables that a formatter of this file's own prints."""

import gzip
import os
import re
from dataclasses import dataclass, field

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npucli.errors import BadInput
from npucli.faces.clone import read_clone
from tests.faces.helpers import MIB, clone, values
from tests.support import FIXTURES, reference

PID_LIMIT = 4_194_304


@dataclass
class Card:
    id: int
    health: str = "OK"
    power_w: float = 91.5
    temperature_c: int = 41
    aicore: int = 0
    used_mb: int = 3400
    # Each a pid, a name and MB.
    processes: list = field(default_factory=list)


def table(cards, version="24.1.0", name="910B3"):
    thin, thick = (f"+{mark * 27}+{mark * 15}+{mark * 52}+" for mark in "-=")

    def row(first, second, third):
        return f"| {first:26}| {second:14}| {third:51}|"

    lines = [
        f"+{'-' * 96}+",
        f"| npu-smi {version:24} Version: {version:53}|",
        thin,
        row("NPU   Name", "Health", "Power(W)    Temp(C)           Hugepages-Usage(page)"),
        row("Chip", "Bus-Id", "AICore(%)   Memory-Usage(MB)  HBM-Usage(MB)"),
        thick,
    ]
    for c in cards:
        upper = f"{c.power_w:<12.1f}{c.temperature_c:<18}0    / 0"
        lower = f"{c.aicore:<12}0    / 0          {c.used_mb:<5}/ 65536"
        bus = f"0000:{c.id + 1:02X}:00.0"
        lines += [row(f"{c.id:<6}{name}", c.health, upper), row("0", bus, lower), thick]
    lines += [thin, row("NPU     Chip", "Process id", f"{'Process name':25}| Process memory(MB)")]
    for c in cards:
        rows = [row(f"{c.id:<8}0", str(pid), f"{n:25}| {mb}") for pid, n, mb in c.processes]
        lines += [thick, *(rows or [f"| {f'No running processes found in NPU {c.id}':95}|"])]
    return "\n".join([*lines, thick, ""])


HOST = table(
    [
        Card(2, "OK", 160.2, 52, 100, 60000, [(4001, "python", 56500), (4002, "", 120)]),
        Card(3, "OK", 371.0, 70, 12, 31000, [(4002, "", 120), (4001, "python", 31900)]),
        Card(5, "Alarm", 88.0, 39, 0, 20000),
        Card(7, "Warning", 300.4, 66, 80, 50000),
    ]
)

processes = st.tuples(
    st.integers(1, 9) | st.integers(1, PID_LIMIT),
    st.sampled_from(["python", "", "ray::Worker", "a b", "a_name_of_twenty_two_c", "unnamed"]),
    st.integers(0, 70_000),
)
cards = st.builds(
    Card,
    id=st.integers(0, 200),
    health=st.sampled_from(["OK", "Warning", "Alarm", "Critical"]),
    power_w=st.integers(0, 6000).map(lambda tenths: tenths / 10),
    temperature_c=st.integers(-5, 120),
    aicore=st.integers(0, 100),
    used_mb=st.integers(0, 65536),
    processes=st.lists(processes, max_size=4),
)


@settings(max_examples=30)
@given(st.lists(cards, min_size=1, max_size=5, unique_by=lambda card: card.id))
def test_any_table_comes_back_byte_for_byte_and_stays(blank, drawn):
    result = clone(blank, text := table(drawn), "--keep-pids")
    assert result.exit_code == 0, result.stderr
    blank.ok("clock advance 1h")
    assert blank.ok("smi info") == text
    blank.ok("check")


@pytest.mark.both_ends
def test_pids_become_labels_and_one_process_stays_one(npu):
    assert clone(npu, HOST).exit_code == 0
    first, second = (npu.device(device)["processes"] for device in (0, 1))
    assert all(process["pid"] > PID_LIMIT for process in first)
    assert [p["pid"] for p in first] == [p["pid"] for p in reversed(second)]
    assert [(p["name"], p["memory_bytes"] // MIB) for p in second] == [("", 120), ("python", 31900)]


def test_a_kept_pid_warns_and_is_never_signalled_or_restored(blank):
    result = clone(blank, table([Card(0, processes=[(os.getpid(), "me", 9)])]), "--keep-pids")
    assert "warning" in result.stderr
    blank.ok("snapshot save cloned")
    blank.ok(f"job kill {os.getpid()}")
    blank.ok("snapshot restore cloned --yes")
    assert blank.device(0)["processes"][0]["pid"] > PID_LIMIT


def test_a_clone_that_the_first_release_stored_still_prints_its_table(blank):
    sample = FIXTURES / "formats" / "clone-1.db.gz"
    blank.state.write_bytes(gzip.decompress(sample.read_bytes()))
    assert blank.ok("smi info") == sample.with_name("clone-1.txt").read_text()
    blank.ok("check")


def test_a_daemon_refuses_to_keep_pids(daemon):
    assert clone(daemon, HOST, "--keep-pids").exit_code == 2


def test_an_allocation_changes_the_table(blank):
    clone(blank, HOST)
    blank.ok("alloc 1G --card 5")
    assert "21024/ 65536" in blank.ok("smi info")
    blank.fails(4, "alloc 6G --card 2")


def test_a_killed_process_takes_its_memory_load_and_heat_with_it(blank):
    clone(blank, HOST, "--keep-pids")
    blank.ok("job kill 4001")
    blank.ok("job kill 4002")
    blank.ok("clock advance 10m")
    for device in map(blank.device, (0, 1)):
        assert (device["aicore_percent"], device["processes"]) == (0, [])
        assert device["memory"]["used_bytes"] < 3600 * MIB
        assert 85 < device["power_w"] < 105 and 30 < device["temperature_c"] < 50
    blank.ok("check")


def test_a_fault_hits_a_cloned_process_which_can_be_restarted(blank):
    clone(blank, HOST)
    blank.ok("inject aicore-timeout --card 2")
    blank.ok("clock advance 5m")
    assert blank.job("python")["state"] == "failed"
    assert "507014" in blank.ok("job logs python")
    blank.ok("reset --card 2 --force --yes")
    assert blank.json("job restart python")["state"] == "running"
    blank.ok("check")


def test_what_nothing_explains_is_labelled_and_goes_with_a_reset(blank):
    clone(blank, HOST)
    assert blank.active(2) == blank.active(3) == {"UNEXPLAINED_HEALTH"}
    assert "unexplained" in blank.ok("mem list -i 2")
    assert blank.device(2)["processes"] == blank.device(3)["processes"] == []
    blank.ok("reset -i 2 --force --yes")
    for device in map(blank.device, (2, 3)):
        assert (device["health"], device["aicore_percent"]) == ("OK", 0)
        assert device["memory"]["used_bytes"] < 3600 * MIB


def test_pasted_health_and_ecc_add_codes_and_counters(blank):
    details = """
        # npu-smi info -t health -i 7 -c 0
        Health Status                  : Warning
        Error Code                     : 8C0A4E00 80FF1234
        Error Information              : something
        Health Status                  : Alarm
        Error Code                     : 80E01801
        NPU ID                                   : 5
        Chip Count                               : 1

        HBM Single Bit Error Count               : 12
        HBM Double Bit Error Count               : 1
        HBM Single Bit Aggregate Total Err Cnt   : 340
        HBM Double Bit Aggregate Total Err Cnt   : 5
        HBM Single Bit Isolated Pages Count      : 2
        HBM Double Bit Isolated Pages Count      : 3
        Chip ID                                  : 0
    """
    assert clone(blank, HOST + details, "--keep-pids").exit_code == 0
    assert blank.ok("smi info") == HOST
    assert blank.device(3)["event_ids"] == ["0x8C0A4E00", "0x80FF1234"]
    assert blank.active(2) == {"HBM_MULTI_BIT_ECC"}
    pasted = {key: value for key, value in values(details).items() if key.startswith("HBM")}
    assert values(blank.ok("smi info -t ecc -i 5 -c 0")) == pasted
    blank.ok("check")


def test_a_loop_s_blocks_go_to_the_chips_in_order(blank):
    loop = "$ for i in 2 3 5 7; do npu-smi info -t ecc -i $i -c 0; done\n"
    blocks = "".join(f"\tHBM Single Bit Error Count : {count}\n" for count in (0, 4, 0, 9))
    assert clone(blank, HOST + loop + blocks).exit_code == 0
    assert [d["ecc"]["single_bit_errors"] for d in blank.json("info")["devices"]] == [0, 4, 0, 9]


@pytest.mark.parametrize("memory", ["3400 / 65536", "0    / 0    ", "NA   / NA   "])
def test_a_chip_that_does_not_answer_keeps_its_rows_until_it_is_reset(blank, memory):
    text = table([Card(0, "UNKNOWN", 0.0, 0), Card(1, used_mb=3500)])
    clone(blank, text := text.replace("3400 / 65536", memory))
    assert blank.ok("smi info") == text and blank.device(0)["temperature_c"] is None
    blank.ok("reset -i 0 --yes")
    device = blank.device(0)
    assert device["health"] == "OK" and device["power_w"] > 50 and device["temperature_c"] > 20
    assert f"{device['power_w']:<12}{device['temperature_c']}" in blank.ok("smi info")


def test_one_chip_may_have_no_meter(blank):
    clone(blank, text := table([Card(0, power_w=77.7), Card(1)]).replace("77.7", "NA  "))
    assert blank.ok("smi info") == text
    assert [device["power_w"] for device in blank.json("info")["devices"]] == [None, 91.5]


def test_a_name_is_padded_by_its_bytes(blank):
    text = table([Card(0, processes=[(7, "abcdef", 9)])]).replace("abcdef", "训练")
    clone(blank, text, "--keep-pids")
    assert blank.ok("smi info") == text


def test_a_layout_that_is_not_built_in_is_learnt_with_its_quirks(blank):
    # As the Ascend 950's: a column for the name, no chip ids, and rules and rows that disagree.
    text = """\
+--------------------------------------------------------------------------------------+
| npu-smi 25.7.rc1              Version: 25.7.rc1                                      |
+--------+-------------+--------------+------------------------------------------------+
| NPU ID | Name        | Health       | Power(W)    Temp(C)      Hugepages-Usage(page) |
|        |             | Bus-Id       | NPU Util(%) Memory-Usage(MB) HBM-Usage(MB)     |
+========+=============+==============+================================================+
| 3      | Ascend950PR | OK           | 410.5       61           0     / 0             |
|        |             | NA           | 55          0    / 0         120000/ 131072    |
+======================+==============+================================================+
+----------------------+--------------+------------------------------------------------+
| NPU ID               | Process id   | Process name         | Process memory(MB)      |
+======================+==============+================================================+
| 3                    | 77           | serve                | 110000                 |
+======================+==============+================================================+
"""
    clone(blank, text, "--keep-pids")
    assert blank.ok("smi info") == text


def each_line(form):
    return "".join(form.format(line) for line in HOST.splitlines())


@pytest.mark.parametrize(
    "text",
    [
        f"[root@host ~]# npu-smi info\n{HOST}[root@host ~]# pip list\n| a | b |\n",
        f"Our host:\n```text\n{HOST}```\nThanks",
        f"```{HOST.rstrip()}```",
        each_line("    {}  \r\n"),
        each_line("> {}\n\n"),
        each_line("2026-01-05T10:00:00Z {}\n"),
        each_line("\x1b[32m{}\x1b[0m\n"),
        HOST.replace(" ", "\N{NO-BREAK SPACE}"),
        HOST.encode("utf-16"),
        HOST.encode("utf-8-sig"),
        "主机 # npu-smi info\n".encode("gbk") + HOST.encode(),
        HOST.replace("Health ", "HEALTH ").replace("Alarm", "alarm").replace("910B3", "910b3"),
    ],
    ids=range(12),
)
def test_it_reads_what_people_paste(blank, text):
    result = clone(blank, text, "--keep-pids")
    assert result.exit_code == 0, result.stderr
    assert blank.ok("smi info") == HOST


def test_a_paste_cut_before_its_processes_still_has_their_memory(blank):
    clone(blank, "\n".join(HOST.splitlines()[:18]))
    assert blank.ok("smi info").splitlines()[:18] == HOST.splitlines()[:18]


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ("Alarm ", "Broken", 13),
        ("60000/ 65536", "70000/ 65536", 8),
        ("60000/ 65536", "60000 65536 ", 8),
        ("0000:04:00.0", "0000:03:00.0", 11),
        ("| 3     910B3", "| 2     910B3", 10),
        ("| 3     910B3", "| 3     910B4", 10),
        ("| 3     910B3", "...\n| 3     910B3", 10),
        ("| 3       0 ", "| 9       0 ", 25),
        ("Version: 24.1.0", "Version: latest", 2),
        ("Version: 24.1.0", "Version: 1.1.0 ", 2),
        ("56500", "lots ", 22),
        ("Temp(C)", "Fan(%) ", 4),
    ],
)
def test_the_line_that_cannot_be_read_is_named_and_the_server_is_kept(npu, old, new, line):
    result = clone(npu, HOST.replace(old, new, 1))
    assert result.exit_code == 2 and f"host.txt, line {line}:" in result.stderr
    assert len(npu.json("info")["devices"]) == 8


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "has no table"),
        (HOST + HOST, "a second table"),
        (HOST + "Health Status : Critical\nError Code : 80E01801", "which chip"),
        (HOST + "NPU ID : 4\nHBM Single Bit Error Count : 3", "does not list"),
        ("x" * (2 << 20), "larger than the limit"),
    ],
    ids=range(5),
)
def test_other_bad_pastes_say_why(blank, text, words):
    result = clone(blank, text)
    assert result.exit_code == 2 and words in result.stderr


@settings(max_examples=150)
@given(st.integers(0, len(HOST)), st.integers(0, 120), st.text("0 9|/+=-.\n:NA", max_size=4))
def test_a_damaged_paste_is_read_or_refused(start, length, filling):
    try:
        assert read_clone(HOST[:start] + filling + HOST[start + length :], "x").definition.slots
    except BadInput as error:
        assert error.code == "bad_capture"


def test_a_table_keeps_its_own_layout_until_the_driver_changes(blank):
    # This version's usual table is the wide one.
    clone(blank, text := table([Card(0)], "26.1.0").replace("npu-smi 26.1.0", "npu-smi 25.9.9"))
    assert blank.ok("smi info") == text
    assert blank.ok("smi -v") == "npu-smi version: 25.9.9\n"
    blank.ok("set driver-version 26.1.1")
    assert "Process id in container" in blank.ok("smi info")


def test_an_unknown_chip_keeps_its_name_and_says_what_stands_in(blank):
    result = clone(blank, text := table([Card(0)], name="910Z9"))
    assert "simulated as a 910B3" in result.stderr and blank.ok("smi info") == text
    assert "speed of the 910Z9" in blank("run relu 4").stderr


def test_a_paste_cut_anywhere_says_so_and_calls_no_card_idle_that_it_did_not_see(blank):
    second_chip = HOST.index("| 3     910B3")
    for end in range(second_chip, HOST.rindex("No running") + 9, 13):
        assert read_clone(HOST[:end], "x").notes, HOST[:end]
    result = clone(blank, text := HOST[: HOST.index("| No running")], "--keep-pids")
    assert "ends before NPU 5, 7" in result.stderr and blank.ok("smi info") == text
    assert "No process" not in blank.ok("smi info -t proc-mem -i 5")
    blank.ok("job start late --card 7 --memory 1G --virtual")
    assert "late" in blank.ok("smi info")
    assert read_clone(HOST, "x").notes == []


@pytest.mark.parametrize("mask", ["0000:xx:00.0", "XXXX:XX:XX.X", "************", "<redacted>  "])
def test_masked_ids_get_stand_ins_that_nothing_else_has(blank, mask):
    text = table([Card(4, processes=[("xxxx", "python", 9)]), Card(5), Card(0)])
    result = clone(blank, text.replace("0000:05:00.0", mask).replace("0000:06:00.0", mask))
    assert "Bus ids are masked" in result.stderr and "Process ids are masked" in result.stderr
    buses = [device["bus_id"] for device in blank.json("info")["devices"]]
    assert buses == ["0000:02:00.0", "0000:03:00.0", "0000:01:00.0"]


def test_a_slice_has_its_share_of_the_chip_and_of_its_speed(blank):
    def time_ms(name):
        text = table([Card(0, used_mb=1160)], name=name).replace("65536", "16384")
        assert "slice" in clone(blank, text).stderr and blank.ok("smi info") == text
        return blank.json("profile matmul 2048x2048 2048x2048")["time_ms"]

    assert 3 < 1 / time_ms("910B3") * time_ms("910B3vir05_1c_16g") < 4.5
    assert values(blank.ok("smi info -t common -i 0"))["Aicore Count"] == "5"
    assert "no slice vir40" in clone(blank, table([Card(0)], name="910B3vir40")).stderr


@pytest.mark.parametrize("preset", ["950pr", "950dt"])
def test_a_950_has_its_own_table_and_every_timing_says_that_it_is_borrowed(blank, preset):
    blank.ok(f"init --preset {preset} --devices 2 --busy --virtual --clock manual")
    text, name = blank.ok("smi info"), f"Ascend{preset.upper()}"
    clone(blank, re.sub(" +", " ", text), "--keep-pids")
    assert blank.ok("smi info") == text and f"| 0      | {name}      | OK " in text
    assert blank.ok("smi info -m").split()[-2:] == ["1", name]
    for command in ("run relu 4 --precision bf16", "profile relu 4"):
        assert "borrowed" in blank(command).stderr


@pytest.mark.parametrize("name", ["950pr", "vnpu-slice", "cut-off"])
def test_a_reported_paste_comes_back_as_it_was(blank, name):
    clone(blank, text := reference("reports", f"{name}.txt").read_text(), "--keep-pids")
    assert blank.ok("smi info") == text


def test_a_container_may_have_only_the_second_chip_of_a_card(blank):
    blank.ok("init --preset a3 --devices 4 --clock manual")
    lines = blank.ok("smi info").splitlines(keepends=True)
    clone(blank, text := "".join(lines[:6] + lines[9:]))
    assert blank.ok("smi info") == text
    assert [(d["card"], d["chip"]) for d in blank.json("info")["devices"]] == [
        (0, 1),
        (1, 0),
        (1, 1),
    ]


def test_a_310p_s_huge_pages_follow_its_memory(blank):
    blank.ok("init --preset 310p3-duo --clock manual")
    blank.ok("job start serve -i 1 --virtual --memory 8G")
    clone(blank, text := blank.ok("smi info"), "--keep-pids")
    assert "4096  / 4096" in text and blank.ok("smi info") == text
    blank.ok("job kill serve")
    assert "4096" not in blank.ok("smi info")
