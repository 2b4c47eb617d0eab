import json
import os
from collections import Counter

import pytest

from npucli.catalog.architectures import describe
from npucli.catalog.shipped import shipped_names
from npucli.errors import BadInput
from npucli.units import GIB
from tests.llm.configs import LLAMA_8B, MIXTRAL, QWEN3_32B, SHALLOW
from tests.support import reference

# Where transformers' own defaults do not make a model.
COMPLETIONS = {
    "dots1": {"n_routed_experts": 8, "num_experts_per_tok": 2, "n_shared_experts": 1},
    "hunyuan_v1_dense": {"head_dim": 128},
    "hunyuan_v1_moe": {"head_dim": 128, "num_experts": 4},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 16},
    "ministral": {"head_dim": 128},
    "nemotron": {"num_key_value_heads": 8},
    "dbrx": {"attn_config": {"rope_theta": 10000.0}},
}


@pytest.mark.parametrize(
    ("path", "billions"),
    [
        ("llm/configs/deepseek-r1.json", 671),
        ("llm/configs/deepseek-v4-pro.json", 1573),
        ("llm/configs/gemma-4-26b-a4b.json", 25.2),
        ("llm/configs/llama4-maverick.json", 400),
        ("llm/configs/nemotron-h-56b.json", 56),
        ("llm/configs/qwen3.5-27b.json", 27),
        ("reports/glm-4.5-air.json", 106.9),
        ("reports/qwen3-coder-next.json", 79.7),
    ],
)
def test_real_configs_have_their_published_sizes(path, billions):
    model = describe(json.loads(reference(path).read_text()), path)
    assert model.parameters / 1e9 == pytest.approx(billions, rel=0.01)


def test_searched_layers_each_have_their_own_shape():
    def layer(attention, ffn):
        return {"attention": {"n_heads_in_group": 4} | attention, "ffn": {"ffn_mult": 5.25} | ffn}

    def size(*layers):
        searched = {"model_type": "nemotron-nas", "block_configs": list(layers)}
        return describe(SHALLOW | searched | {"intermediate_size": None}, "x").parameters

    whole, width = layer({}, {}), 4096
    assert size(*[whole] * 4) == describe(SHALLOW, "x").parameters
    cut = layer({"no_op": True}, {"replace_with_linear": True})
    one_layer = 2.5 * width**2 + 3 * width * 14336 + 2 * width
    assert size(*[whole] * 3, cut) == size(*[whole] * 4) - one_layer + width**2 + width
    with pytest.raises(BadInput, match="block_configs describes only 2 of the 4 layers"):
        size(whole, whole)


@pytest.mark.external
def test_every_type_that_transformers_builds_has_its_parameters_and_layers():
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    built = transformers.models.auto.modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    checked = []
    for kind in sorted(built.keys() & shipped_names("architectures")):
        config = transformers.AutoConfig.for_model(kind, **COMPLETIONS.get(kind, {}))
        if hasattr(config, "text_config"):
            continue
        with torch.device("meta"):
            parameters = transformers.AutoModelForCausalLM.from_config(config).num_parameters()
        for fields in (config.to_json_string(), json.dumps(COMPLETIONS.get(kind, {}))):
            model = describe(json.loads(fields) | {"model_type": kind}, kind)
            assert model.parameters == pytest.approx(parameters, rel=0.003), kind
            kinds = Counter(getattr(config, "layer_types", None) or ())
            if kinds and model.family.attention != "compressed":
                blocks = list(model.blocks())
                windows = sum(bool(each.window) for block in blocks for each in block.lookbacks)
                assert windows == kinds["sliding_attention"] + kinds["chunked_attention"], kind
                states = sum(block.kind == "recurrent" for block in blocks)
                assert states == kinds["linear_attention"] + kinds["conv"] + kinds["hybrid"], kind
        checked.append(kind)
    assert len(checked) >= 90


def weights_gib(fields):
    return describe(fields, "x").weight_bytes(2) / GIB


# Qwen3-32B has 31.2 billion weights in its layers, and 1.56 billion in its two tables.
@pytest.mark.parametrize(
    ("declared", "bits"),
    [
        ({}, 16),
        ({"quantize": "W8A8_DYNAMIC"}, 8),
        ({"quantization_config": {"quant_method": "fp8", "ignored_layers": ["lm_head"]}}, 8),
        ({"quantization_config": {"quant_method": "awq", "bits": 4, "group_size": 128}}, 4.156),
        ({"quantization_config": {"quant_method": "gptq", "bits": 8, "group_size": -1}}, 8),
        ({"quantization_config": {"quant_method": "bitsandbytes", "load_in_4bit": True}}, 4.5),
    ],
)
def test_quantised_layers_shrink_and_the_tables_do_not(declared, bits):
    expected = (31.206e9 * bits / 8 + 1.556e9 * 2) / GIB
    assert weights_gib(QWEN3_32B | declared) == pytest.approx(expected, rel=0.002)


