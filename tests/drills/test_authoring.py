"""Drill files and incident CSVs, as people bring them."""

import itertools
import re
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npucli.catalog import presets
from npucli.catalog.events import load_catalogue
from npucli.catalog.toml import Document
from npucli.drills.runbook import runner
from npucli.drills.scenario import incident_csv
from npucli.drills.scenario.plan import Drill
from npucli.errors import BadInput
from tests.support import FIXTURES, ROOT, reference

SAMPLE = FIXTURES / "formats" / "drill-1.toml"
EVENTS = FIXTURES / "formats" / "incident-1.csv"
TEXT, CSV = SAMPLE.read_text(), EVENTS.read_text()
SERVER = presets.define(presets.load_preset())


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(text, name="mine.toml", encoding="utf-8"):
    with open(name, "w", encoding=encoding, newline="") as file:
        file.write(text)
    return name


def test_the_first_format_still_plays(blank):
    report = blank.json("drill validate --seeds 1", SAMPLE)
    assert (report["passed"], report["warnings"]) == (True, [])


def test_a_new_drill_is_valid_and_replaces_nothing(blank):
    blank.ok("drill new mine")
    assert blank.json("drill validate mine.toml --seeds 1")["warnings"] == []
    assert blank.fails(2, "drill new mine")["code"] == "name_taken"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (TEXT.replace("\n", "\r\n"), "utf-8-sig"),
        (TEXT, "utf-16"),
        (re.sub(r"(?m)^(\w+) =", lambda key: f"  {key[1].upper()}\t=", TEXT), "utf-8"),
        (TEXT.replace('"fw-hang"', '" FW-Hang "').replace('"isolate"', '"Isolate"'), "utf-8"),
    ],
    ids=["bom-crlf", "utf-16", "keys", "values"],
)
def test_the_way_it_was_saved_changes_nothing(text, encoding):
    plan, same = Drill.load(saved(text, encoding=encoding)).plan(0), Drill.load(str(SAMPLE)).plan(0)
    assert (plan.jobs, plan.faults, plan.solution) == (same.jobs, same.faults, same.solution)


@pytest.mark.parametrize(
    ("right", "wrong", "key", "advice"),
    [
        ("briefing =", "breifing =", "breifing", "briefing"),
        ('kind = "fw-hang"', 'kind = "fw-hag"', "fault[1].kind", "fw-hang"),
        ('variant = "spike"', 'variant = "spik"', "fault[2].variant", "spike"),
        ('job = "serving"', 'job = "servng"', "fault[2].job", "serving"),
        ('jitter = "2m"', 'jitter = "soon"', "fault[1].jitter", "5m"),
        ("ranks = 2", "ranks = 3", "job[2].ranks", "0 to 7"),
        ('memory = "48G"', 'memory = "480G"', "job[1].memory", "less"),
        ('{ do = "reset" }', '{ do = "rest" }', "solution[3].do", "reset"),
        ('{ do = "reset" }', '{ do = "wait" }', "solution[3].do", "5m"),
        ('{ do = "reset" }', '{ do = "kill", job = "trainng" }', "solution[3].job", "training"),
        ('{ do = "reset" }', '{ do = "reset", run = "true" }', "solution[3].run", "keys"),
        ('preset = "910b3"', 'preset = "910b33"', "server.preset", "910b3"),
        ("format = 1", "format = 2", "format", "Upgrade"),
    ],
)
def test_a_mistake_is_named_by_its_line_and_key(blank, right, wrong, key, advice):
    line = TEXT[: TEXT.index(right)].count("\n") + 1
    error = blank.fails(2, "drill validate", saved(TEXT.replace(right, wrong)))
    assert error["message"].startswith(f"mine.toml, line {line}, {key}: ")
    assert advice in error["hint"]


def test_validation_plays_the_drill(blank):
    result = blank("drill validate", saved(TEXT.replace('{ do = "reset" },', "")))
    assert result.exit_code == 1 and "its solution fails" in result.stdout
    easy = saved(TEXT.replace('"fw-hang"', '"job-crash"').replace('{ do = "reset" },', ""))
    assert "nothing done" in blank.json("drill validate --seeds 1", easy)["warnings"][0]


