"""What `npu kube` and `--kubernetes` say when they cannot go on. None needs a control plane."""

import json
import socket

import pytest

from npucli.faces.kubernetes.plane.programs import CONTROL_PLANE


@pytest.fixture(autouse=True)
def no_programs(monkeypatch, tmp_path):
    monkeypatch.setenv("NPU_KUBERNETES_BIN", str(tmp_path))


def test_missing_programs_are_named_with_how_to_get_them(npu):
    for command in (
        "kube up",
        "drill run sticky-timeout --kubernetes -- true",
        "chaos --kubernetes",
    ):
        error = npu(f"--json {command}").error
        assert "etcd, kube-apiserver" in error["message"] and "micromamba create" in error["hint"]
    assert npu.json("kube status") == npu.json("kube down")
    assert not npu.json("kube status")["running"]


def test_a_program_that_does_not_start_is_quoted_and_leaves_nothing(npu, tmp_path):
    for name in CONTROL_PLANE:
        (tmp_path / name).write_text("#!/bin/sh\necho unknown flag; exit 1\n")
        (tmp_path / name).chmod(0o755)
    assert "has ended: unknown flag" in npu("--json kube up").error["message"]
    assert not list(tmp_path.glob("*.kube"))


def test_a_file_of_the_users_is_not_replaced_by_a_kubeconfig(npu, tmp_path):
    (own := tmp_path / "config").write_text("apiVersion: v1\nkind: Config\n")
    assert npu("--json kube up --kubeconfig", own).error["code"] == "name_taken"


def test_a_cluster_that_cannot_be_joined(npu, tmp_path):
    path = tmp_path / "kubeconfig"
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        server = {"server": f"https://127.0.0.1:{deaf.getsockname()[1]}"}
        whole = {
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a"}}],
            "clusters": [{"name": "a", "cluster": server}],
        }
        for text, told in (("", "kubeconfig"), ("[x", "kubeconfig"), (json.dumps(whole), "answer")):
            path.write_text(text)
            assert told in npu("--json kube up --join", path).error["message"]
            assert not list(tmp_path.glob("*.kube"))
    assert npu("--json kube up --prefix Lab_1 --join", path).error["code"] == "bad_value"


def test_its_drills_are_listed_and_need_the_flag(npu):
    names = [drill["name"] for drill in npu.json("drill list")["kubernetes_drills"]]
    assert len(names) >= 6
    for command in (f"drill start {names[0]}", f"drill run {names[0]} --solution"):
        assert "--kubernetes" in npu(f"--json {command}").error["hint"]
