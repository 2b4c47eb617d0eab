"""How a checkpoint's weights and cache are quantised, from the ways in which tools record that."""

import re
from collections.abc import Mapping
from statistics import mode
from typing import Any

from msgspec import Struct, structs

from npucli.catalog.architectures.blocks import Architecture, Block, Matrix, Storage
from npucli.catalog.architectures.keys import Keys, refusal
from npucli.catalog.architectures.modules import HEAD, Place, places_around, places_named
from npucli.errors import BadInput

_TABLE, _MIXED = "quantization_config", "MIXED_PRECISION"
_USUAL_GROUP = 128
# A group of integer weights has a 16-bit scale and, unless it is symmetric, a 4-bit zero point.
_SCALE_BITS, _GROUP_BITS = 16, 20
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
_SYNONYMS = {
    **dict.fromkeys(("int8", "w8a8s", "w8a8_mix"), "w8a8"),
    **dict.fromkeys(("fbgemm_fp8", "fp8_pb_wo", "fp8_per_channel_per_token"), "fp8"),
    "int4": "w4a16",
    "mxfp4": "fp4",
    "w4a16_nvfp4": "nvfp4",
}
_UNQUANTISED = ("", "none", "float", "bf16", "fp16", "bfloat16", "float16")
_EXEMPTION_KEYS = (
    *("ignore", "ignored_layers", "modules_to_not_convert"),
    *("exclude_modules", "llm_int8_skip_modules"),
)
# Forms, each for the modules that a name or a pattern stands for. None is not quantised.
_Listing = list[tuple[str, Storage | None]]


class Scheme(Struct, frozen=True):
    usual: Storage | None = None
    exceptions: Mapping[Place, Storage | None] = {}

    def storage(self, matrix: Matrix, layer: int) -> Storage | None:
        if matrix.role == "fixed":
            return self.exceptions.get(HEAD) if matrix.name == HEAD.product else None
        listed = (place for place in places_around(matrix, layer) if place in self.exceptions)
        return next((self.exceptions[place] for place in listed), self.usual)


def storage_named(name: str) -> Storage | None:
    return STORAGES.get(_SYNONYMS.get(name, name))


def _unknown(keys: Keys, key: str, value: object) -> BadInput:
    hint = "Say what the weights are with --quantization."
    return refusal(keys.origin, f"{key} has {value!r:.60}, whose size is not known.", hint)


def _form(keys: Keys, key: str, value: object) -> Storage | None:
    name = str(value or "").strip().lower().removesuffix("_dynamic")
    if name not in _UNQUANTISED and not storage_named(name):
        raise _unknown(keys, key, value)
    return storage_named(name)


def _integers(keys: Keys, table: str, bits_key: str, integer: bool = False) -> Storage:
    bits, per_channel = keys.size(f"{table}.{bits_key}", most=16), f"{table}.group_size"
    group = 0 if keys.get(per_channel) == -1 else keys.size(per_channel, 0)
    name = f"w{bits}a{8 if integer else 16}"
    group_bits = _SCALE_BITS if keys.flag(f"{table}.symmetric") else _GROUP_BITS
    return Storage(name, bits + (group_bits / group if group else 0), integer)


def _table(keys: Keys, key: str) -> Mapping[str, Any]:
    if not isinstance(table := keys.get(key) or {}, Mapping):
        raise _unknown(keys, key, table)
    return table


def _compressed_tensors(keys: Keys) -> tuple[Storage | None, _Listing]:
    """Each group has a form and its targets, which are modules or every linear layer."""
    if not (groups := _table(keys, key := f"{_TABLE}.config_groups")):
        raise _unknown(keys, key, groups)
    usual, listing = None, _Listing()
    for fields in groups.values():
        group = keys.overridden({"group": fields})
        if group.get("group.weights.type") == "float":
            narrow = "fp4" if group.get("group.weights.group_size") == 32 else "nvfp4"
            form = STORAGES["fp8" if group.size("group.weights.num_bits") == 8 else narrow]
        else:
            has_inputs = group.has("group.input_activations")
            form = _integers(group, "group.weights", "num_bits", has_inputs)
        if not isinstance(targets := group.get("group.targets") or ["Linear"], list):
            raise _unknown(keys, key, targets)
        usual = form if "Linear" in targets else usual
        listing += [(str(name), form) for name in targets if name != "Linear"]
    return usual, listing


def _overridden(keys: Keys) -> _Listing:
    """The modules to which GPTQ or AutoRound gives other bits. "-:" marks those left alone."""
    listing = _Listing()
    table = {key: keys.get(f"{_TABLE}.{key}") for key in ("bits", "group_size")}
    for key in ("dynamic", "extra_config"):
        for name, fields in _table(keys, f"{_TABLE}.{key}").items():
            own = fields if isinstance(fields, Mapping) else {}
            if name.startswith("-:") or own.get("bits") in (16, 32):
                listing.append((name, None))
            elif "bits" in own:
                listing.append(
                    (name, _integers(keys.overridden({key: {**table, **own}}), key, "bits"))
                )
    return listing


