"""Tokens, roles, and the requests that the daemon turns away."""

import json
import shutil

import pytest

from npucli.daemon import served
from npucli.server import Role, wire
from tests.serving import as_process
from tests.support import FIXTURES, Npu

# Written out, so that a role that is loosened by mistake fails here.
READS = ["info", "errors", "health", "log", "job list", "mem list", "clock", "check", "top"]
OPERATES = [
    "alloc 1M -i 1",
    "free --all -i 1",
    "job start j -i 1",
    "job kill j",
    "isolate -i 2",
    "reset -i 2 --yes",
    "fw-load -i 2",
    "repair fan -i 2",
    "set ecc on -i 2",
    "diag -i 2",
    "errors clear -i 2",
    "reboot --yes",
]
DIRECTS = [
    "inject ecc-correctable -i 3",
    "clock advance 1s",
    "clock set --speed 2",
    "log --kind cause",
    "snapshot save a",
    "snapshot list",
    "snapshot restore a --yes",
    "init --yes",
]


@pytest.fixture
def tokens(npu):
    names = {"reader": "rita", "operator": "omar", "director": "dana"}
    return {role: npu.ok(f"token add {name} --role {role}").strip() for role, name in names.items()}


@pytest.mark.parametrize(
    ("role", "allowed"),
    [("reader", READS), ("operator", READS + OPERATES), ("director", READS + OPERATES + DIRECTS)],
)
def test_each_role_is_refused_what_it_may_not_do(daemon, tokens, monkeypatch, role, allowed):
    monkeypatch.setenv("NPU_TOKEN", tokens[role])
    for command in READS + OPERATES + DIRECTS:
        if command in allowed:
            daemon.ok(command)
        else:
            assert daemon.fails(8, command)["code"] == "forbidden", command


def test_no_route_is_open_to_a_lesser_role(npu, daemon, tokens):
    before = npu.json("info"), npu.json("log")
    for route, operation in served.operations().items():
        assert daemon.http(route, {})[0] == 401
        for role in (role for role in Role if role < operation.role):
            status, reply = daemon.http(route, {}, token=tokens[role.name.lower()])
            assert (status, reply["error"]["code"]) == (403, "forbidden"), route
    assert (npu.json("info"), npu.json("log")) == before


def test_the_log_names_who_acted_and_hides_causes(npu, daemon, tokens):
    with daemon.server(tokens["director"]) as dana, daemon.server(tokens["operator"]) as omar:
        dana.faults.inject("bad-core", 3)
        omar.maintenance.isolate(3)
        assert [(e.actor, e.name) for e in omar.history.entries().entries[1:]] == [
            ("omar", "isolate")
        ]
        assert ("dana", "inject") in [(e.actor, e.name) for e in dana.history.entries().entries]
        assert omar.contexts.conditions(2).launch == omar.contexts.conditions(1).launch
        omar.maintenance.release(3)
        assert omar.contexts.conditions(3).launch == omar.contexts.conditions(1).launch
    assert "omar: isolated" in npu.ok("log")


def test_a_wrong_or_withdrawn_token_is_explained(npu, daemon, monkeypatch):
    daemon.ok("info")
    token = npu.ok("token add lead --role reader").strip()
    assert daemon.fails(8, "info")["code"] == "token_needed"
    for wrong in (token[:-1], "jeton\u00e9"):
        monkeypatch.setenv("NPU_TOKEN", wrong)
        assert daemon.fails(8, "info")["code"] == "bad_token"
    monkeypatch.setenv("NPU_TOKEN", token + "\r\n")
    daemon.ok("info")
    npu.ok("token remove LEAD")
    assert daemon.fails(8, "info")["code"] == "bad_token"
    monkeypatch.delenv("NPU_TOKEN")
    assert daemon.fails(8, "info")["code"] == "token_needed"


def test_tokens_are_kept_apart_and_never_in_the_clear(npu, daemon, tokens):
    stored = npu.state.with_name("server.db.tokens")
    assert stored.stat().st_mode & 0o077 == 0
    npu.ok("init --yes")
    assert [holder["name"] for holder in npu.json("token list")["tokens"]] == [
        "rita",
        "omar",
        "dana",
    ]
    assert tokens["reader"] not in stored.read_text() + npu.ok("token list")
    assert npu.fails(2, "token add Rita --role director")["code"] == "name_taken"
    assert "'omar'" in npu.fails(3, "token remove omer")["hint"]
    daemon.fails(2, "token add intruder --role director")


