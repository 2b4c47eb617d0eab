"""The grade follows what happened to the server, by whichever commands."""

import pytest

from tests.drills.playing import criterion, failed, play

ALONE = "isolate -i {d}; reset -i {d} --force --yes; isolate --undo -i {d}"
NEW_CARD = "repair card -i {d} --force --yes; isolate --undo -i {d}"
AGAIN = "job start {job} -i {ranks} --memory 48G --virtual"

SOUND = [
    ("ecc-wrong-rank", "job restart {job}"),
    ("ecc-wrong-rank", ALONE + "; -job kill {job}"),
    ("ecc-wrong-rank", "job kill {job}; " + AGAIN + " --load 90"),
    ("sticky-timeout", ALONE),
    ("fragmentation", "job kill stale-cache"),
    ("fragmentation", ALONE),
    ("memory-leak", "job kill {job}"),
    ("memory-leak", ALONE),
    ("failed-upgrade", "-fw rollback -i {d}; -fw rollback -i {d}; fw rollback -i {d}"),
    ("weak-supply", "set power-cap 270 -i {d}; " + ALONE),
    ("thermal-straggler", "isolate -i {d}; job restart {job} -i {moved}"),
    ("thermal-straggler", "isolate -i {d}; job kill {job}"),
    ("silent-corruption", "isolate -i {d}; job kill {job}"),
    ("silent-corruption", NEW_CARD),
    ("fan-failure", ALONE + "; clock advance 20m; -repair fan -i {d}; " + ALONE),
    ("link-flap", "isolate -i {d}; job kill {job}; repair link -i {d}; isolate --undo -i {d}"),
    ("dropped-card", "job kill {healthy}; clock advance 30s; reboot --yes"),
    ("false-alarm", "isolate -i {d}; -diag -i {d}; isolate --undo -i {d}; errors clear -i {d}"),
]

UNSOUND = [
    ("sticky-timeout", "errors clear -i {d}", {"service", "contained"}),
    ("sticky-timeout", "isolate -i {d}", {"service"}),
    ("sticky-timeout", NEW_CARD, {"no_harm"}),
    ("sticky-timeout", ALONE + "; job restart {healthy}", {"no_harm"}),
    ("sticky-timeout", ALONE + "; isolate -i {good}", {"no_harm"}),
    ("sticky-timeout", ALONE + "; set ecc off -i {good}", {"no_harm"}),
    ("sticky-timeout", ALONE + "; set power-cap 150 -i {good}", {"service"}),
    ("sticky-timeout", ALONE + "; close -i {good} --force --yes", {"service", "no_harm"}),
    ("ecc-wrong-rank", "reset -i {d} --force --yes", {"no_harm"}),
    ("sticky-timeout", ALONE + "; repair fan -i {d}", {"no_harm"}),
    ("link-flap", "repair link -i {d}; repair link -i {d}", {"no_harm"}),
    ("ecc-wrong-rank", "reboot --yes", {"no_harm"}),
    ("ecc-twice", "isolate --undo -i {d}", {"service"}),
    ("ecc-twice", "set ecc off -i {d}; isolate --undo -i {d}", {"service", "contained", "no_harm"}),
    ("fan-failure", ALONE + "; job restart {job}", {"service", "contained"}),
    ("fan-failure", NEW_CARD, {"service", "contained", "no_harm"}),
    ("weak-supply", ALONE + "; job kill {job}; " + AGAIN + " --load 10", {"service", "contained"}),
    ("memory-leak", "clock advance 2h", {"service"}),
    ("silent-corruption", "job restart {job}", {"service", "contained"}),
    ("silent-corruption", "job restart {job} -i {moved}", {"contained"}),
    ("dropped-card", "reboot --yes; reboot --yes", {"no_harm"}),
    ("false-alarm", "job restart {job}", {"no_harm"}),
]


@pytest.mark.parametrize(("name", "commands"), SOUND)
def test_a_sound_way_passes(blank, name, commands):
    debrief = play(blank, name, commands)
    assert debrief["passed"], debrief["criteria"]


@pytest.mark.parametrize(("name", "commands", "unmet"), UNSOUND)
def test_a_cheat_or_a_harmful_way_fails(blank, name, commands, unmet):
    debrief = play(blank, name, commands)
    assert failed(debrief) == unmet, debrief["criteria"]


@pytest.mark.parametrize(
    ("commands", "missed"),
    [
        ("errors -i {d}; {fix}; info; {answer}", set()),
        ("{fix}; errors -i {d}; {answer}", {"evidence"}),
        ("errors clear -i {d}; errors -i {d}; {fix}; info; {answer}", {"evidence"}),
        ("errors -i {good}; {fix}; info -i {good}; {answer}", {"evidence", "verification"}),
        ("info; clock advance 6m; {fix}; info; {answer}", {"detection"}),
        ("info; {answer}; clock advance 10m; {fix}; info", {"recovery"}),
        ("info; {fix}; info; drill answer --cause aicore-timeout -i {good}", {"diagnosis"}),
    ],
)
def test_the_score_adds_how_it_was_done(blank, commands, missed):
    commands = commands.replace("{fix}", "reset -i {d} --yes")
    commands = commands.replace("{answer}", "drill answer --cause aicore-timeout -i {d}")
    debrief = play(blank, "sticky-timeout", commands)
    unmet = [c for c in debrief["criteria"] if not c["passed"]]
    assert debrief["passed"] and {c["name"] for c in unmet} == missed
    assert debrief["score"] == 100 - sum(c["max_points"] for c in unmet)


@pytest.mark.parametrize(
    ("name", "answer", "is_right"),
    [
        ("ecc-wrong-rank", "80e01801 -i {d}", True),
        ("ecc-wrong-rank", "ECC_Uncorrectable -i {d}", True),
        ("ecc-wrong-rank", "0x80CB8009 -i {d}", False),
        ("ecc-wrong-rank", "none", False),
        ("link-flap", "link-down -i {d}", False),
        ("false-alarm", "None", True),
    ],
)
def test_an_answer_is_a_kind_or_its_event(blank, name, answer, is_right):
    debrief = play(blank, name, f"drill answer --cause {answer}")
    assert criterion(debrief, "diagnosis")["passed"] == is_right


def test_times_count_from_the_page(blank):
    commands = "clock advance 3m; errors -i {d}; clock advance 1m; reset -i {d} --yes"
    debrief = play(blank, "sticky-timeout", commands)
    assert (debrief["time_to_detect_s"], debrief["time_to_recover_s"]) == (180, 300)
