"""A real control plane for tests, and `kubectl` on it."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support import Npu, eventually

CHIP = "huawei.com/Ascend910"


def programs_folder():
    """The test is skipped where there is none."""
    folder = os.environ.get("NPU_TEST_KUBERNETES")
    found = shutil.which("kube-apiserver", path=folder)
    if not found:
        pytest.skip("needs the control plane's programs: source .ci/steps/kubernetes.sh")
    return os.path.dirname(found)


def pod_spec(chips, **more):
    limits = {"resources": {"limits": {CHIP: chips}}}
    return {"containers": [{"name": "main", "image": "none", **limits}], **more}


def pod(name, chips, said=None, **more):
    annotations = {f"npucli/{key}": value for key, value in (said or {}).items()}
    metadata = {"name": name, "labels": {"app": name}, "annotations": annotations}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": pod_spec(chips, **more),
    }


def deployment(name, chips, **more):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod_spec(chips, **more)}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


@dataclass
class Cluster:
    npu: Npu
    kubeconfig: Path
    programs: str

    def run(self, *words, input=None):
        cache = f"--cache-dir={self.kubeconfig.parent}/cache"
        command = [f"{self.programs}/kubectl", f"--kubeconfig={self.kubeconfig}", cache, *words]
        return subprocess.run(
            command, input=input or "", capture_output=True, text=True, timeout=90
        )

    def ok(self, line, *literal, input=None):
        done = self.run(*line.split(), *literal, input=input)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def get(self, what):
        return json.loads(self.ok(f"get {what} -o json"))

    def create(self, *objects):
        self.ok("create -f -", input="".join(map(json.dumps, objects)))

    def pods(self, app, phase="Running", count=1):
        """Once there are so many in that phase."""

        def found():
            items = self.get(f"pods -l app={app}")["items"]
            items = [item for item in items if item["status"]["phase"] == phase]
            return items if len(items) == count else None

        return eventually(found)

    def caught_up(self):
        return self.npu.json("kube up")

    def allocatable(self, node):
        self.caught_up()
        return int(self.get(f"node {node}")["status"]["allocatable"][CHIP])

    def ready(self, node):
        self.caught_up()
        conditions = self.get(f"node {node}")["status"]["conditions"]
        return next(each["status"] for each in conditions if each["type"] == "Ready")

    def device_info(self, node):
        self.caught_up()
        return self.get(f"configmap -n kube-system mindx-dl-deviceinfo-{node}")["data"]
