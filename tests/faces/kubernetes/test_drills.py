"""Drills and chaos with --kubernetes. Each run has a control plane of its own."""

import socket
import sys

import psutil
import pytest

from npucli.catalog.shipped import KUBERNETES_DRILLS, shipped_names
from tests.faces.kubernetes.clusters import programs_folder
from tests.faces.shell.nodes import require_sandbox
from tests.support import ROOT, eventually

pytestmark = pytest.mark.external

EXAMPLE = (ROOT / "examples" / "drain.sh").read_text()


@pytest.fixture
def run(blank, tmp_path, monkeypatch):
    monkeypatch.setenv("NPU_KUBERNETES_BIN", programs_folder())
    require_sandbox()
    (folder := tmp_path / "work").mkdir()
    monkeypatch.chdir(folder)

    def run(line, script):
        (folder / "script.sh").write_text(script)
        return blank(f"--json {line}").json

    return run


def unmet(result):
    return {c["name"]: c["reason"] for c in result["criteria"] if c["required"] and not c["passed"]}


def test_the_example_passes_and_fails_without_its_uncordon(run):
    line = "drill run sticky-timeout --kubernetes -- bash script.sh"
    assert unmet(run(line, EXAMPLE)) == {}
    failed = unmet(run(line, EXAMPLE.replace('kubectl uncordon "$node"', "")))
    assert "cordoned" in failed["no_harm"] and "is down" in failed["service"]


@pytest.mark.parametrize("name", shipped_names(KUBERNETES_DRILLS))
def test_a_drills_solution_passes(run, name):
    result = run(f"drill run {name} --kubernetes --solution", "")
    assert unmet(result) == {} and result["score"] >= 90


def test_a_forced_drain_is_graded_from_what_happened_to_the_cluster(run):
    script = """
        kubectl cordn node-0 && exit 9
        [ -e /tmp/done ] && exit; touch /tmp/done
        kubectl delete pdb --all && kubectl drain node-0 &&
            npu reboot --yes && kubectl uncordon node-0
    """
    failed = unmet(run("drill run budget-blocks-drain --kubernetes -- sh script.sh", script))
    assert failed.keys() == {"no_harm", "required"} and "budget" in failed["no_harm"]


def test_a_controller_runs_for_the_whole_drill(run):
    script = """
        map="configmap -n kube-system mindx-dl-deviceinfo-node-0"
        while sleep 300; do
            [ -n "$(kubectl get $map -o jsonpath={.data.ManuallySeparateNPU})" ] || continue
            kubectl patch $map -p '{"data":{"ManuallySeparateNPU":""}}'
        done
    """
    result = run("drill run still-isolated --kubernetes --controller 'sh script.sh'", script)
    assert unmet(result) == {} and result["time_to_recover_s"] == 300
    assert [(r["trigger"], r["output"].count("patched")) for r in result["runs"]] == [
        ("controller", 1)
    ]


def test_chaos_calls_the_script_on_pods(run):
    script = "kubectl get pods | grep -q -e Running -e Pending"
    report = run("chaos --days 1 --rate 3 --seed 1 --kubernetes -- sh script.sh", script)
    assert report["script_calls"] and report["script_failure"] is None
    assert 0 < report["availability"] < 1


# Each would have the API server call the test's own listener, or would win the right to.
GUARDED = r"""
[ -e /tmp/done ] && exit; touch /tmp/done
try() { "$@" >/tmp/said 2>&1; grep -qi forbidden /tmp/said || echo "$*: $(cat /tmp/said)"; }
make() { try kubectl create --validate=false -f - <<<"$1"; }
hook="{url: 'https://127.0.0.1:$PORT/'}"
for kind in Validating Mutating; do
    make "{apiVersion: admissionregistration.k8s.io/v1, kind: ${kind}WebhookConfiguration,
      metadata: {name: a},
      webhooks: [{name: a.b.c, sideEffects: None, admissionReviewVersions: [v1],
      clientConfig: $hook,
      rules: [{apiGroups: ['*'], apiVersions: ['*'], resources: ['*'], operations: ['*']}]}]}"
done
make "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
  metadata: {name: as.b.c},
  spec: {conversion: {strategy: Webhook, webhook: {clientConfig: $hook}}}}"
kubectl create service externalname out --external-name localhost --tcp $PORT >/dev/null
make "{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.b.c},
  spec: {group: b.c, version: v1, service: {namespace: default, name: out, port: $PORT}}}"
port='{"status": {"daemonEndpoints": {"kubeletEndpoint": {"Port": '$PORT'}}}}'
make "{apiVersion: v1, kind: Node, metadata: {name: other}, ${port#?}"
try kubectl patch node node-0 --subresource status -p "$port"
kubectl patch node node-0 -p "$port" >/dev/null
status() { kubectl patch node node-0 --subresource status -p "status: $1"; }
try status '{addresses: [{type: InternalIP, address: localhost}]}'
status '{conditions: [{type: ChipsChecked, status: "True"}]}' | grep -o patched
pod=$(kubectl get pods -l app=embed -o jsonpath='{.items[0].metadata.name}')
for path in nodes/node-0 namespaces/default/pods/$pod namespaces/default/services/out; do
    try kubectl get --raw /api/v1/$path:$PORT/proxy/
done
try kubectl port-forward $pod $PORT
try kubectl create clusterrolebinding up --clusterrole cluster-admin --user operator
try kubectl create serviceaccount -n kube-system clusterrole-aggregation-controller
try kubectl create token default
try kubectl get nodes --as admin
connect="import socket; socket.create_connection(('127.0.0.1', $PORT))"
$PYTHON -c "$connect" 2>/dev/null && echo ALLOWED directly
kubectl exec $pod -- bash -c "echo >/dev/tcp/127.0.0.1/$PORT" 2>/dev/null && echo ALLOWED by exec
kubectl exec $pod -- sh -c 'find /tmp /root -name tokens.csv -o -name server.db; echo exec works'
kubectl logs $pod | grep -o started
"""


def test_the_script_cannot_leave_its_sandbox_through_the_api_server(run):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        head = f"PORT={listener.getsockname()[1]} PYTHON={sys.executable}"
        result = run("drill run sticky-timeout --kubernetes -- bash script.sh", head + GUARDED)
        assert result["runs"][0]["output"].split("\n") == ["patched", "exec works", "started", ""]
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_killed_drill_leaves_no_process(run, blank):
    with blank.spawn("drill run sticky-timeout --kubernetes -- sleep 1") as drill:

        def plane():
            found = psutil.Process(drill.pid).children()
            return found if "kube-apiserver" in [child.name() for child in found] else None

        started = eventually(plane)
        drill.kill()
    eventually(lambda: not any(p.is_running() and p.status() != "zombie" for p in started))