def test_the_first_format_of_the_token_file_opens(npu, daemon):
    stored = npu.state.with_name("server.db.tokens")
    shutil.copy(FIXTURES / "formats" / "tokens-1.json", stored)
    assert daemon.http("/v1/clock/read", {}, token="npu_sample")[0] == 200
    for text, code in ((json.dumps({"format": 2}), "tokens_newer"), ("{", "tokens_unreadable")):
        stored.write_text(text)
        assert npu.fails(8, "token add x --role reader")["code"] == code
        assert daemon.http("/v1/clock/read", {}, token="npu_sample")[1]["error"]["code"] == code
        assert stored.read_text() == text


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://example.com"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec_Fetch_Site": "cross-site"}, 403),
        ({"Host": "rebound.example.com:8082"}, 403),
        ({"Content_Type": "text/plain"}, 415),
        ({"Content_Type": "application/x-www-form-urlencoded"}, 415),
    ],
)
def test_a_web_page_cannot_drive_it(daemon, headers, status):
    assert (
        daemon.http("/v1/memory/allocate", {"device": 0, "size_bytes": 1}, **headers)[0] == status
    )
    assert daemon.json("mem list")["buffers"] == []
    if status == 403:
        assert daemon.http("/metrics", **headers)[0] == 403


def test_no_route_takes_a_path_or_a_pid(daemon, tmp_path):
    outside = tmp_path / "outside.toml"
    outside.write_text("secret")
    for route, body in (
        ("faults/inject", {"fault": str(outside), "devices": 0}),
        ("state/save_snapshot", {"name": "../escaped"}),
        ("state/restore_snapshot", {"name": str(daemon.state)}),
        ("memory/allocate", {"device": 0, "size_bytes": 1, "pid": 1}),
        ("contexts/open", {"device": 0}),
    ):
        status, reply = daemon.http(f"/v1/{route}", body)
        assert status == 400, route
        assert "secret" not in json.dumps(reply)
    names = {n for o in served.operations().values() for n in wire.form_of(o).signature.parameters}
    assert not [n for n in names if {*n.split("_")} & {"path", "file", "folder", "dir", "command"}]


def test_beyond_loopback_it_needs_tokens(npu):
    assert npu.fails(2, "serve --host 0.0.0.0 --port 0")["code"] == "token_needed"


def test_metrics_need_a_token_beyond_loopback(npu, tokens):
    from npucli.daemon.gate import Gate
    from npucli.daemon.tokens import Tokens
    from npucli.errors import StateError

    def gate(open_metrics):
        return Gate(Tokens(str(npu.state)), on_loopback=False, open_metrics=open_metrics)

    with pytest.raises(StateError, match="needs a token"):
        gate(False).admit_scrape({"Host": "localhost"})
    assert gate(False).admit_scrape({"Authorization": f"Bearer {tokens['reader']}"}).is_watching
    assert gate(True).admit_scrape({"Host": "lab"}).role is Role.READER
    with pytest.raises(StateError, match="needs a token"):
        gate(True).admit({"Host": "lab"})


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_https(npu, tmp_path, monkeypatch):
    import subprocess

    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=npu"
    make += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    npu.fails(2, "serve --port 0 --tls-cert", key, "--tls-key", cert)
    with as_process(npu.state, "--tls-cert", cert, "--tls-key", key) as daemon:
        assert "certificate" in daemon.fails(8, "info")["message"]
        monkeypatch.setenv("SSL_CERT_FILE", str(cert))
        assert daemon.json("info") == npu.json("info")


def test_tokens_say_whose_they_are_when_a_daemon_is_in_the_environment(daemon, monkeypatch):
    monkeypatch.setenv("NPU_SERVER", daemon.url)
    elsewhere = Npu("unused")
    elsewhere.options = []
    assert "NPU_SERVER does not apply" in elsewhere("token list").stderr
