import json
import subprocess
import sys

import pytest

from npucli.units import GIB, MIB
from tests.llm.configs import GPT2, LLAMA_8B, LLAMA_70B, MIXTRAL, SHALLOW
from tests.support import reference


@pytest.mark.parametrize(
    ("fields", "published"),
    [
        (LLAMA_8B, 8_030_261_248),
        (MIXTRAL, 46_702_792_704),
        (GPT2 | {"vocab_size": 50257, "n_inner": None}, 124_439_808),
    ],
)
def test_counts_the_published_parameters(blank, config, fields, published):
    answer = blank.json("llm --chip 910B3 --devices 2", config(fields))
    assert answer["parameters"] == published
    assert answer["memory"]["weight_bytes"] == pytest.approx(published, rel=0.02)
    assert not blank.state.exists()


def test_one_request_generates_as_fast_as_memory_can_deliver_the_weights(blank, config):
    answer = blank.json("llm --chip 910B3", config(LLAMA_8B))
    # All weights but the embedding table are read for each token, at 1,600 GB/s at best.
    ceiling = 1600e9 / (2 * (answer["parameters"] - 128256 * 4096))
    assert 0.4 * ceiling < answer["speed"]["tokens_per_s"] < ceiling


def test_paging_holds_only_the_pages_in_use(blank, config):
    options = "llm --chip 910B3 --batch 10 --prompt-tokens 200 --output-tokens 60"
    memory = blank.json(options, config(LLAMA_8B))["memory"]
    token_bytes = 2 * 32 * 8 * 128 * 2
    assert memory["kv_cache_bytes"] == 10 * 3 * 128 * token_bytes
    assert memory["paging_saves_bytes"] == 10 * GIB - memory["kv_cache_bytes"]


def test_the_largest_batch_fits_and_one_more_does_not(blank, config):
    options = "llm --chip 310P3 --prompt-tokens 7000"
    most = blank.json(options, config(SHALLOW))["memory"]["max_batch"]
    assert blank.json(f"{options} --batch {most}", config(SHALLOW))["fits"]
    refused = blank.json(f"{options} --batch {most + 1}", config(SHALLOW))
    assert (refused["fits"], refused["speed"], refused["devices_needed"]) == (False, None, 2)


def test_it_feels_the_servers_memory_and_links(npu, config):
    path = config(SHALLOW)
    healthy = npu.json("llm -i 0-3 --batch 64", path)["speed"]
    npu.ok("inject link-degraded -i 2")
    degraded = npu.json("llm -i 0-3 --batch 64", path)["speed"]
    assert degraded["tokens_per_s"] < healthy["tokens_per_s"]
    assert degraded["link_share"] > healthy["link_share"] > 0
    npu.ok("alloc 60G -i 1")
    assert "does not fit on 4 x 910B3" in npu.ok("llm -i 0-3", path)


def test_chips_and_batches_are_compared(blank, config):
    path, command = config(SHALLOW), "llm --chip 310P3,910B3 --batch 1,4000"
    estimates = blank.json(command, path)["estimates"]
    assert estimates[2] == blank.json("llm --chip 910B3", path)
    assert [each["fits"] for each in estimates] == [True, False, True, True]
    assert f"no, needs {estimates[1]['devices_needed']}" in blank.ok(command, path)


def test_a_profile_of_the_config_is_one_step_of_it(blank, config):
    path, where = config(SHALLOW), "--chip 910B3 --devices 2 --batch 16"
    speed = blank.json(f"llm {where} --prompt-tokens 1024 --output-tokens 1", path)["speed"]
    report = blank.json(f"profile {where} --parallel weights --no-advice", path)
    assert report["batch"] == 16
    # The engine's own work comes on top of the kernels'.
    assert report["time_ms"] < speed["next_token_ms"] < report["time_ms"] + 6
    copies = blank.json(f"profile {where} --no-advice", path)
    alone = blank.json("profile --chip 910B3 --batch 8 --no-advice", path)
    assert (copies["parallel"], copies["time_ms"]) == ("data", alone["time_ms"])


def test_weights_that_one_device_cannot_hold_are_shared_out(blank, config):
    path = config(LLAMA_70B | {"num_hidden_layers": 12})
    [advice] = blank.json("profile --chip 310P3 --batch 2", path)["advice"]
    assert advice["how"] == "--chip 310P3 --devices 2 --parallel weights"
    report = blank.json("profile --chip 310P3 --batch 2 --devices 2 --no-advice", path)
    assert (report["parallel"], report["time_ms"]) == ("weights", advice["time_ms"])


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is in KiB on Linux")
@pytest.mark.parametrize("command", ["llm --chip 910B3 --devices 8", "profile --chip 910B3"])
def test_70_billion_parameters_take_under_500_mb(config, command):
    peak = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    npu = [sys.executable, "-m", "npucli", *command.split(), "--json", config(LLAMA_70B)]
    assert int(subprocess.check_output([sys.executable, "-c", peak, *npu])) * 1024 < 476 * MIB


def test_a_config_may_come_from_windows_or_wrap_its_language_model(blank, config):
    plain = blank.json("llm --chip 910B3", config(SHALLOW))
    text = "\ufeff" + json.dumps({"text_config": SHALLOW}, indent=1).replace("\n", "\r\n")
    wrapped = blank.json("llm --chip 910B3", config(text).parent)
    assert wrapped["speed"] == plain["speed"]
    assert "Only the language model" in wrapped["notes"][0]