VALUES = ["0", "-1", "7", "99", "1e3", "true", '""', '"0s"', '"30d"', '"a3"', "[]", "[0, 0]", "{}"]
KEYS = ["count", "device", "devices", "for", "after", "permanent", "ranks", "noise", "chip", "job"]


@pytest.mark.parametrize("examples", [40, pytest.param(1500, marks=pytest.mark.slow)])
def test_a_damaged_drill_is_refused_or_plays(examples):
    lines = TEXT.splitlines()
    change = st.tuples(
        st.integers(0, len(lines) - 1), st.sampled_from([None, *KEYS]), st.sampled_from(VALUES)
    )

    @settings(max_examples=examples)
    @given(st.lists(change, min_size=1, max_size=2))
    def attempt(changes):
        changed = list(lines)
        for line, key, value in changes:
            own = changed[line].partition("=")[0]
            changed[line] = f"{changed[line]}\n{key} = {value}" if key else f"{own}= {value}"
        with suppress(BadInput):
            runner.run_solution(Drill(Document("\n".join(changed), "mine.toml")).plan(0))

    attempt()


# From an incident


def events_of(text, encoding="utf-8"):
    found = incident_csv.read_events(saved(text, "events.csv", encoding), SERVER)
    return [((o.time_us - found[0].time_us) // 10**6, o.device, o.event.id) for o in found]


def three(header, *times):
    """The sample's events, at times that are written in another way."""
    rows = (row.partition(",")[2] for row in CSV.splitlines())
    return "".join(f"{time},{row}\n" for time, row in zip((header, *times), rows, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        "\ufeff" + CSV.upper().replace("\n", " \r\n\r\n").replace(",", " ; "),
        "Incident 12\nsep=,\n" + CSV.replace("event_id", "Error Code").replace(",3,", ",3.0,"),
        CSV.partition("\n")[2].replace("0x", "").replace(",", "\t"),
        CSV.replace("2026-03-14 0", "2026/3/14 "),
        CSV.replace("2026-03-14 ", ""),
        "event,note,card,time\n812E4E00,late,6,8m35s\n80E01801,,3,0\n80CB8009,,1,+8s",
        CSV.replace("2026-03-14", "04/03/2026"),
        CSV.replace("2026-03-14 02", "Mar 14 2")
        .replace(",3", " PM,3")
        .replace(",1", " pm,1")
        .replace(",6", "PM,6"),
        CSV.replace("14 02", "14-02")
        .replace("5,3", "5.000.000,3")
        .replace("3,1", "3.000.000,1")
        .replace("0,6", "0.000.000,6"),
        three("time", "1773454265000", "1773454273000", "1773454780000"),
        three(
            "time", "2026-03-14T10:11:05+08:00", "2026-03-14T02:11:13Z", "2026-03-14 02:19:40 UTC"
        ),
        three("time", "12:59:59 PM", "1:00:07 PM", "1:08:34 PM"),
        three("date,time", "2026-03-14,23:59:59", "2026-03-15,0:00:07", "2026-03-15,00:08:34"),
        three("Time,Event Date", "23:59:59,3/31/26", "00:00:07,4/1/26", "00:08:34,4/1/26"),
        three(
            "date,time", "31.03.2026,23:59:59", "01.04.2026 00:00:00,0:00:07", "1.4.2026,0:08:34"
        ),
        three(
            "日期,时间",
            "2026年3月14日,下午11:59:59",
            "2026年3月15日,上午12:00:07",
            "2026/3/15,0:08:34",
        ),
    ],
    ids=itertools.count(),
)
def test_events_are_read_however_they_were_typed(text):
    assert events_of(text) == [(0, 3, 0x80E01801), (8, 1, 0x80CB8009), (515, 6, 0x812E4E00)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CSV.replace("device", "devise"), "line 1: there is no column device"),
        (CSV.replace(",6,", ",8,"), "line 4: The server has no device '8'"),
        (CSV.replace("0x80CB8009", "0x80CB8"), "line 3: '0x80CB8' is no event"),
        (
            three("time", "03/04/2026 1:00", "04/04/2026 1:00", "04/04/2026 2:00"),
            "day or the month",
        ),
        (
            three("time", "13/04/2026 1:00", "04/14/2026 1:00", "04/14/2026 2:00"),
            "day or the month",
        ),
        (three("date,time", "2026-03-14,1:00", ",1:05", ",1:09"), "line 3: Its time is a time of"),
        (
            three("date,time", "2026-03-14,0.09", "2026-03-15,0.1", ","),
            "'0.09' is not a time of day",
        ),
        (three("date,Time (UTC)", *["2026-03-14,1:00"] * 3), "may hold the time of day"),
        (three("time", "2026-03-14 1:00+08:00", *["2026-03-14 1:00"] * 2), "with a zone"),
        (three("time", "11:05.0", "11:13.0", "19:40.0"), "line 2: '11:05.0' is not a time"),
        (CSV.replace("2026-03-14 02:19:40", "02:19"), "line 4: Its time is a time of day"),
        ("23:58,0,80E01801\n00:03,0,80E01801", "midnight"),
        ("46095.091,0,80E01801", "count of days"),
        ("0,0,80E01801\n" * 401, "1 to 400"),
        ("", "0 events"),
    ],
    ids=lambda value: value[-20:],
)
def test_events_that_could_be_misread_are_refused(text, cause):
    with pytest.raises(BadInput, match=re.escape(cause)):
        events_of(text)


