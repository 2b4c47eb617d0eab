import json

import numpy as np
import pytest

from npucli.catalog.architectures import read_architecture
from npucli.catalog.chips import load_chip
from npucli.compiler.options import Options
from npucli.compiler.pipeline import compile_graph
from npucli.compiler.zoo.decoder import Step, decoder_step
from npucli.runtime.engine import Engine

TINY = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "vocab_size": 100,
}
EXPERTS = {
    "moe_intermediate_size": 96,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "shared_expert_intermediate_size": 32,
}


def run(config, step, feeds, exact=False):
    model = compile_graph(decoder_step(config, step), load_chip("910B3"), Options(precision="fp32"))
    return Engine(model, exact=exact).run(feeds)


@pytest.mark.parametrize("exact", [False, True], ids=["whole", "exact"])
@pytest.mark.parametrize("kind", ["llama", "qwen2_moe", "gemma3_text", "gpt2"])
def test_a_token_after_scattered_pages_equals_reading_the_whole_prompt(tmp_path, kind, exact):
    fields = TINY | {"model_type": kind} | (EXPERTS if kind.endswith("moe") else {})
    (tmp_path / "config.json").write_text(json.dumps(fields))
    config, random = read_architecture(str(tmp_path)), np.random.default_rng(0)
    lengths, page = np.array([10, 5]), 4
    prompts = [random.integers(0, 100, (1, length + 1)) for length in lengths]
    whole = [run(config, Step(new_tokens=p.size), {"input_ids": p}) for p in prompts]

    tables = random.permutation(6).reshape(2, 3)
    last = np.concatenate([prompt[:, -1:] for prompt in prompts])
    feeds = {"input_ids": last, "lengths": lengths, "page_tables": tables}
    for name in whole[0].keys() - {"logits"}:
        pages = feeds[f"{name[:-1]}_pages"] = np.full(
            (6, page, whole[0][name].shape[-1]), np.nan, np.float32
        )
        for table, length, outputs in zip(tables, lengths, whole, strict=True):
            for token in range(length):
                pages[table[token // page], token % page] = outputs[name][0, token]
    step = run(config, Step(batch=2, cached_tokens=10, page_tokens=page), feeds, exact)
    expected = np.concatenate([outputs["logits"] for outputs in whole])
    np.testing.assert_allclose(step["logits"], expected, atol=1e-4, equal_nan=False)