def test_modules_that_a_checkpoint_exempts_keep_their_size():
    def size(*ignored):
        groups = {"group_0": {"weights": {"num_bits": 8, "type": "int"}}}
        declared = {"quant_method": "compressed-tensors", "config_groups": groups}
        return weights_gib(MIXTRAL | {"quantization_config": declared | {"ignore": list(ignored)}})

    attention = 2.5 * 4096**2 / GIB
    assert size("lm_head", "re:.*mlp.gate$") == size()
    assert size("re:.*self_attn.*") - size() == pytest.approx(32 * attention)
    assert size("model.layers.3.self_attn.o_proj") - size() == pytest.approx(attention / 2.5)


# A layer of Qwen3-32B has these weights in attention, and in each of its three other matrices.
ATTENTION, MATRIX = 5120 * (8192 + 1024) * 2, 5120 * 25600
INT8 = {"weights": {"num_bits": 8, "type": "int"}}
INT4 = {"weights": {"num_bits": 4, "type": "int"}}
GPTQ = {"quant_method": "gptq", "bits": 8, "group_size": -1}


def grouped(*groups, **more):
    table = {f"group_{number}": group for number, group in enumerate(groups)}
    return {"quant_method": "compressed-tensors", "config_groups": table, **more}


def by_tensor(form):
    attention = [f"self_attn.{letter}_proj" for letter in "qkvo"]
    modules = [*attention, "mlp.gate_proj", "mlp.up_proj", "mlp.down_proj", "input_layernorm"]
    return {f"model.layers.{n}.{name}.weight": form(n, name) for n in range(64) for name in modules}


@pytest.mark.parametrize(
    ("declared", "saved_bytes"),
    [
        (GPTQ | {"dynamic": {"-:.*attn.*": {}, "-:.*mtp.*": {}, "lm_head": {}}}, 192 * MATRIX),
        (
            GPTQ | {"dynamic": {r"+:.*\.down_proj": {"bits": 4}}},
            64 * (ATTENTION + 3.5 * MATRIX),
        ),
        (GPTQ | {"extra_config": {"model.layers.5": {"bits": 16}}}, 63 * (ATTENTION + 3 * MATRIX)),
        (grouped(INT8 | {"targets": ["re:.*self_attn.*"]}), 64 * ATTENTION),
        (
            grouped(INT8 | {"targets": ["Linear"]}, INT4 | {"targets": ["re:.*mlp.*"]}),
            64 * (ATTENTION + 4.5 * MATRIX),
        ),
        (
            grouped(INT8, ignore=[r"re:model\.layers\.([0-2]|63)\.mlp\..*"]),
            64 * ATTENTION + 180 * MATRIX,
        ),
        (grouped(INT8, ignore=[r"re:model\.layers\.[0-3]\..*"]), 60 * (ATTENTION + 3 * MATRIX)),
        (
            by_tensor(lambda n, name: "FLOAT" if "down" in name and n else "W8A8"),
            64 * ATTENTION + 129 * MATRIX,
        ),
        (
            {
                "quant_algo": "MIXED_PRECISION",
                "quantized_layers": {
                    "model.layers.0.mlp.down_proj": {"quant_algo": "NVFP4"},
                    "lm_head": {"quant_algo": "FP8"},
                },
            },
            MATRIX * (2 - 4.5 / 8) + 5120 * 151936,
        ),
    ],
)
def test_each_module_has_the_form_that_its_quantiser_gave_it(declared, saved_bytes):
    found = weights_gib(QWEN3_32B) - weights_gib(QWEN3_32B | {"quantization_config": declared})
    assert found * GIB == pytest.approx(saved_bytes)


def test_exempting_a_feed_forward_block_exempts_its_experts():
    declared = GPTQ | {"modules_to_not_convert": ["model.layers.0.mlp*"]}
    sizes = [weights_gib(MIXTRAL | {"quantization_config": each}) for each in (declared, GPTQ)]
    assert (sizes[0] - sizes[1]) * GIB == pytest.approx(8 * 3 * 4096 * 14336)


