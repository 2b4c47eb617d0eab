import json
from xml.etree import ElementTree

import pytest

from npucli.units import GIB
from tests.llm.configs import LLAMA_8B, MIXTRAL, QWEN3_32B, SHALLOW


def test_a_light_load_gets_the_latency_of_one_request_and_all_that_it_asks(blank, config):
    answer = blank.json("llm --chip A2 --rate 0.01 --requests 400", config(LLAMA_8B))
    load, alone = answer["load"], answer["speed"]
    assert load["tpot_ms"]["p50"] == pytest.approx(alone["next_token_ms"], rel=0.01)
    assert 0 < load["ttft_ms"]["p50"] - alone["first_token_ms"] < 150
    assert load["output_tokens_per_s"] == pytest.approx(0.01 * 256, rel=0.1)


def test_clients_obey_littles_law(blank, config):
    load = blank.json("llm --chip A2 --concurrency 12 --dp 2", config(LLAMA_8B))["load"]
    assert load["requests_per_s"] * load["latency_ms"]["mean"] / 1e3 == pytest.approx(12, rel=0.02)
    assert load["peak_running"] == 6


def test_the_queue_grows_above_the_capacity_and_not_below(blank, config):
    path = config(LLAMA_8B)
    capacity = blank.json("llm --chip A2 --rate 1 --requests 9", path)["capacity_requests_per_s"]
    command = f"llm --chip A2 --requests 3000 --rate {0.8 * capacity},{1.3 * capacity}"
    below, above = (each["load"] for each in blank.json(command, path)["estimates"])
    assert below["ttft_ms"]["p99"] < 1000 < 10_000 < above["ttft_ms"]["p99"]
    assert above["requests_per_s"] == pytest.approx(capacity, rel=0.05)
    assert "grows without end" in blank.ok(f"llm --chip A2 --rate {2 * capacity}", path)


def test_a_shared_prefix_is_read_once(blank, config):
    command = "llm --chip A2 --rate 1 --requests 100 --prompt-tokens 4096 --prefix-tokens 3072"
    shared = blank.json(command, config(LLAMA_8B))["load"]
    apart = blank.json(f"{command} --no-prefix-caching", config(LLAMA_8B))["load"]
    assert (shared["prefix_hit_share"], apart["prefix_hit_share"]) == (99 * 3 / 400, 0)
    assert shared["ttft_ms"]["p50"] < apart["ttft_ms"]["p50"] / 2


def test_eager_mode_has_a_floor_that_more_devices_do_not_lower(blank, config):
    def token_ms(options):
        return blank.json(f"llm --chip A2 {options}", config(QWEN3_32B))["speed"]["next_token_ms"]

    assert token_ms("--tp 4") < token_ms("--tp 2") < token_ms("--tp 2 --engine-mode eager")
    assert token_ms("--tp 4 --engine-mode eager") == pytest.approx(54, rel=0.15)
    assert token_ms("--tp 8 --engine-mode eager") == pytest.approx(54, rel=0.15)


def test_each_kind_of_parallelism_shares_out_the_weights_or_copies_them(blank, config):
    def weights_gib(options):
        answer = blank.json(f"llm --chip A2 {options}", config(MIXTRAL))
        return answer["memory"]["weight_bytes"] / GIB

    for options in (
        "--tp 4",
        "--pp 4",
        "--devices 4 --pp 2",
        "--devices 4 --ep 4",
        "--tp 4 --dp 2",
    ):
        assert weights_gib(options) == pytest.approx(87 / 4, rel=0.01)
    assert weights_gib("--dp 8 --ep 8") == pytest.approx(3 + 84 / 8, rel=0.01)


def test_replicas_that_share_experts_wait_for_each_others_prompts(blank, config):
    path, command = config(MIXTRAL), "llm --chip A2 --dp 4 --ep 4 --max-requests 32"
    answer = blank.json(f"{command} --concurrency 1 --requests 3", path)
    assert answer["load"]["tpot_ms"]["p50"] == pytest.approx(answer["speed"]["next_token_ms"], 0.01)
    capacity = answer["capacity_requests_per_s"]
    below, above = blank.json(f"{command} --rate {0.8 * capacity},{1.3 * capacity}", path)[
        "estimates"
    ]
    assert below["load"]["ttft_ms"]["p90"] < 1000 < 10_000 < above["load"]["ttft_ms"]["p90"]


def test_a_plan_shares_experts_between_replicas_where_that_saves_devices(blank, config):
    command = "llm plan --chip A2 --quantization w8a8 --rate 20 --max-requests 64 --max-devices 64"
    best = blank.json(command, config({"model_type": "deepseek_v3"}))["plans"][0]
    assert best["ep"] > best["tp"] and best["servers"] * best["ep"] == best["device_count"]
    assert f"--data-parallel-size {best['ep'] // best['tp']} " in best["engine_flags"]