@given(st.integers(0, len(CSV)), st.integers(0, 12), st.text('0159.:-+/,;"\n\0 xTe٣', max_size=12))
def test_damaged_events_are_read_or_refused(place, length, junk):
    with suppress(BadInput):
        assert events_of(CSV[:place] + junk + CSV[place + length :])


def test_last_weeks_incident_becomes_a_drill_on_the_same_server(npu):
    npu.ok("init --preset 910b4 --devices 8 --busy --virtual --clock manual --yes")
    saved(npu.ok("smi info"), "host.txt")
    npu.ok("drill new last-week --from-smi host.txt --events", EVENTS)
    debrief = npu.json("drill run last-week.toml --solution")
    real = [(cause["device"], cause["offset_s"]) for cause in debrief["causes"]]
    assert real == [(3, 0), (1, 8), (6, 515)]
    assert Drill.load("last-week.toml").plan(0).definition.chip.name == "910B4"
    assert npu("drill run last-week.toml --no-sandbox -- true").exit_code == 1


@pytest.mark.slow
def test_every_real_capture_gives_a_drill_that_can_be_won(blank):
    for capture in sorted(reference("npu-smi", "captures").glob("info_*")):
        blank.ok("drill new host --force --from-smi", capture)
        assert blank.json("drill validate host.toml --seeds 1")["warnings"] == [], capture.name


@pytest.mark.slow
def test_every_event_gives_a_drill_that_can_be_won(blank):
    for event in load_catalogue().event:
        if not event.name.startswith("DDR_"):
            blank.ok("drill new one --force --events", saved(f"0,2,{event.name}", "one.csv"))
            assert blank.json("drill validate one.toml --seeds 1")["passed"], event.name


def test_a_new_file_explains_every_key(blank, tmp_path):
    from npucli.drills.scenario import schema

    blank.ok("drill new", path := tmp_path / "mine.toml")
    manual = path.read_text() + (ROOT / "docs" / "kubernetes.md").read_text()
    tables = ("Scenario", "Site", "JobEntry", "FaultEntry", "Grading", "Condition", "Step")
    tables += ("Kubernetes", "Tickets")
    fields = {name for table in tables for name in getattr(schema, table).__struct_fields__}
    keys = {name.removesuffix("_us").removesuffix("_bytes") for name in fields}
    words = {*keys, *schema.Action.__args__, *schema.Evidence.__args__, *schema.EndState.__args__}
    assert [word for word in words if not re.search(rf"`\[*{word}\]*`", manual)] == []


def test_validate_warns_of_any_drill_that_doing_nothing_passes(blank):
    assert "nothing done" in blank.json("drill validate false-alarm --seeds 1")["warnings"][0]
    assert blank.json("drill validate memory-leak --seeds 1")["warnings"] == []
