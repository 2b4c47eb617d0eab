"""Records of real faults, in the forms that people keep them in."""

import json

import pytest

from npucli.drills.chaos.trace import read_trace
from npucli.errors import BadInput
from npucli.units import HOUR

EVENTS = [("a", 0, "start", "Fan"), ("b", 0.25, "start", "NIC"), ("a", 0.5, "end", "Fan")]
RECORDS = [
    {"node_id": n, "event_time": t, "event_type": f"fault_{e}", "fault_type": {"Desc": kind}}
    for n, t, e, kind in EVENTS
]
FORMS = [
    json.dumps(RECORDS, indent=1),
    json.dumps(RECORDS[::-1]),
    "\n".join(map(json.dumps, RECORDS)),
    "node_id,event_time,event_type,Desc\n"
    + "".join("{},{},fault_{},{}\n".format(*e) for e in EVENTS),
    "node,start,end,kind\na,2026-03-01 00:00,2026-03-01 12:00,Fan\nb,2026-03-01 06:00,,NIC\n",
    "Our faults\n\nHost;Start (days);End (days);Fault;Remark\na;0;0,5;Fan;x, y\nb;0,25;;NIC\n;;\n",
    "node\tstart\tduration\tkind\na\t13/03/2026 00:00\t12h\tFan\nb\t13/03/2026 06:00\t\tNIC\n",
    "Host name;Opened;Resolved;Reason\na;13.03.2026 00:00;13.03.2026 12:00;Fan\n"
    "b;13.03.2026 06:00;;NIC\n",
    "hostname,time,downtime_hours,type\na,1772323200,12,Fan\nb,1772344800,,NIC\n",
]


def read(tmp_path, text):
    (path := tmp_path / "faults").write_text(text)
    return read_trace(str(path))


@pytest.mark.parametrize("text", FORMS)
def test_each_form_gives_the_same_faults(tmp_path, text):
    found = [(each.node, each.start_us, each.end_us, each.kind) for each in read(tmp_path, text)]
    assert found == [("a", 0, 12 * HOUR, "Fan"), ("b", 6 * HOUR, None, "NIC")]


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("", "no column node"),
        ("[]", "no faults"),
        ('[{"node_id": "a"', "truncated"),
        ("node,start\na,1h", "no column end"),
        ("node,start,end\na,3,4", "line 2: 3 has no unit"),
        ("node,start,end\na,4h,3h", "ends before"),
        ("node,start,end\n,1h,3h", "names no node"),
        ("node,start,end\na,08:00,09:00", "no date"),
        ("node,start,end\na,1h,2026-01-01", "first fault's"),
        ("node,start,end\na,03/04/2026,04/05/2026", "day or the month"),
        ('node,start_h,end_h\na,"1,250","1,500"', "decimals or thousands"),
        ("node,event_time,event_type\na,1,fault_end", "has not started"),
        ("node,event_time,event_type\na,1,broke", "no type of event"),
    ],
)
def test_a_record_that_is_wrong_or_ambiguous_is_refused_with_the_cause(tmp_path, text, told):
    with pytest.raises(BadInput) as refusal:
        read(tmp_path, text)
    assert told in refusal.value.message


def test_a_kind_is_ours_an_events_the_traces_or_said_to_be_unknown(blank, tmp_path):
    kinds = ["Link Down", "80E01801", "fan", "gremlins"]
    rows = "".join(f"n{n},1h,2h,{kind},3\n" for n, kind in enumerate(kinds))
    (path := tmp_path / "faults.csv").write_text(f"node,start,end,kind,device\n{rows}")
    report = blank.json("chaos --trace", path)
    assert [f["kind"] for f in report["faults"]] == [
        "link-down",
        "0x80E01801",
        "overheat",
        "card-drop",
    ]
    assert {fault["device"] for fault in report["faults"]} == {3}
    assert (report["unknown_kinds"], report["nodes"], report["days"]) == (["gremlins"], 4, 1)
    assert "--nodes 4" in blank.fails(2, "chaos --nodes 3 --trace", path)["hint"]


def test_a_missing_column_is_told_with_those_that_are_there(tmp_path):
    with pytest.raises(BadInput, match="Its columns are: 'Host', 'Seen', 'End'"):
        read(tmp_path, "Host,Seen,End\na,1h,2h\n")