CSV = "time_s,prompt_tokens,output_tokens\n0,700,20\n1.5,1500,9\n"
MOONCAKE = [
    {"timestamp": 5000, "input_length": 700, "output_length": 20, "hash_ids": [1, 2]},
    {"timestamp": 6500, "input_length": 1500, "output_length": 9, "hash_ids": [3, 4, 5]},
]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("excel.csv", ("\ufeff" + CSV.replace(",", ";").replace("\n", "\r\n")).encode()),
        ("exponent.csv", CSV.replace("1500", "1.5E+03").encode()),
        ("wide.csv", CSV.replace(",", "\t").encode("utf-16")),
        ("mooncake.jsonl", "\n".join(map(json.dumps, MOONCAKE)).encode()),
        (
            "azure.csv",
            b"TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 18:15:47.5000000,1500,9\n"
            b"2023-11-16 18:15:46.0000000,700,20\n2023-11-16 18:15:48.0000000,10,0\n",
        ),
    ],
)
def test_a_trace_reads_the_same_however_it_was_saved(blank, config, tmp_path, name, data):
    (tmp_path / "clean.csv").write_text(CSV)
    (tmp_path / name).write_bytes(data)
    clean, other = (
        blank.json("llm --chip A2", config(SHALLOW), "--trace", tmp_path / each)["load"]
        for each in ("clean.csv", name)
    )
    assert other == clean
    assert clean["requests"] == 2 and 1.5 < clean["duration_s"] < 2


@pytest.mark.parametrize(
    ("text", "told"),
    [
        (CSV + "2,many,1\n", "line 4: prompt_tokens is 'many'"),
        (CSV.replace("time_s", "when"), "time_s is missing"),
        (CSV + "nan,1,1\n", "line 4: 'nan'"),
        (CSV + "3,9000,1\n", "9001 tokens"),
        ("", "no requests"),
    ],
)
def test_a_bad_trace_is_refused(blank, config, tmp_path, text, told):
    (tmp_path / "trace.csv").write_text(text)
    error = blank.fails(2, "llm --chip A2", config(SHALLOW), "--trace", tmp_path / "trace.csv")
    assert told in error["message"]


def test_the_plot_shows_latency_rising_with_load(blank, config, tmp_path):
    path = config(LLAMA_8B).rename(tmp_path / "a<b&.json")
    for _ in range(2):
        curve = blank.json("llm --chip A2 --requests 300", path, "--plot", tmp_path / "p.svg")[
            "curve"
        ]
    later = [point["tpot_ms"]["p50"] for point in curve]
    assert later == sorted(later) and later[-1] > 2 * later[0]
    assert "a<b& on 1 x 910B3" in "".join(
        ElementTree.parse(tmp_path / "p.svg").getroot().itertext()
    )


def test_a_plan_meets_its_targets_and_one_replica_fewer_does_not(blank, config):
    path, load = config(QWEN3_32B), "--chip A2 --rate 10 --prompt-tokens 1024"
    plans = blank.json(f"llm plan {load} --ttft 2s --tpot 70ms --max-devices 16", path)["plans"]
    best, counts = plans[0], [plan["device_count"] for plan in plans]
    assert counts == sorted(counts)
    assert f"--tensor-parallel-size {best['tp']} " in best["engine_flags"]

    def meets(replicas):
        layout = f"--tp {best['tp']} --pp {best['pp']} --dp {replicas}"
        found = blank.json(f"llm {load} {layout} --requests 2000 --seed 7", path)["load"]
        return found["ttft_ms"]["p99"] <= 2000 and found["tpot_ms"]["p99"] <= 70

    assert meets(best["dp"]) and not meets(best["dp"] - 1)


def test_targets_out_of_reach_are_answered_with_the_reasons(blank, config):
    shown = blank.ok("llm plan --chip A2 --rate 1 --tpot 5ms --max-devices 2", config(QWEN3_32B))
    assert "No layout" in shown and "before any cache" in shown and "one request alone" in shown


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ("--rate 1 --concurrency 2", "not both"),
        ("--rate 1 --batch 2", "--batch does not go"),
        ("--rate nan", "not a number"),
        ("--prefix-tokens 9", "needs a --rate"),
        ("--concurrency 2 --seed 1", "--seed needs"),
        ("--devices 8 --tp 2 --dp 2", "do not suit"),
        ("--pp 5", "4 layers cannot fill"),
        ("--tp 2 --ep 2", "no experts"),
    ],
)
def test_options_that_disagree_are_refused(blank, config, options, told):
    assert told in blank.fails(2, f"llm --chip A2 {options}", config(SHALLOW))["message"]