@pytest.mark.parametrize(
    ("fields", "options", "told"),
    [
        ("{", "", "not JSON"),
        ("[]", "", "not a JSON object"),
        ({}, "", "hidden_size is missing"),
        (SHALLOW | {"num_hidden_layers": 10**6}, "", "from 1 to 1024"),
        (SHALLOW | {"vocab_size": "many"}, "", "vocab_size must be a whole number"),
        (SHALLOW | {"num_key_value_heads": 5}, "", "do not suit 32"),
        (
            GPT2 | {"vocab_size": 9, "num_key_value_head": 4},
            "",
            "'num_key_value_head' is not a key",
        ),
        (SHALLOW | {"kv_lora_rank": 512}, "", "latent attention"),
        (SHALLOW | {"model_type": "roberta"}, "", "an encoder"),
        (SHALLOW, "--devices 3", "3 devices cannot share"),
        (SHALLOW, "--prompt-tokens 8000", "8256 tokens"),
        (SHALLOW, "-i 0", "not both"),
    ],
)
def test_bad_input_is_refused(blank, config, fields, options, told):
    assert told in blank.fails(2, f"llm --chip 910B3 {options}", config(fields))["message"]


def test_the_engine_takes_only_its_share_of_a_device(blank):
    path, options = reference("reports", "qwen3-14b.json"), "llm --chip 910B4 --max-tokens 2048"
    assert "before any cache" in blank.json(options, path)["problem"]
    assert blank.json(f"{options} --memory-utilization 1", path)["fits"]


def test_the_engine_needs_room_for_its_longest_request(blank, config):
    path = config(LLAMA_8B | {"max_position_embeddings": 1 << 20})
    refused = blank.json("llm --chip A2", path)
    longest = refused["memory"]["kv_cache_tokens"]
    assert not refused["fits"] and f"--max-tokens {longest}." in refused["problem"]
    assert blank.json(f"llm --chip A2 --max-tokens {longest}", path)["fits"]


@pytest.mark.parametrize(
    ("fields", "options", "expected"),
    [
        # One latent of 512 and a rotary key of 64, whole on each device.
        ({"model_type": "deepseek_v3"}, "--tp 8", 4096 * 61 * 576 * 2),
        (LLAMA_8B, "--kv-cache-dtype int8 --tp 2", 4096 * 32 * 4 * 256),
        (LLAMA_8B | {"model_type": "mistral", "sliding_window": 1024}, "", 1152 * 32 * 8 * 512),
        # 12 layers keep tokens. 36 keep a state of 32 x 128 x 128, and 3 taps of a convolution.
        ({"model_type": "qwen3_next"}, "", 4096 * 12 * 2 * 1024 + 36 * (524288 + 3 * 8192) * 2),
    ],
)
def test_each_kind_of_layer_keeps_what_it_needs(blank, config, fields, options, expected):
    answer = blank.json(f"llm --chip A2 --prompt-tokens 3840 {options}", config(fields))
    assert answer["memory"]["kv_cache_bytes"] == expected


def test_a_profile_counts_the_same_weights(blank, config):
    path = config(SHALLOW | {"tie_word_embeddings": True, "quantize": "w8a8"})
    report = blank.json("profile --chip A2 --devices 2 --parallel weights --no-advice", path)
    memory = blank.json("llm --chip A2 --devices 2", path)["memory"]
    assert report["weight_bytes"] == memory["weight_bytes"]


def test_the_910b_says_that_it_is_no_a2(blank, config):
    assert blank.json("llm --chip a2", config(SHALLOW))["chip"] == "910B3"
    for command in ("llm", "profile --no-advice"):
        assert "--chip A2" in blank(f"{command} --chip 910B", config(SHALLOW)).stderr


def test_a_bf16_checkpoint_stays_bf16_where_the_chip_has_that(blank, config):
    path = config(SHALLOW | {"torch_dtype": "bfloat16"})
    plans = blank.json("llm plan --chip A2,310P3 --rate 0.1", path)["plans"]
    flags = {plan["chip"]: plan["engine_flags"] for plan in plans}
    assert "--dtype bfloat16" in flags["910B3"] and "--dtype float16" in flags["310P3"]


def test_a_plan_says_what_it_rests_on_and_what_would_save_devices(blank, config):
    path = config(SHALLOW | {"max_position_embeddings": 1 << 22})
    long, short = (
        blank.json(f"llm plan --chip A2 --rate 1 {more}", path)
        for more in ("", "--max-tokens 8192")
    )
    assert long["plans"][0]["device_count"] > short["plans"][0]["device_count"]
    assert "--max-tokens may save" in long["notes"][-1]
    assert "Measure before you buy" in short["notes"][-1]
    assert short["notes"] == blank.json("llm --chip A2 --rate 1 --requests 9", path)["notes"]


@pytest.mark.parametrize(
    ("declared", "needs_flag"),
    [({"quantize": "w8a8"}, True), ({"quantization_config": {"quant_method": "fp8"}}, False)],
)
def test_only_huaweis_quantiser_needs_a_flag_of_the_engine(blank, config, declared, needs_flag):
    plan = blank.json("llm plan --chip A2 --rate 1 --max-devices 1", config(SHALLOW | declared))
    assert ("--quantization ascend" in plan["plans"][0]["engine_flags"]) == needs_flag
