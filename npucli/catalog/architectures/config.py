"""Finding and reading a model's config.json. One that cannot be sized with certainty is refused."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from npucli.catalog.architectures.blocks import Architecture, Block, Matrix
from npucli.catalog.architectures.family import FOLDER, load_family
from npucli.catalog.architectures.keys import Keys, refusal
from npucli.catalog.architectures.layers import build_layers, norm_size
from npucli.catalog.architectures.quantization import (
    Scheme,
    names_quantizer,
    quantized,
    read_cache_quantization,
    read_scheme,
    storage_named,
)
from npucli.catalog.shipped import shipped_names
from npucli.errors import suggest
from npucli.host.reading import read_text
from npucli.units import MIB

_HUB_NAME = re.compile(r"(\w[\w.-]*)/[\w.-]+(?<!\.json)")
# Huawei's quantiser leaves config.json as it was, and names each tensor's form in this file.
_DESCRIPTION = "quant_model_description.json"
# NVIDIA's does the same with this one.
_MODELOPT = "hf_quant_config.json"
# Older quantisers put those lists in config.json itself.
_MAX_BYTES = 64 * MIB
# Where a model that also sees or hears keeps its language model, and what it says for both.
_INNER_TABLES = ("text_config", "llm_config", "language_config")
_OUTER_KEYS = (
    *("model_type", "tie_word_embeddings", "dtype", "torch_dtype"),
    *("quantization_config", "quantize"),
)
_MAIN_KEYS = ("hidden_size", "num_hidden_layers", "intermediate_size", "vocab_size")
# For each trait of a family: words in the keys that only that trait explains, and what they mean.
_TELLING_WORDS = {
    "experts": (r"expert|moe(?![a-z])", "experts"),
    "recurrent": (r"mamba|ssm_|state_size|^linear_|hybrid_", "recurrent layers"),
    "attention": (r"lora_rank", "latent attention"),
}
# A width in one of those parts. Variants add such keys, and keep their parent's model_type.
_WIDTH_KEY = re.compile(r"(expert|moe|mamba|ssm|latent|lora|mlp|ffn).*_(size|dim|rank|width)$")
_UNSTATED_MAX_TOKENS = 2048
_PLAIN_TYPE = "_plain"


def _locate(name: str) -> str:
    if os.path.isdir(name):
        return os.path.join(name, "config.json")
    match = _HUB_NAME.fullmatch(name)
    if not match or os.path.exists(match[1]):
        return name
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        for beside in (_DESCRIPTION, _MODELOPT):
            with suppress(EntryNotFoundError):
                hf_hub_download(name, beside)
        return hf_hub_download(name, "config.json")
    except (OSError, ValueError) as error:
        problem = f"this is no file, and Hugging Face did not give it ({type(error).__name__})."
        hint = f"Check the name and HF_TOKEN, or run `hf download {name} config.json` elsewhere."
        raise refusal(name, problem, hint) from None


def _load(path: str) -> dict[str, Any]:
    try:
        fields = json.loads(read_text(path, _MAX_BYTES))
    except (ValueError, RecursionError) as error:
        raise refusal(path, f"this is not JSON ({error}).") from None
    if not isinstance(fields, dict):
        raise refusal(path, "this is not a JSON object.")
    return fields


def _with_quantization(fields: dict[str, Any], folder: str) -> dict[str, Any]:
    """Huawei's file outranks the config, which may still describe the checkpoint before it."""
    if os.path.isfile(path := os.path.join(folder, _DESCRIPTION)):
        return fields | {"quantization_config": _load(path)}
    if os.path.isfile(path := os.path.join(folder, _MODELOPT)):
        tables = _load(path).get("quantization"), fields.get("quantization_config") or {}
        if not (isinstance(tables[0], dict) and isinstance(tables[1], dict)):
            raise refusal(path, "this does not say how the weights are quantised.")
        return fields | {"quantization_config": tables[0] | tables[1]}
    return fields


def read_architecture(name: str, quantization: str | None = None) -> Architecture:
    """`name` is the file, the folder that holds it, or a model's name on Hugging Face."""
    path = _locate(name)
    fields = _load(path)
    stem = os.path.splitext(os.path.basename(path))[0]
    if stem == "config":
        fields = _with_quantization(fields, os.path.dirname(path))
        stem = "" if os.path.exists(name) else name
    return describe(fields, name if stem == name else path, stem, quantization)


def _keys(fields: Mapping[str, Any], origin: str) -> Keys:
    kind = str(fields.get("model_type") or "").strip().lower()
    if kind in (known := shipped_names(FOLDER)):
        return Keys(fields, load_family(kind), origin)
    if not kind:
        return Keys(fields, load_family(_PLAIN_TYPE), origin)
    if "bert" in kind:
        raise refusal(origin, f"{kind!r} is an encoder.", "Try `npu profile bert-base`.")
    telling = re.compile("|".join(["encoder", *(words for words, _ in _TELLING_WORDS.values())]))
    particular = ", ".join(key for key in fields if fields[key] and telling.search(key))
    problem = f"model_type {kind!r:.60} is not known, so its size would be a guess."
    problem += f" Nor is its use of {particular:.300}." if particular else ""
    hint = "If it is built exactly like a known type, put that in model_type."
    raise refusal(origin, problem, suggest(kind, known) + hint)


