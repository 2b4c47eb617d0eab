"""The routes as a client in another language meets them, and the errors of reaching a daemon."""

import json
import socket
import sys
import threading

import pytest
from openapi_schema_validator import OAS31Validator
from openapi_spec_validator import validate

from npucli.daemon import served
from npucli.server import wire
from tests.support import Npu


@pytest.mark.slow
def test_the_openapi_document_is_valid(daemon):
    validate(daemon.http("/v1/openapi.json")[1])


def test_replies_match_the_openapi_document(daemon):
    document = daemon.http("/v1/openapi.json")[1]
    assert set(served.operations()) < set(document["paths"])
    for route, body in (
        ("/v1/faults/inject", {"fault": "ecc-uncorrectable", "devices": {"card": 1}}),
        ("/v1/memory/allocate", {"device": 0, "size_bytes": 4096}),
        ("/v1/memory/write", {"handle": "buf-1", "offset": 0, "data": "aGk="}),
        ("/v1/devices/info", {}),
        ("/v1/errors/query", {"devices": [1]}),
    ):
        status, reply = daemon.http(route, body)
        assert status == 200
        described = document["paths"][route]["post"]
        for part, value in (
            (described["requestBody"], body),
            (described["responses"]["200"], reply),
        ):
            schema = part["content"]["application/json"]["schema"]
            OAS31Validator(schema | {"components": document["components"]}).validate(value)
    assert daemon.ok("mem read buf-1 --size 2") == "hi"


@pytest.mark.parametrize(
    ("route", "body", "status", "said"),
    [
        ("memory/allocate", b"{", 400, "not JSON"),
        ("memory/allocate", b"\xff", 400, "not JSON"),
        ("memory/allocate", b"{\xff}", 400, "UTF-8"),
        ("maintenance/reset", {"devices": {"card": 0, "chipid": 1}}, 400, "mean 'chip_id'"),
        ("memory/allocate", [], 400, "Expected `object`"),
        ("memory/allocate", {"device": 0}, 400, "size_bytes"),
        ("memory/allocate", {"device": 0, "size_bytes": "1G"}, 400, "size_bytes"),
        ("memory/allocate", {"device": 0, "size_byte": 1}, 400, "Did you mean 'size_bytes'"),
        ("memory/allocate", {"device": 9, "size_bytes": 1}, 404, "no device 9"),
        ("memory/allocate", {"device": 0, "size_bytes": 1 << 50}, 409, "is full"),
        ("history/entries", {"after": 1 << 63}, 400, "too large"),
        ("memory/alocate", {}, 404, "/v1/memory/allocate"),
        ("memory/allocate", None, 405, "POST"),
        ("events?after=x", None, 400, "number"),
    ],
)
def test_a_bad_request_is_explained(daemon, route, body, status, said):
    answered, reply = daemon.http(f"/v1/{route}", body)
    assert answered == status
    assert said in reply["error"]["message"] + reply["error"]["hint"]


def test_a_body_as_windows_saves_it(daemon):
    body = '\ufeff {\r\n "device": 0, "size_bytes": 1, "name": "{}"\r\n}\r\n'.encode()
    assert daemon.http("/v1/memory/allocate", body)[1]["result"]["name"] == "{}"


def test_a_body_has_a_limit(daemon):
    status, reply = daemon.http("/v1/memory/write", b"", Content_Length=wire.MAX_BODY_BYTES + 1)
    assert (status, reply["error"]["code"]) == (413, "body_too_large")
    assert "64 MiB" in reply["error"]["message"]


def test_a_large_buffer_crosses_in_parts(npu, daemon, monkeypatch):
    monkeypatch.setattr(wire, "MAX_PART_BYTES", 1000)
    data = bytes(range(251)) * 10
    handle = npu.ok("alloc 3000").strip()
    daemon.fails(2, f"mem write {handle} --offset 1000", input=data)
    assert npu(f"mem read {handle}").stdout_bytes == bytes(3000)
    assert daemon.json(f"mem write {handle} --offset 7", input=data)["size_bytes"] == len(data)
    assert daemon(f"mem read {handle}").stdout_bytes == (bytes(7) + data).ljust(3000, b"\0")


