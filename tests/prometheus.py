"""Prometheus for a test: its text format, the real server on loopback, and promtool."""

import json
import os
import re
import shutil
import subprocess
from collections import defaultdict
from contextlib import contextmanager
from http.client import HTTPConnection
from urllib.parse import urlencode

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import eventually


def program(name):
    """From NPU_TEST_PROMETHEUS, which CI sets so that a missing one fails; else on the PATH."""
    if folder := os.environ.get("NPU_TEST_PROMETHEUS"):
        return os.path.join(folder, name)
    return shutil.which(name) or pytest.skip(f"needs {name}: see .ci/steps/prometheus.sh")


def promtool(*arguments, **options):
    command = [program("promtool"), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    return done.returncode, done.stdout + done.stderr


def samples(text):
    return [s for family in text_string_to_metric_families(text) for s in family.samples]


class Recording:
    """Scrapes on the simulated clock, for promtool to replay through the shipped rules."""

    STEP_S = 30

    def __init__(self, daemon):
        self._daemon = daemon
        self._series = defaultdict(dict)
        self._expected = []
        self._steps = self._judged_steps = 0

    def run(self, minutes, advance):
        """`advance` lets some microseconds pass."""
        for _ in range(round(minutes * 60 / self.STEP_S)):
            for line in self._daemon.http("/metrics")[1].splitlines():
                if found := re.match(r"(\w+)(?:\{(.*)\})? (\S+)", line):
                    name, labels, value = found.groups()
                    series = f'{name}{{job="npu",instance="lab",{labels or ""}}}'
                    self._series[series][self._steps] = f"{float(value):.15g}"
            self._steps += 1
            advance(self.STEP_S * 1_000_000)

    def expect(self, alerts, *, since_last=True, where=""):
        """These alerts, as (name, chip), and no other, fired since the last call or fire now."""
        labels = [f'{{alertname="{name}",id="{chip}"}}' for name, chip in alerts]
        self._expect(f"group by (alertname, id) ({self._fired(since_last, where)})", labels)

    def expect_any(self, has_fired, *, where):
        self._expect(f"group({self._fired(True, where)})", ["{}"] * has_fired)

    def _fired(self, since_last, where):
        firing = f'ALERTS{{alertstate="firing",{where}}}'
        span_s = (self._steps - self._judged_steps) * self.STEP_S - 1
        self._judged_steps = self._steps
        return f"last_over_time({firing}[{span_s}s])" if since_last else firing

    def _expect(self, expression, label_sets):
        found = [{"labels": labels, "value": 1} for labels in label_sets]
        now = f"{(self._steps - 1) * self.STEP_S}s"
        self._expected.append({"expr": expression, "eval_time": now, "exp_samples": found})

    def judge(self, folder):
        # A gap, and no stale marker: that is how Prometheus sees a timestamped series end.
        series = [
            {"series": name, "values": " ".join(values.get(n, "_") for n in range(self._steps))}
            for name, values in self._series.items()
        ]
        step = f"{self.STEP_S}s"
        test = {"interval": step, "input_series": series, "promql_expr_test": self._expected}
        (rules := folder / "npu.rules.yml").write_text(self._daemon.ok("serve --alert-rules"))
        document = {"rule_files": [str(rules)], "evaluation_interval": step, "tests": [test]}
        (path := folder / "recording.json").write_text(json.dumps(document))
        exit_code, said = promtool("test", "rules", path)
        assert exit_code == 0, said


class Prometheus:
    def __init__(self, address):
        self._address = address

    def get(self, route, **query):
        """The data of an answer, or None while it starts."""
        connection = HTTPConnection(self._address, timeout=30)
        try:
            connection.request("GET", f"/api/v1/{route}?{urlencode(query)}")
            response = connection.getresponse()
            return json.load(response)["data"] if response.status == 200 else None
        finally:
            connection.close()

    def query(self, expression):
        return (self.get("query", query=expression) or {"result": []})["result"]

    def firing(self):
        """Each firing alert's annotations, by its name and chip."""
        return {
            (alert["labels"]["alertname"], int(alert["labels"]["id"])): alert["annotations"]
            for alert in self.get("alerts")["alerts"]
            if alert["state"] == "firing"
        }


@contextmanager
def scraping(daemon, folder, token):
    """A real Prometheus, once it has scraped the daemon and run the rules that `npu` prints."""
    (folder / "npu.rules.yml").write_text(daemon.ok("serve --alert-rules"))
    access = {"authorization": {"type": "Bearer", "credentials": token}}
    target = {
        "job_name": "npu",
        "http_sd_configs": [{"url": f"{daemon.url}/metrics/targets", **access}],
        **access,
    }
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": ["npu.rules.yml"],
        "scrape_configs": [target],
    }
    (folder / "prometheus.yml").write_text(json.dumps(config))
    log = folder / "prometheus.log"
    command = [program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    command.append("--web.listen-address=127.0.0.1:0")
    with open(log, "w") as output, subprocess.Popen(command, cwd=folder, stderr=output) as process:

        def listening():
            assert process.poll() is None, log.read_text()
            return re.search(r'"Listening on" address=(\S+)', log.read_text())

        try:
            prometheus = Prometheus(eventually(listening, 120)[1])
            eventually(lambda: prometheus.query("npu:health"), 120)
            yield prometheus
        finally:
            process.kill()
