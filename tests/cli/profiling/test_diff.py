import codecs
import copy
import json

import pytest

from tests.support import FIXTURES

SAMPLE = json.loads((FIXTURES / "formats/profile-history-1/profile-1.json").read_text())


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, operators=(("a", 1.0),), **totals):
    """A report with these operators' names and times."""
    report = copy.deepcopy(SAMPLE) | totals
    like = report["operators"][0]
    report["operators"] = [like | {"name": name, "time_ms": time} for name, time in operators]
    with open(name, "w") as file:
        json.dump(report, file)


def test_a_regression_fails_the_job_and_names_its_cause(blank):
    product = "profile matmul 2048x2048 2048x2048 --chip 910B3"
    good, bad = blank.json(f"{product} --label main"), blank.json(f"{product} --tiling 32,32,32")
    done = blank("--json profile diff main --max-slowdown 5%")
    assert (done.exit_code, done.json["passed"]) == (1, False)
    growth = 100 * (bad["time_ms"] / good["time_ms"] - 1)
    assert done.json["time_ms"]["change_percent"] == pytest.approx(growth)
    [op] = done.json["operators"]
    assert {"name": "tiling", "before": good["operators"][0]["tiling"], "after": "32x32x32"} in op[
        "differences"
    ]
    assert "-> 32x32x32" in blank.ok("profile diff")
    assert "pass" in blank.ok("profile diff last main --max-slowdown 0")


def test_the_same_model_twice_passes_the_strictest_limits(blank):
    for _ in range(2):
        blank.ok("profile resnet18 --chip 310P3 --no-advice")
    kinds = ("slowdown", "operator-slowdown", "memory-growth", "energy-growth")
    result = blank.json("profile diff", *(f"--max-{kind}=0" for kind in kinds))
    assert [each["passed"] for each in result["criteria"]] == [True] * 4
    assert (result["settings"], result["types"], result["operators"]) == ([], [], [])
    assert "No operator's time changed" in blank.ok("profile diff")


@pytest.mark.parametrize(
    ("option", "after"),
    [
        ("slowdown", {"time_ms": 1.05}),
        ("memory-growth", {"peak_memory_bytes": 1050}),
        ("energy-growth", {"energy_j": 1.05}),
        ("operator-slowdown", {"operators": [("a", 1.05)]}),
    ],
)
def test_each_limit_watches_its_own_figure_up_to_and_including_the_limit(blank, option, after):
    before = {"time_ms": 1.0, "peak_memory_bytes": 1000, "energy_j": 1.0}
    save("a.json", **before)
    save("b.json", **before | after)
    for limit, code in (("5", 0), (" 5.0 %", 0), ("4.99%", 1)):
        assert blank(f"profile diff a.json b.json --max-{option}", limit).exit_code == code
    others = {"slowdown", "memory-growth", "energy-growth", "operator-slowdown"} - {option}
    blank.ok("profile diff a.json b.json", *(f"--max-{other}=0" for other in others))


def test_growth_from_nothing_passes_no_limit(blank):
    save("a.json", [], time_ms=0)
    save("b.json")
    done = blank("profile diff a.json b.json --max-slowdown 1000")
    assert (done.exit_code, "grew from nothing" in done.stdout) == (1, True)


def test_operators_pair_by_name_and_repeats_by_order(blank):
    save("a.json", [("twin", 1), ("twin", 2), ("fused away", 3), ("\x1b[2J", 9)])
    save("b.json", [("new", 4), ("twin", 1), ("twin", 2.5), ("\x1b[2J", 8)])
    result = blank.json("profile diff a.json b.json")
    assert [(op["name"], op["status"]) for op in result["operators"]] == [
        ("new", "added"),
        ("fused away", "removed"),
        ("\x1b[2J", "faster"),
        ("twin", "slower"),
    ]
    assert result["unchanged_operators"] == 1
    assert "\x1b" not in blank.ok("profile diff a.json b.json --top 0")
    assert "twin" not in blank.ok("profile diff a.json b.json --top 3")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_that_windows_redirected_is_read(blank, tmp_path, encoding):
    text = json.dumps(SAMPLE, indent=1).replace("\n", "\r\n")
    (tmp_path / "a.json").write_bytes(codecs.encode(text, encoding))
    (tmp_path / "b.json").write_text(json.dumps(SAMPLE))
    shown = blank.json("profile show a.json")
    assert shown == blank.json("profile show b.json") and shown["time_ms"] == SAMPLE["time_ms"]


@pytest.mark.parametrize(
    ("content", "code"),
    [
        ("", "bad_profile"),
        ("[" * 100_000, "bad_profile"),
        ({"traceEvents": []}, "bad_profile"),
        ({"format_version": 2}, "newer_format"),
        ({"profiles": [{"format_version": 2}]}, "newer_format"),
        ({"profiles": [SAMPLE, SAMPLE]}, "several_profiles"),
        (SAMPLE | {"ranks": []}, "bad_profile"),
        (SAMPLE | {"time_ms": -1}, "bad_profile"),
        (SAMPLE | {"operators": [SAMPLE["operators"][0] | {"rank": 1}]}, "bad_profile"),
        (SAMPLE | {"operators": [SAMPLE["operators"][0] | {"time_ms": 0}]}, "bad_profile"),
    ],
    ids=range(10),
)
def test_a_bad_report_is_bad_input_and_never_a_pass(blank, tmp_path, content, code):
    (tmp_path / "a.json").write_text(content if isinstance(content, str) else json.dumps(content))
    assert blank.fails(2, "profile diff a.json a.json --max-slowdown 5")["code"] == code


def test_what_is_missing_or_mistyped_is_explained(blank):
    save("a.json")
    assert "holds 0" in blank.fails(3, "profile diff")["message"]
    assert "'b.json'" in blank.fails(3, "profile diff a.json b.json")["message"]
    # A shell variable that was not set.
    blank.fails(3, "profile diff a.json ''")
    for limit in ("nan", "-1", "5,5", "five", ""):
        assert (
            blank.fails(2, "profile diff a.json a.json --max-slowdown", limit)["code"]
            == "bad_percent"
        )
