import json
import os
import subprocess
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import msgspec
import pytest
from prometheus_client.parser import text_string_to_metric_families

from npucli.llm.endpoint.protocol import Ask
from tests.llm.configs import LLAMA_8B, SHALLOW
from tests.support import eventually

CHAT = {"messages": [{"role": "user", "content": "Say three words."}], "max_tokens": 3}
AIPERF_LOAD = """--endpoint-type chat --streaming --tokenizer openai-community/gpt2
    --concurrency 4 --request-count 16 --isl 1024 --osl 64 --random-seed 1"""


class Client:
    def __init__(self, process):
        self.process, self.ready = process, json.loads(process.stdout.readline())

    @contextmanager
    def open(self, path, body=None):
        with closing(HTTPConnection(urlsplit(self.ready["url"]).netloc, timeout=60)) as connection:
            data = body if body is None or isinstance(body, bytes) else json.dumps(body)
            connection.request("GET" if body is None else "POST", path, data)
            with connection.getresponse() as response:
                yield response

    def ask(self, path, body=None):
        with self.open(path, body) as response:
            return response.status, response.read().decode()

    def metric(self, name):
        families = text_string_to_metric_families(self.ask("/metrics")[1])
        [value] = (s.value for f in families for s in f.samples if s.name == f"vllm:{name}")
        return value

    def token_ms(self):
        """By the engine's own account, which a busy host does not blur."""
        before = self.metric("inter_token_latency_seconds_sum")
        self.ask("/v1/completions", {"prompt": [1] * 512, "max_tokens": 21})
        return (self.metric("inter_token_latency_seconds_sum") - before) * 1e3 / 20


@contextmanager
def serving(npu, path, options=""):
    with npu.spawn(f"--json llm serve --port 0 --name model {options}", path) as process:
        try:
            yield Client(process)
        finally:
            process.terminate()


def events(text):
    lines = [line.removeprefix("data: ") for line in text.splitlines() if line]
    assert lines.pop() == "[DONE]"
    return [json.loads(line) for line in lines]


def throttle(npu):
    """With its fan dead, device 0 soon runs at its lowest clock."""
    npu.ok("inject overheat -i 0")
    while not npu.device(0)["throttled_by"]:
        npu.ok("clock advance 30s")
    npu.ok("clock advance 2m")


def test_it_answers_as_vllm_and_holds_its_devices(npu, config):
    idle = npu.device(1)["memory"]["used_bytes"]
    predicted = npu.json("llm -i 0-1 --output-tokens 21", config(SHALLOW))
    with serving(npu, config(SHALLOW), "-i 0-1") as client:
        held = npu.device(1)["memory"]["used_bytes"] - idle
        assert held == pytest.approx(predicted["memory"]["available_bytes"], rel=0.001)
        assert json.loads(client.ask("/v1/models")[1])["data"][0]["id"] == "model"

        whole = json.loads(client.ask("/v1/chat/completions", CHAT)[1])
        assert whole["choices"][0]["message"]["content"] == " simulated placeholder text"
        streamed = CHAT | {"stream": True, "stream_options": {"include_usage": True}}
        *chunks, last = events(client.ask("/v1/chat/completions", streamed)[1])
        assert [chunk["choices"][0]["finish_reason"] for chunk in chunks] == [None, None, "length"]
        assert last["usage"] == whole["usage"]
        assert client.metric("generation_tokens_total") == 6

        start = time.monotonic()
        token_ms = client.token_ms()
        assert token_ms == pytest.approx(predicted["speed"]["next_token_ms"], rel=0.01)
        assert time.monotonic() - start > 20 * token_ms / 1e3

        for body, status in [
            (b"{", 400),
            ({"prompt": ""}, 400),
            ({"prompt": "a", "max_tokens": 0}, 400),
            ({"prompt": "a", "max_tokens": 8192}, 400),
            ({"prompt": "a", "n": 2}, 400),
            ({"prompt": "a", "model": "other"}, 404),
        ]:
            found, text = client.ask("/v1/completions", body)
            assert found == json.loads(text)["error"]["code"] == status

        endless = {"prompt": "a", "max_tokens": 8000, "stream": True}
        with client.open("/v1/completions", endless) as response:
            response.readline()
            assert client.metric("num_requests_running") == 1
            eventually(lambda: npu.device(0)["aicore_percent"] > 0)
        eventually(lambda: client.metric("kv_cache_usage_perc") == 0, 10)
        eventually(lambda: npu.device(0)["aicore_percent"] == 0)
    assert client.process.returncode == 0
    assert npu.device(1)["memory"]["used_bytes"] == idle