def _refuse_strange_keys(keys: Keys) -> None:
    """What the config sets and nothing has read, where that may change the model's size."""
    family, kind = keys.family, keys.fields.get("model_type")
    if not kind and (unread := sorted(keys.fields.keys() - keys.asked)):
        problem = f"model_type is missing, so the meaning of {', '.join(unread):.300} is not known."
        raise refusal(keys.origin, problem, 'Add it, as in "model_type": "llama".')
    plain = load_family(_PLAIN_TYPE)
    lacks = [w for t, w in _TELLING_WORDS.items() if getattr(family, t) == getattr(plain, t)]
    strange = [key for key in family.unsupported if keys.get(key)]
    unread = [key for key, value in keys.fields.items() if value and key not in keys.asked]
    for words, meaning in lacks:
        if found := [key for key in unread if re.search(words, key)]:
            strange.append(f"{meaning} ({', '.join(found)})")
    known = {*family.defaults, *family.idle, *keys.spelt}
    strange = strange or [key for key in unread if _WIDTH_KEY.search(key) and key not in known]
    if strange:
        problem = f"the size of a {kind!r} model with {', '.join(strange):.300} is not known."
        raise refusal(keys.origin, problem, "Check that model_type is the model's own.")


def _ends(keys: Keys, layers: int, max_tokens: int) -> tuple[Block, Block]:
    """The embedding and the head."""
    width, words = keys.size("hidden_size"), keys.size("vocab_size")
    narrow = keys.size("word_embed_proj_dim", width)
    tables = [Matrix("tokens", words, narrow, "inputs", "fixed", used=0)]
    head = [Matrix("head", narrow, words, "outputs", "fixed", copies=1 - keys.flag("tied"))]
    if narrow != width:
        tables.append(Matrix("widen", narrow, width, None, "fixed"))
        head.insert(0, Matrix("narrow", width, narrow, None, "fixed"))
    if keys.family.learned_positions:
        tables.append(Matrix("positions", max_tokens, width, None, "fixed", used=0))
    if extra := layers * keys.size("hidden_size_per_layer_input", 0):
        # Each layer has a small embedding of its own, with a projection, a gate and a way back.
        words = keys.size("vocab_size_per_layer_input", words)
        tables.append(Matrix("layer_tokens", words, extra, "inputs", "fixed", used=0))
        tables.append(Matrix("layer_inputs", width, 3 * extra, "outputs", "fixed"))
    return Block("embedding", tuple(tables), 0, 1), Block("head", tuple(head), norm_size(keys))


def _notes(keys: Keys) -> Iterator[str]:
    if not keys.fields.get("model_type"):
        yield "The config has no model_type and only Llama's sizes, so it is read as a Llama."
    if left_out := [key for key in _MAIN_KEYS if keys.has(key) and not keys.is_given(key)]:
        taken = ", ".join(f"{key} {keys.get(key)}" for key in left_out)
        yield f"What the config leaves out is its type's default: {taken}."
    if keys.get("num_nextn_predict_layers"):
        yield "The draft layers for speculative decoding are not counted."


def describe(
    fields: Mapping[str, Any], origin: str, name: str = "", quantization: str | None = None
) -> Architecture:
    """Read a parsed config. `quantization` takes the place of what the config says of that."""
    notes = []
    if inner := next((fields[k] for k in _INNER_TABLES if isinstance(fields.get(k), dict)), None):
        outer = {key: fields[key] for key in _OUTER_KEYS if key in fields}
        # A quantiser writes its table for the whole model, beside the original's inner one.
        fields = (
            outer | inner | {key: outer[key] for key in ["quantization_config"] if outer.get(key)}
        )
        notes.append("Only the language model is counted, without its other towers.")
    keys = _keys(fields, origin)
    width, layers = keys.size("hidden_size"), build_layers(keys)
    max_tokens = keys.size("max_position_embeddings", _UNSTATED_MAX_TOKENS)
    embedding, head = _ends(keys, len(layers), max_tokens)
    model = Architecture(
        name=name or str(fields.get("model_type") or "llama"),
        family=keys.family,
        width=width,
        vocabulary=keys.size("vocab_size"),
        max_tokens=max_tokens,
        embedding=embedding,
        layers=layers,
        head=head,
        cache_quantization=read_cache_quantization(keys),
        names_quantizer=not quantization and names_quantizer(keys),
        is_bf16="bfloat16" in (keys.get("dtype"), keys.get("torch_dtype")),
        has_wide_state=keys.get("state_dtype") == "float32",
        notes=(*notes, *_notes(keys)),
    )
    keys.asked |= {"model_type", "quantize", "quantization_config", "expert_dtype"}
    keys.refuse_misspellings()
    _refuse_strange_keys(keys)
    if quantization:
        return quantized(model, Scheme(storage_named(quantization)))
    return quantized(model, read_scheme(keys, len(layers)))