def _by_tensor(keys: Keys) -> tuple[Storage | None, _Listing]:
    """Huawei's quantiser names each tensor's form, and leaves the delicate ones as they were."""
    listing = [
        (name.removesuffix(".weight"), _form(keys, name, form))
        for name, form in _table(keys, _TABLE).items()
        if name.endswith(".weight")
    ]
    return mode([form for _, form in listing if form] or [None]), listing


def _declared(keys: Keys) -> tuple[Storage | None, _Listing]:
    """The usual form, and the modules that have another."""
    method = str(keys.get(f"{_TABLE}.quant_method")).lower()
    if method in ("gptq", "awq", "auto-round"):
        return _integers(keys, _TABLE, "bits"), _overridden(keys)
    if method == "compressed-tensors":
        return _compressed_tensors(keys)
    if method == "bitsandbytes":
        # Its 4-bit blocks of 64 have a 32-bit scale, or with double quantisation an 8-bit one.
        bits = 4.127 if keys.flag(f"{_TABLE}.bnb_4bit_use_double_quant") else 4.5
        return Storage("nf4", bits) if keys.flag(f"{_TABLE}.load_in_4bit") else STORAGES[
            "w8a16"
        ], []
    if method == "mxfp4":
        return None, [("experts", STORAGES["fp4"])]
    if (described := _by_tensor(keys))[1]:
        return described
    for key in ("quantize", f"{_TABLE}.quant_algo", f"{_TABLE}.model_quant_type"):
        if keys.has(key):
            return _form(keys, key, keys.get(key)), []
    if keys.get(_TABLE) and not keys.has(f"{_TABLE}.quant_method"):
        raise _unknown(keys, _TABLE, keys.get(_TABLE))
    return _form(keys, key := f"{_TABLE}.quant_method", keys.get(key)), []


def _mixed(keys: Keys) -> tuple[Storage | None, _Listing]:
    """NVIDIA's quantiser lists what it changed. The rest is as the checkpoint was before."""
    layers = _table(keys, key := f"{_TABLE}.quantized_layers")
    if not layers or not all(isinstance(own, Mapping) for own in layers.values()):
        raise _unknown(keys, f"{_TABLE}.quant_algo", _MIXED)
    before = STORAGES["fp8"] if keys.get(f"{_TABLE}.quant_method") == "fp8" else None
    return before, [(name, _form(keys, key, own.get("quant_algo"))) for name, own in layers.items()]


def _exempt(keys: Keys) -> _Listing:
    lists = (keys.get(f"{_TABLE}.{key}") for key in _EXEMPTION_KEYS)
    return [(str(name), None) for names in lists if isinstance(names, list) for name in names]


def read_scheme(keys: Keys, layers: int) -> Scheme:
    is_mixed = keys.get(f"{_TABLE}.quant_algo") == _MIXED
    usual, listing = _mixed(keys) if is_mixed else _declared(keys)
    if experts := _form(keys, "expert_dtype", keys.get("expert_dtype")):
        listing.insert(0, ("experts", experts))
    # A large model lists 45,000 tensors, which differ mostly in their expert's number.
    forms = {re.sub(r"experts\.\d+", "experts", name): form for name, form in listing}
    exceptions: dict[Place, Storage | None] = {}
    for name, form in (*forms.items(), *([] if is_mixed else _exempt(keys))):
        places = places_named(name, layers, experts_beside=keys.family.experts == "beside")
        if places is None and form != usual:
            raise _unknown(keys, _TABLE, name)
        exceptions |= dict.fromkeys(places or (), form)
    return Scheme(usual, exceptions)


def names_quantizer(keys: Keys) -> bool:
    return keys.has(f"{_TABLE}.quant_method") or keys.has(f"{_TABLE}.quant_algo")


def read_cache_quantization(keys: Keys) -> str | None:
    if str(keys.get("kv_quant_type")).upper() == "C8":
        return "int8"
    return "fp8" if keys.has("kv_cache_scheme") else None


def quantized(model: Architecture, scheme: Scheme) -> Architecture:
    def stored(block: Block, layer: int) -> Block:
        matrices = (structs.replace(m, storage=scheme.storage(m, layer)) for m in block.matrices)
        return structs.replace(block, matrices=tuple(matrices))

    if not scheme.usual and not any(scheme.exceptions.values()):
        return model
    layers = tuple(tuple(stored(b, n) for b in layer) for n, layer in enumerate(model.layers))
    model = structs.replace(model, layers=layers, head=stored(model.head, len(layers)))
    names = dict.fromkeys(m.storage.name for b in model.blocks() for m in b.matrices if m.storage)
    return structs.replace(model, quantization=" and ".join(names) or None)