@pytest.mark.slow
def test_it_slows_with_a_hot_chip_and_dies_with_a_broken_one(npu, config):
    with serving(npu, config(LLAMA_8B), "-i 0-1") as client:
        healthy_ms = client.token_ms()
        throttle(npu)
        eventually(lambda: client.token_ms() > 1.1 * healthy_ms)
        endless = {"prompt": "a", "max_tokens": 8000, "stream": True}
        with client.open("/v1/completions", endless) as response:
            response.readline()
            npu.ok("inject ecc-uncorrectable -i 1")
            assert "EngineDeadError" in events(response.read().decode())[-1]["error"]["message"]
        assert client.ask("/health")[0] == 503
        assert client.process.wait(60) == 7
        assert json.loads(client.process.stderr.read())["error"]["acl_code"] == 507054


def test_it_does_not_start_where_vllm_would_not(npu, config):
    npu.ok("alloc 20G -i 0")
    error = npu.fails(4, "llm serve --port 0", config(SHALLOW))
    assert "--memory-utilization 0.67" in error["message"]


@pytest.mark.external
def test_aiperf_measures_what_was_predicted_and_sees_a_hot_chip(npu, config, tmp_path):
    if not (aiperf := os.environ.get("NPU_TEST_AIPERF")):
        pytest.skip("needs aiperf: source .ci/steps/aiperf.sh")
    path, lengths = config(LLAMA_8B | {"num_hidden_layers": 80}), "1024 --output-tokens 64"
    predicted = npu.json(f"llm --concurrency 4 --requests 16 --prompt-tokens {lengths}", path)[
        "load"
    ]

    def measure(client):
        command = [aiperf, "profile", "--model", "model", "--url", client.ready["url"]]
        command += AIPERF_LOAD.split()
        command += ["--no-gpu-telemetry", "--ui-type", "none", "--artifact-dir", tmp_path / "out"]
        subprocess.run(command, check=True, cwd=tmp_path, timeout=400)
        return json.loads((tmp_path / "out" / "profile_export_aiperf.json").read_text())

    with serving(npu, path, "--no-prefix-caching") as client:
        healthy = measure(client)
        throttle(npu)
        hot = measure(client)
    print(f"Predicted: {predicted}")
    token_ms = healthy["inter_token_latency"]["avg"]
    assert token_ms == pytest.approx(predicted["tpot_ms"]["mean"], rel=0.1)
    first_ms = healthy["time_to_first_token"]["avg"]
    assert first_ms == pytest.approx(predicted["ttft_ms"]["mean"], rel=0.1)
    throughput = healthy["output_token_throughput"]["avg"]
    assert throughput == pytest.approx(predicted["output_tokens_per_s"], rel=0.1)
    assert hot["inter_token_latency"]["avg"] > 1.1 * token_ms
    assert hot["time_to_first_token"]["avg"] > 1.5 * first_ms


@pytest.mark.parametrize("prompt", [[7, 8, 9], [[7, 8, 9]], "a b c", ["a b c"]])
def test_a_prompt_may_come_in_each_of_openais_forms(prompt):
    assert len(msgspec.convert({"prompt": prompt}, Ask).tokens(is_chat=False)) == 3