def test_a_folder_from_nvidias_quantiser_is_known_by_its_own_file(blank, config):
    folder = config(QWEN3_32B).parent
    declared = {"quantization": {"quant_algo": "FP8", "exclude_modules": ["lm_head"]}}
    (folder / "hf_quant_config.json").write_text(json.dumps(declared))
    memory = blank.json("llm --chip A2", folder)["memory"]
    assert memory["weight_bytes"] == pytest.approx(32 * GIB, rel=0.01)


def test_a_folder_from_huaweis_quantiser_is_known_by_its_description(blank, config):
    folder = config(QWEN3_32B).parent
    forms = {"model.layers.0.mlp.up_proj.weight": "W8A8", "lm_head.weight": "FLOAT"}
    (folder / "quant_model_description.json").write_text(json.dumps(forms))
    answer = blank.json("llm --chip A2", folder)
    assert (answer["quantization"], answer["fits"]) == ("w8a8", True)
    assert answer["memory"]["weight_bytes"] == pytest.approx(32 * GIB, rel=0.01)
    assert not blank.json("llm --chip A2 --quantization none", folder)["fits"]
    forms = by_tensor(lambda _, name: "FLOAT" if "down" in name else "W8A8_DYNAMIC")
    (folder / "quant_model_description.json").write_text(json.dumps(forms))
    config(QWEN3_32B | {"quantize": "w8a8"})
    more_bytes = blank.json("llm --chip A2", folder)["memory"]["weight_bytes"]
    assert more_bytes - answer["memory"]["weight_bytes"] == 64 * MATRIX


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        (LLAMA_8B | {"model_type": "novel", "n_moe_groups": 4}, "'novel'.*n_moe_groups"),
        (LLAMA_8B | {"moe_num_primary_experts": 64}, "moe_num_primary_experts"),
        (
            LLAMA_8B | {"model_type": None, "hidden_act": "gelu"},
            "model_type is missing.*hidden_act",
        ),
        (MIXTRAL | {"expert_bottleneck_dim": 512}, "expert_bottleneck_dim"),
        (SHALLOW | {"layer_types": ["odd"] * 4}, "layer_types has 'odd'"),
        (SHALLOW | {"layer_types": ["mamba"] * 4}, "layer_types has a recurrent layer"),
        (SHALLOW | {"quantize": "w8a8sc"}, "quantize has 'w8a8sc'"),
        (SHALLOW | {"quantization_config": {"quant_method": "aqlm"}}, "quant_method has 'aqlm'"),
        (SHALLOW | {"quantization_config": GPTQ | {"ignore": ["odd_part"]}}, "has 'odd_part'"),
        ({"model_type": "baichuan", "hidden_size": 4096}, "num_hidden_layers is missing"),
    ],
)
def test_what_cannot_be_sized_with_certainty_is_refused_by_its_keys(fields, named):
    with pytest.raises(BadInput, match=named):
        describe(fields, "x")


@pytest.mark.parametrize("kind", ["llama", "deepseek_v4", "gemma4_text", "jamba", "nemotron_h"])
def test_no_value_of_any_key_gives_a_traceback(kind):
    family = describe({"model_type": kind}, "x").family
    keys = {*family.defaults, *(names[0] for names in family.spellings.values() if names)}
    keys |= {"quantization_config", "block_configs", "per_layer_config", "mlp_layer_types"}
    sized = 0
    for key in sorted(keys):
        for value in (None, 0, -1, 1, 2.5, "x", [], [{}] * 2, {"0": []}):
            try:
                fields = {"model_type": kind, "num_hidden_layers": 2, key: value}
                sized += describe(fields, "x").weight_bytes(2) > 0
            except BadInput:
                continue
    assert sized


def test_a_name_on_hugging_face_is_fetched_through_its_cache(blank, tmp_path):
    model = tmp_path / "hub" / "models--some--model"
    (model / "refs").mkdir(parents=True)
    (model / "refs" / "main").write_text("0" * 40)
    (model / "snapshots" / ("0" * 40)).mkdir(parents=True)
    (model / "snapshots" / ("0" * 40) / "config.json").write_text(json.dumps(SHALLOW))
    offline = os.environ | {"HF_HUB_CACHE": str(model.parent), "HF_HUB_OFFLINE": "1"}

    def ask(name):
        return blank.spawn(f"--json llm {name} --chip A2", env=offline).communicate()

    assert json.loads(ask("some/model")[0])["model"] == "some/model"
    assert "hf download some/other config.json" in json.loads(ask("some/other")[1])["error"]["hint"]
