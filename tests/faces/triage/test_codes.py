"""`npu errors decode` on one code, against the vendor's tables."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npucli.catalog.log_messages import load_messages
from npucli.catalog.runtime_codes import ACL_NAMES
from npucli.catalog.software_codes import find_software_code, kinds
from npucli.faces.triage.clues import read_code
from npucli.faces.triage.logs import Log, typed_log
from npucli.faces.triage.verdict import judge_code, judge_logs
from tests.support import reference


def rows(name):
    with reference("faults", name).open() as file:
        return list(csv.DictReader(file))


def test_every_listed_event_id_has_its_handling_level():
    listed = rows("handling.csv")
    assert len(listed) == 802
    for row in listed:
        digits = row["event_id"]
        for text in (digits, digits[2:], digits.lower()):
            verdict = judge_code(read_code(text))
            assert (verdict.known, verdict.handling) == (True, row["handling"]), text


def test_every_software_code_has_its_family_and_name_alone_and_in_a_log():
    listed = [row for row in rows("runtime-codes.csv") if "?" not in row["code"]]
    for row in listed:
        (match,) = judge_code(read_code(row["code"])).matches
        assert (match.known, match.family) == (True, row["family"]), row
        assert row["name"] in (match.name, "")
    log = "\n".join(f"it failed, error code is {row['code']}: why" for row in listed)
    found = judge_logs([Log("job.log", io.BytesIO(log.encode()))]).matches
    assert {match.text for match in found} == {row["code"] for row in listed}


def test_every_form_of_code_is_given_its_family():
    for row in rows("runtime-codes.csv"):
        if "?" in row["code"]:
            code = find_software_code(
                row["code"].replace("?", "1" if "ERR" in row["code"] else "7")
            )
            assert code.family == row["family"].removeprefix("rule-") or code.family == "aclnn"


def test_the_catalogues_agree():
    assert {message.kind for message in load_messages().values()} <= kinds().keys()
    for code, name in ACL_NAMES.items():
        assert find_software_code(str(code)).name == f"ACL_ERROR_RT_{name}"


@pytest.mark.parametrize(
    ("code", "named", "step"),
    [
        ("507054", "HBM_MULTI_BIT_ECC_ERROR", "80E01801"),
        ("acl_error_rt_memory_allocation", "207001", "npu mem list"),
        ("561000", "ACLNN_ERR_INNER", "plog"),
        ("161002", "ACLNN_ERR_PARAM_INVALID", "type or shape"),
        ("E19010", "converter", "plugin"),
        ("E17777", "converter", "model"),
        ("ERR01002", "OPS TYPE", "whole log"),
        ("ei0002", "collective", "other ranks"),
        ("-8020", "container", "npu info"),
    ],
)
def test_a_software_code_is_named_and_has_no_severity(blank, code, named, step):
    decoded = blank.json("errors decode", code)
    assert (decoded["known"], decoded["severity"], decoded["handling"]) == (True, None, None)
    assert named in decoded["verdict"] and step in decoded["advice"]


@pytest.mark.parametrize(
    "code",
    [
        "0x800000",
        "640221",
        "123456",
        "507999",
        "0",
        "80E01803",
        "A6FFFFF1",
        "XY123",
        "17503252446734",
    ],
)
def test_what_is_unknown_gets_no_reassurance(blank, code):
    decoded = blank.json("errors decode", code)
    assert (decoded["known"], decoded["severity"], decoded["handling"]) == (False, None, None)
    assert decoded["blame"] is None and "cannot say" in blank.ok("errors decode", code)


def test_an_id_known_only_by_its_handling_has_no_severity(blank):
    decoded = blank.json("errors decode 80CB8001")
    assert (decoded["handling"], decoded["severity"]) == ("RestartNPU", None)
    assert "vector core" in decoded["description"]
    assert blank.json("errors decode", decoded["name"])["event_id"] == "0x80CB8001"
    assert len(blank.json("errors codes")["errors"]) > 800


@settings(max_examples=100)
@given(st.text(max_size=40) | st.text("0123456789 xXeEZRr:[]=-_", max_size=40))
def test_any_text_gets_a_verdict(text):
    clue = read_code(text)
    assert (judge_code(clue) if clue else judge_logs([typed_log(text)])).verdict
