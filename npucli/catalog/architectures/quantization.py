"""How a checkpoint's weights and cache are quantised, from the ways in which tools record that."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct, structs

from npucli.catalog.architectures.blocks import Architecture, Block, Matrix, Role, Storage
from npucli.catalog.architectures.keys import Keys, refusal
from npucli.errors import BadInput

_USUAL_GROUP = 128
# A group of integer weights has a 16-bit scale and a 4-bit zero point.
_GROUP_BITS = 20
STORAGES = {
    each.name: each
    for each in (
        Storage("w8a8", 8, integer=True),
        Storage("w8a16", 8),
        Storage("w4a8", 4 + _GROUP_BITS / _USUAL_GROUP, integer=True),
        Storage("w4a16", 4 + _GROUP_BITS / _USUAL_GROUP),
        Storage("fp8", 8),
        # An 8-bit scale for each 32 weights, or for each 16.
        Storage("fp4", 4.25),
        Storage("nvfp4", 4.5),
    )
}
_SYNONYMS = {"int8": "w8a8", "w8a8s": "w8a8", "int4": "w4a16", "mxfp4": "fp4", "fbgemm_fp8": "fp8"}
_UNQUANTISED = ("", "none", "float", "bf16", "fp16", "bfloat16", "float16")
_EXEMPTION_KEYS = (
    *("ignore", "ignored_layers", "modules_to_not_convert"),
    *("exclude_modules", "llm_int8_skip_modules"),
)
# The modules that a checkpoint exempts, by the words in their names. The first match counts.
_MODULES: tuple[tuple[str, Role], ...] = (
    (r"norm|lm_head|embed|router|vis(ion|ual)|audio|projector|mtp|conv|index", "fixed"),
    (r"gate\W*$|in_proj_(a|b|ba)\b|bias|a_log|eh_proj|shared_head|output_layer", "fixed"),
    (r"shared_expert|shared_mlp", "shared"),
    (r"experts", "experts"),
    (r"linear_attn|mamba|mixer", "recurrent"),
    (r"attn|attention|\b[qkvo]_proj", "attention"),
    (r"mlp|feed_forward|(up|gate|down)_proj", "dense"),
)
_FIRST_PRODUCTS = re.compile(r"\b([qkv]|qkv|up|gate|gate_up|in)_\w*proj")
_LAST_PRODUCTS = re.compile(r"\b(o|out|down)_proj")


class _Exemption(Struct, frozen=True):
    # None is any.
    layer: int | None
    role: Role | None
    is_last_product: bool | None


class Scheme(Struct, frozen=True):
    weights: Storage | None = None
    experts: Storage | None = None
    exemptions: frozenset[_Exemption] = frozenset()

    @classmethod
    def named(cls, name: str) -> "Scheme":
        storage = STORAGES.get(_SYNONYMS.get(name, name))
        return cls(storage, storage)

    def storage(self, matrix: Matrix, layer: int) -> Storage | None:
        is_exempt = any(
            _Exemption(where, role, side) in self.exemptions
            for where in (None, layer)
            for role in (None, matrix.role)
            for side in (None, matrix.split == "inputs")
        )
        if is_exempt or matrix.role == "fixed":
            return None
        return self.experts if matrix.role == "experts" else self.weights


def _unknown(keys: Keys, key: str, value: object) -> BadInput:
    hint = "Say what the weights are with --quantization."
    return refusal(keys.origin, f"{key} has {value!r:.60}, whose size is not known.", hint)


def _named(keys: Keys, key: str) -> Storage | None:
    value = keys.get(key)
    name = str(value or "").strip().lower().removesuffix("_dynamic")
    if name not in _UNQUANTISED and not Scheme.named(name).weights:
        raise _unknown(keys, key, value)
    return Scheme.named(name).weights


def _integers(keys: Keys, table: str, bits_key: str, integer: bool = False) -> Storage:
    bits, per_channel = keys.size(f"{table}.{bits_key}", most=16), f"{table}.group_size"
    group = 0 if keys.get(per_channel) == -1 else keys.size(per_channel, 0)
    name = f"w{bits}a{8 if integer else 16}"
    return Storage(name, bits + (_GROUP_BITS / group if group else 0), integer)


def _compressed_tensors(keys: Keys) -> Storage:
    groups = keys.get(key := "quantization_config.config_groups")
    if not isinstance(groups, Mapping) or len(groups) != 1:
        raise _unknown(keys, key, groups)
    group = keys.overridden({"group": next(iter(groups.values()))})
    if group.get("group.weights.type") == "float":
        narrow = "fp4" if group.get("group.weights.group_size") == 32 else "nvfp4"
        return STORAGES["fp8" if group.size("group.weights.num_bits") == 8 else narrow]
    return _integers(group, "group.weights", "num_bits", group.has("group.input_activations"))


def _declared(keys: Keys) -> Storage | None:
    table = "quantization_config"
    method = str(keys.get(f"{table}.quant_method")).lower()
    if method in ("gptq", "awq", "auto-round"):
        return _integers(keys, table, "bits")
    if method == "compressed-tensors":
        return _compressed_tensors(keys)
    if method == "bitsandbytes":
        # Its 4-bit blocks of 64 have a 32-bit scale.
        return Storage("nf4", 4.5) if keys.flag(f"{table}.load_in_4bit") else STORAGES["w8a16"]
    for key in ("quantize", f"{table}.quant_algo", f"{table}.model_quant_type"):
        if keys.has(key):
            return _named(keys, key)
    if keys.get(table) and not keys.has(f"{table}.quant_method"):
        raise _unknown(keys, table, keys.get(table))
    return _named(keys, f"{table}.quant_method")


def _exemption(keys: Keys, key: str, entry: Any) -> _Exemption:
    name = str(entry).lower().replace("\\", "")
    layer = re.search(r"layers\.(\d{1,9})\b(.*)", name)
    role = next((role for words, role in _MODULES if re.search(words, name)), None)
    if role is None and (layer is None or layer[2].strip(".*$")):
        raise _unknown(keys, key, entry)
    first, last = bool(_FIRST_PRODUCTS.search(name)), bool(_LAST_PRODUCTS.search(name))
    is_last = None if first == last or "|" in name else last
    return _Exemption(int(layer[1]) if layer else None, role, is_last)


def read_scheme(keys: Keys) -> Scheme:
    weights = _declared(keys)
    experts = _named(keys, "expert_dtype") or weights
    if keys.get("quantization_config.quant_method") == "mxfp4":
        weights = None
    listed = ((key, keys.get(f"quantization_config.{key}")) for key in _EXEMPTION_KEYS)
    exemptions = (
        _exemption(keys, f"quantization_config.{key}", entry)
        for key, entries in listed
        if isinstance(entries, list)
        for entry in entries
    )
    return Scheme(weights, experts, frozenset(exemptions))


def read_cache_quantization(keys: Keys) -> str | None:
    if str(keys.get("kv_quant_type")).upper() == "C8":
        return "int8"
    return "fp8" if keys.has("kv_cache_scheme") else None


def quantized(model: Architecture, scheme: Scheme) -> Architecture:
    def stored(block: Block, layer: int) -> Block:
        matrices = (structs.replace(m, storage=scheme.storage(m, layer)) for m in block.matrices)
        return structs.replace(block, matrices=tuple(matrices))

    names = dict.fromkeys(each.name for each in (scheme.weights, scheme.experts) if each)
    if not names:
        return model
    layers = tuple(tuple(stored(b, n) for b in layer) for n, layer in enumerate(model.layers))
    return structs.replace(model, layers=layers, quantization=" and ".join(names))