def events(response):
    event = {}
    while line := response.readline().decode():
        if line == "\n" and event:
            yield event["event"], json.loads(event["data"])
            event = {}
        elif line[0].isalpha():
            name, _, event[name] = line.strip().partition(": ")


def test_events_stream_resume_and_follow_a_new_server(npu, daemon):
    token = npu.ok("token add rita --role reader").strip()
    npu.ok("isolate -i 1")
    connection = daemon.connect()
    headers = {"Authorization": f"Bearer {token}", "Last-Event-ID": "1"}
    connection.request("GET", "/v1/events", headers=headers)
    stream = events(connection.getresponse())
    assert next(stream)[1]["name"] == "isolate"
    npu.ok("inject fw-hang -i 2")
    kind, entry = next(stream)
    assert (kind, entry["devices"], entry["name"]) == ("event", [2], "raised")
    npu.ok("init --yes")
    assert next(kind for kind, _ in stream if kind != "event") == "replaced"
    npu.ok("alloc 1M")
    assert next(stream)[1]["name"] == "alloc"
    npu.ok("token remove rita")
    assert [data["error"]["code"] for _, data in stream] == ["bad_token"]
    connection.close()


def test_an_unreachable_daemon_and_a_port_in_use(npu):
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        port = taken.getsockname()[1]
        error = Npu(npu.state, "--server", f"127.0.0.1:{port}").fails(8, "info")
        assert error["code"] == "daemon_unreachable"
        assert f"http://127.0.0.1:{port}" in error["message"]
        taken.listen()
        assert npu.fails(8, f"serve --port {port}")["code"] == "port_in_use"


@pytest.mark.parametrize("reply", [b"SSH-2.0\r\n", b"HTTP/1.0 200 OK\r\n\r\n<html>"])
def test_another_program_on_the_port_is_named_as_such(npu, reply):
    with socket.create_server(("127.0.0.1", 0)) as other:

        def answer():
            with other.accept()[0] as client:
                client.sendall(reply)
                client.shutdown(socket.SHUT_WR)
                while client.recv(4096):
                    pass

        threading.Thread(target=answer, daemon=True).start()
        remote = Npu(npu.state, "--server", f"127.0.0.1:{other.getsockname()[1]}")
        assert remote.fails(8, "info")["code"] == "not_a_daemon"


@pytest.mark.parametrize("url", ["", "ftp://h", "http://", "h:port", "http://u:secret@h", "a b"])
def test_a_bad_url_is_refused(blank, url):
    error = Npu(blank.state, "--server", url).fails(2, "info")
    assert error["code"] == "bad_url"
    assert "secret" not in error["message"]


def test_an_option_outranks_the_environment(daemon, blank, tmp_path, monkeypatch):
    other = Npu(tmp_path / "other.db")
    monkeypatch.setenv("NPU_STATE", str(other.state))
    monkeypatch.setenv("NPU_SERVER", daemon.url)
    other.ok("init --devices 2")
    assert len(other.json("info")["devices"]) == 2
    assert len(Npu(blank.state, "--json").json("info")["devices"]) == 8
    daemon.fails(2, "info --state", other.state)


def test_serve_explains_a_missing_state_and_a_missing_extra(blank, monkeypatch):
    assert blank.fails(8, "serve --port 0")["code"] == "state_missing"
    assert blank.fails(8, "token add a --role reader")["code"] == "state_missing"
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    monkeypatch.delitem(sys.modules, "npucli.daemon.service", raising=False)
    monkeypatch.delattr("npucli.daemon.service", raising=False)
    assert "npucli[serve]" in blank.fails(8, "serve")["hint"]


def test_a_client_needs_no_extra(daemon):
    with daemon.spawn("info --json", env={"PYTHONPROFILEIMPORTTIME": "1"}) as client:
        imported = {
            line.rpartition("|")[2].strip() for line in client.communicate()[1].splitlines()
        }
    assert client.returncode == 0
    assert "http.client" in imported
    assert not imported & {"aiohttp", "prometheus_client", "numpy"}
