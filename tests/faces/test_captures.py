"""Our text against real output. The captures are other people's, and are read where they lie."""

import random
import re

import pytest

from tests.faces.helpers import capture, clone, values

WHOLE = [
    "info_310P3duo_24.1.0.1_4card_idle",
    "info_310P3duo_25.5.1_idle",
    "info_910B1_25.5.0_8card_procs",
    "info_910B4_25.2.0_8card_1proc",
    "info_910PremiumA_23.0.rc2_8card_procs",
    "info_A3_24.1.rc3.3_8card_procs",
    "info_A3_25.2.0_2card_proc",
    "info_A3_26.1.1_8card_idle_wide",
]
# Cut, edited, or with their spaces changed.
IMPERFECT = [
    "info_310B4_23.0.0_alarm",
    "info_310_20.2.0",
    "info_310_21.0.3.1_head",
    "info_310_21.0.4",
    "info_910A_23.0.rc1_warning",
    "info_910A_24.1.RC2_manual",
    "info_910B2C_23.0.2.1_2card_proc",
    "info_910B3_24.1.0_8card_idle",
    "info_910B3_25.5.1_alarm_head",
    "info_910B4_wide_warning_hidden-hbm",
    "info_910ProB_23.0.rc1_1card_proc",
    "info_910ProB_24.1.0_8card_devices-only",
    "info_A3_26.0.rc1.b030_head",
]
DUO = "info_310P3duo_25.5.1_idle"
B1 = "info_910B1_25.5.0_8card_procs"


def start(npu, server):
    """A clone of a capture, or what some options of `init` make."""
    if server.startswith("info_"):
        assert clone(npu, capture(server), "--keep-pids").exit_code == 0
    else:
        npu.ok(f"init {server}")


@pytest.mark.parametrize("name", WHOLE)
def test_a_clone_prints_its_capture_byte_for_byte(blank, name):
    start(blank, name)
    assert blank.ok("smi info") == capture(name)
    blank.ok("clock advance 1d")
    assert blank.ok("smi info") == capture(name)
    blank.ok("check")


@pytest.mark.parametrize("name", WHOLE)
def test_the_built_in_layouts_give_the_same_without_the_capture_s_own(blank, name):
    # With its spaces lost, a paste gives its figures and nothing of its layout.
    assert clone(blank, re.sub(" +", " ", capture(name)), "--keep-pids").exit_code == 0
    assert blank.ok("smi info") == capture(name)


def redrawn(text, chance):
    """Another host's table in the same layout: other readings, each in its own columns."""
    chips, title, processes = text.partition("Process id")

    def put(pattern, choose, text):
        def fill(match):
            new = str(choose(match)).ljust(len(match[0]))
            return new if len(new) == len(match[0]) else match[0]

        return re.sub(pattern, fill, text)

    def used(match):
        total = min(int(match[1]), 99_999)
        return chance.choice([0, total, chance.randint(0, total)])

    healths = ["OK", "OK", "Warning", "Alarm", "Critical", "UNKNOWN"]
    chips = put(r"OK {7}", lambda _: chance.choice(healths), chips)
    chips = put(r"(?<=\| )\d+\.\d  +", lambda _: chance.randint(0, 7000) / 10, chips)
    chips = put(r"(?<=  )\d\d   +(?=\d+ */)", lambda _: chance.randint(-9, 125), chips)
    chips = put(
        r"(?<=\.\d  \| )\d+  +|(?<=\.\d    \| )\d+  +", lambda _: chance.choice([0, 7, 100]), chips
    )
    chips = put(r"\d+ *(?=/ (\d+))", used, chips)
    processes = put(r"(?m)(?<=\| )\d+ +(?=\|$)", lambda _: chance.randint(0, 70_000), processes)
    return chips + title + processes


@pytest.mark.slow
@pytest.mark.parametrize("name", WHOLE)
def test_other_readings_in_a_capture_s_layout_come_back_too(blank, name):
    for seed in range(8):
        text = redrawn(capture(name), random.Random(seed))
        assert text != capture(name)
        result = clone(blank, text, "--keep-pids")
        assert result.exit_code == 0, result.stderr
        assert blank.ok("smi info") == text
        blank.ok("check")


@pytest.mark.slow
@pytest.mark.parametrize("name", IMPERFECT)
@pytest.mark.parametrize("spaced", [True, False], ids=["as pasted", "spaces lost"])
def test_a_clone_of_an_imperfect_capture_has_all_of_its_rows(blank, name, spaced):
    def rows(text):
        return [line.split() for line in text.splitlines() if re.match(r"\| [0-9]", line)]

    text = capture(name)
    assert clone(blank, text if spaced else re.sub(" +", " ", text), "--keep-pids").exit_code == 0
    assert rows(blank.ok("smi info")) == rows(text)
    blank.ok("check")


