"""A language model's sizes, read from the config.json that Hugging Face keeps beside it."""

import json
import os
import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from msgspec import Struct

from npucli.compiler.ir import invalid
from npucli.errors import BadInput
from npucli.host.reading import read_text

MAX_LAYERS = 1024
MAX_SIZE = 1 << 25
_HUB_NAME = re.compile(r"\w[\w-]*/[\w.-]+(?<!\.json)")


class Family(Struct, frozen=True, kw_only=True):
    """How a `model_type` differs from Llama, in ways that its config.json does not say."""

    # A gate multiplies the feed-forward layer, and the norms are RMS norms.
    gated: bool = True
    rotary: bool = True
    qkv_bias: bool = False
    # Queries and keys are normalised head by head.
    head_norms: bool = False
    # Each branch is normalised on its way out too.
    output_norms: bool = False
    tied: bool = False


_CLASSIC = Family(gated=False, rotary=False, qkv_bias=True, tied=True)
FAMILIES = {
    **dict.fromkeys(("llama", "mistral", "mixtral", "phi3", "internlm2", "baichuan"), Family()),
    **dict.fromkeys(("qwen2", "qwen2_moe"), Family(qkv_bias=True)),
    **dict.fromkeys(("qwen3", "qwen3_moe"), Family(head_norms=True)),
    "gemma": Family(tied=True),
    "gemma2": Family(output_norms=True, tied=True),
    "gemma3_text": Family(head_norms=True, output_norms=True, tied=True),
    "gpt2": _CLASSIC,
    "opt": _CLASSIC,
    "gpt_neox": Family(gated=False, qkv_bias=True),
}
# Keys that mean an architecture whose memory and time this decoder would get wrong.
_FOREIGN = {
    "kv_lora_rank": "latent attention",
    "is_encoder_decoder": "an encoder before its decoder",
    "state_size": "state-space layers",
    "mamba_d_state": "state-space layers",
    "linear_num_key_heads": "linear attention",
    "first_k_dense_replace": "dense layers among its expert layers",
    "mlp_only_layers": "dense layers among its expert layers",
}


class DecoderConfig(Struct, frozen=True, kw_only=True):
    name: str
    family: Family
    layers: int
    width: int
    heads: int
    kv_heads: int
    head_size: int
    # Of each expert, where there are experts.
    inner_width: int
    vocabulary: int
    max_tokens: int
    tied: bool
    experts: int = 0
    experts_per_token: int = 0
    shared_inner_width: int = 0
    # What the file says that the decoder does not model.
    notes: tuple[str, ...] = ()


def _refuse(path: str, problem: str, hint: str = "Use the model's own config.json.") -> BadInput:
    return invalid("bad_model_config", f"{path}: {problem}", hint)


def _load(path: str) -> Mapping[str, Any]:
    try:
        fields = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise _refuse(path, f"this is not JSON ({error}).") from None
    if not isinstance(fields, dict):
        raise _refuse(path, "this is not a JSON object.")
    return fields


def _notes(fields: Mapping[str, Any], kind: str) -> list[str]:
    notes = []
    if kind not in FAMILIES:
        notes.append(f"The model type {kind!r} is not known, and is taken to be built like Llama.")
    if fields.get("quantization_config"):
        notes.append("The weights are counted unquantised, whatever quantization_config says.")
    if fields.get("sliding_window") and fields.get("use_sliding_window", True):
        notes.append("The sliding window is not modelled: every layer keeps the whole context.")
    if "text_config" in fields:
        notes.append("Only the language model is counted, without its other towers.")
    return notes


def read_config(path: str) -> DecoderConfig:
    """`path` is the file, or the folder that holds it."""
    if os.path.isdir(path):
        path = os.path.join(path, "config.json")
    elif _HUB_NAME.fullmatch(path) and not os.path.exists(path):
        hint = f"For a model on Hugging Face, first run `hf download {path} config.json`."
        raise _refuse(path, "there is no such file or folder.", hint)
    fields = _load(path)
    if isinstance(fields.get("text_config"), dict):
        fields = {**fields, **fields["text_config"]}
    for key, feature in _FOREIGN.items():
        if fields.get(key):
            problem = f"{key} means {feature}, which the built-in decoder does not have."
            raise _refuse(path, problem, "Export the model to ONNX, and profile that.")
    kind = str(fields.get("model_type") or "llama").strip().lower()
    if "bert" in kind:
        raise _refuse(path, f"{kind!r} is an encoder.", "Try `npu profile bert-base`.")
    family = FAMILIES.get(kind, Family())

    def size(*keys: str, default: int | None = None, most: int = MAX_SIZE) -> int:
        for key in keys:
            if (value := fields.get(key)) is None:
                continue
            if type(value) is not int or not (default != 0) <= value <= most:
                shown = repr(value)[:40]
                raise _refuse(path, f"{key} must be a whole number from 1 to {most}, not {shown}.")
            return value
        # A near miss of an optional key would otherwise pass as its default.
        for typed in fields.keys() - keys:
            if near := get_close_matches(typed.strip().lower(), keys, 1, cutoff=0.92):
                raise _refuse(path, f"{typed!r} is not a key.", f"Did you mean {near[0]!r}?")
        if default is None:
            raise _refuse(path, f"{keys[0]} is missing.")
        return default

    width = size("hidden_size", "n_embd", "d_model")
    heads = size("num_attention_heads", "n_head", "n_heads")
    kv_heads = size("num_key_value_heads", "multi_query_group_num", default=heads)
    head_size = size("head_dim", "kv_channels", default=width // heads or None)
    if heads % kv_heads or head_size % 2:
        problem = f"{kv_heads} key heads of size {head_size} do not suit {heads} query heads."
        raise _refuse(path, problem)
    experts = size("num_local_experts", "num_experts", "n_routed_experts", default=0)
    inner_keys = ("intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size")
    stem = os.path.splitext(os.path.basename(path))[0]
    return DecoderConfig(
        name=kind if stem == "config" else stem,
        family=family,
        layers=size("num_hidden_layers", "n_layer", "num_layers", most=MAX_LAYERS),
        width=width,
        heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        inner_width=size(
            *(["moe_intermediate_size"] if experts else []),
            *inner_keys,
            default=None if family.gated else 4 * width,
        ),
        vocabulary=size("vocab_size", "padded_vocab_size"),
        max_tokens=size("max_position_embeddings", "n_positions", "seq_length", default=2048),
        tied=bool(fields.get("tie_word_embeddings", family.tied)),
        experts=experts,
        experts_per_token=size("num_experts_per_tok", most=experts) if experts else 0,
        shared_inner_width=size("shared_expert_intermediate_size", default=0),
        notes=tuple(_notes(fields, kind)),
    )