@pytest.mark.parametrize(
    ("name", "server", "arguments", "code"),
    [
        ("list_910B1_25.5.0", B1, "info -l", 0),
        ("map_910B1_25.5.0", B1, "info -m", 0),
        ("product_310P3duo_card", DUO, "info -t product -i 2944", 0),
        ("help_info_23.0.rc2", "--driver-version 23.0.rc2", "info -h", 0),
        ("version_24.1.rc2", "--driver-version 24.1.rc2", "-v", 0),
        ("topo_910B_8card", B1, "info -t topo", 0),
        ("err_missing-card-id_26.1.1", "--driver-version 26.1.1", "info -t usages", 215),
        ("err_unsupported-topo", "--preset 310", "info -t topo", 0),
    ],
)
def test_text_that_has_no_readings_is_the_same(blank, name, server, arguments, code):
    start(blank, server)
    result = blank(f"smi {arguments}")
    assert (result.stdout, result.exit_code) == (capture(name), code)


@pytest.mark.parametrize(
    ("name", "server", "arguments"),
    [
        ("help_top", "", "-h"),
        ("err_bad-type", "", "info -t nothing"),
        ("err_invalid-card", "", "info -i 9 -t board"),
        ("topo_910B1_23.0.rc2", "--preset 910b1 --driver-version 23.0.rc2", "info -t topo"),
    ],
)
def test_text_that_was_cut_or_indented_starts_the_same(blank, name, server, arguments):
    start(blank, server)
    expected = [line.strip() for line in capture(name).splitlines()]
    lines = [line.strip() for line in blank(f"smi {arguments}").stdout.splitlines()]
    assert lines[: len(expected)] == expected


def test_the_busy_message_is_the_same(npu):
    npu.ok("inject device-busy -i 0")
    assert npu("smi info").stdout == capture("err_dcmi-8020")


def keys(text):
    """Each line as far as its value. Most pastes have turned the leading TAB into spaces."""
    return [re.sub(r"(?<= : ).*", "", line) for line in text.splitlines()]


def with_tabs(text):
    return re.sub(r"(?m)^[ \t]*(?=[A-Z])", "\t", text)


@pytest.mark.parametrize(
    ("name", "server", "card"),
    [
        *((f"{kind}_310P3duo_card", DUO, "2944") for kind in ("board", "common", "health")),
        *((f"{kind}_310P3duo_card", DUO, "2944") for kind in ("memory", "power", "usages")),
        *((f"{kind}_910A_card", "--preset 910a", "0") for kind in ("board", "ecc", "usages")),
        *((f"{kind}_910B_card_25.5.1", "", "0") for kind in ("board", "power", "temp", "usages")),
        ("board_910A_chip", "--preset 910a", "0 -c 0"),
        ("board_910B1_chip_25.5.0", B1, "0 -c 0"),
        ("usages_910B1_chip_25.5.0", B1, "0 -c 0"),
        ("usages_910B1_card_23.0.rc2", "--driver-version 23.0.rc2", "0"),
        ("common_910B1_card", B1, "1"),
        ("common_910B_card_busy", "--busy --virtual", "7"),
        ("health_910A_chip_ok", "--preset 910a", "0 -c 0"),
        ("memory_910B4_card", "--preset 910b4", "1"),
        ("memory_910B_chip", "", "1 -c 0"),
    ],
)
def test_queries_have_the_same_keys_order_and_spacing(blank, name, server, card):
    start(blank, server)
    answer = blank.ok(f"smi info -t {name.partition('_')[0]} -i {card}")
    assert keys(answer) == keys(with_tabs(capture(name)))


def test_an_a3_names_itself_as_build_scripts_expect(blank):
    start(blank, "--preset a3")
    assert blank.ok("smi info -t board -i 0 -c 0").startswith(
        with_tabs(capture("board_A3_chip_head"))
    )
    lines = [line.rstrip() for line in blank.ok("smi info -m").splitlines()]
    title, _, *rows = capture("map_A3_head").splitlines()
    assert lines[: len(rows) + 1] == [title, *rows]


def test_rates_round_down_as_on_the_host_that_was_cloned(blank):
    start(blank, B1)
    assert values(blank.ok("smi info -t usages -i 1"))["HBM Usage Rate(%)"] == "91"


def test_processes_are_listed_the_same(blank):
    text = capture(B1).replace("365609        | VLLMEngineCor            | 54733", "{}")
    rows = "283779 | python | 106 |\n| 4 0 | 286734 | VLLMWorker_TP | 55536"
    assert clone(blank, text.format(rows), "--keep-pids").exit_code == 0
    assert blank.ok("smi info -t proc-mem -i 4") == with_tabs(capture("proc-mem_910B_card"))


def test_pasted_codes_come_back_in_the_same_form(blank):
    health = capture("health_910A_chip_alarm")
    table = capture("info_910A_23.0.rc1_warning").replace("Warning", "Alarm  ", 1)
    assert clone(blank, table + health).exit_code == 0
    answer = blank.ok("smi info -t health -i 0 -c 0")
    assert keys(answer) == keys(health)
    assert answer.splitlines()[:2] == health.splitlines()[:2]


def test_watch_has_the_same_columns(blank):
    start(blank, "")
    with blank.spawn("smi info watch") as watching:
        title, row = watching.stdout.readline(), watching.stdout.readline()
        watching.kill()
    real_title, real_row, *_ = capture("watch_910B3").splitlines()
    assert title.rstrip() == real_title
    starts = [[word.start() for word in re.finditer(r"\S+", line)] for line in (row, real_row)]
    assert starts[0] == starts[1]
