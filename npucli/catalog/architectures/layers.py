"""Which blocks each layer has. Families say that in many ways."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from msgspec import structs

from npucli.catalog.architectures import attention, feed_forward, recurrent
from npucli.catalog.architectures.blocks import Block
from npucli.catalog.architectures.keys import Keys

MAX_LAYERS = 1024
Kind = Literal["full", "sliding", "chunked", "sparse", "merged", "recurrent", "dense", "experts"]
_WORDS: dict[Kind, str] = {
    "full": "full_attention attention global indexed_attention deepseek_sparse_attention hybrid",
    "sliding": "sliding_attention local",
    "chunked": "chunked_attention",
    "sparse": "compressed_sparse_attention",
    "merged": "heavily_compressed_attention",
    "recurrent": "linear_attention mamba conv",
    "dense": "mlp",
    "experts": "moe",
}
# The keys that give each layer's kind, and what their entries mean.
_LISTS: dict[str, dict[str, Kind]] = {
    "layer_types": {word: kind for kind, words in _WORDS.items() for word in words.split()},
    "hybrid_override_pattern": {"M": "recurrent", "*": "full", "-": "dense", "E": "experts"},
    "attn_type_list": {"0": "recurrent", "1": "full"},
    "compress_ratios": {"0": "sliding", "4": "sparse", "128": "merged"},
}
# An architecture search rounds each inner width up to this.
_SEARCHED_MULTIPLE = 256


def _count(keys: Keys) -> int:
    if keys.family.layer == "single":
        key = "layer_types" if keys.is_given("layer_types") else "hybrid_override_pattern"
        if isinstance(listed := keys.get(key), list | str) and 0 < len(listed) <= MAX_LAYERS:
            return len(listed)
    return keys.size("num_hidden_layers", most=MAX_LAYERS)


def _kinds(keys: Keys, layers: int) -> list[Kind]:
    for key, meanings in _LISTS.items():
        if entries := keys.by_layer(key, layers):
            if unknown := [entry for entry in entries if str(entry) not in meanings]:
                raise keys.wrong(key, f"has {unknown[0]!r:.40}, which is not known")
            return [meanings[str(entry)] for entry in entries]
    family, numbers = keys.family, range(layers)
    if family.attention == "compressed":
        return ["sparse" if n % 2 and n > 1 else "merged" for n in numbers]
    other: Kind = "chunked" if keys.size("attention_chunk_size", 0) else "sliding"
    other = "recurrent" if family.recurrent else other
    if (full := keys.indices("full_attn_layers")) is not None:
        return ["full" if n + 1 in full else other for n in numbers]
    if (full := keys.indices("attn_layer_indices")) is not None:
        return ["full" if n in full else other for n in numbers]
    if period := keys.size("full_attention_interval", 0):
        offset = keys.size("attn_layer_offset", 0) if keys.has("attn_layer_offset") else period - 1
        return ["full" if n % period == offset else other for n in numbers]
    first = keys.size("max_window_layers", 0)
    return ["full" if n < first else other for n in numbers]


def _window(keys: Keys, kind: Kind) -> int | None:
    if kind == "chunked":
        return keys.size("attention_chunk_size", 0) or None
    slides = kind == "sliding" and keys.flag("use_sliding_window", True)
    return (keys.size("sliding_window", 0) or None) if slides else None


def _shares_index(keys: Keys, number: int) -> bool:
    """Whether a layer of sparse attention takes its picks from the layer before."""
    for key in ("indexer_types", "index_topk_pattern"):
        if entries := keys.by_layer(key, number + 1):
            return entries[number] in ("shared", "S")
    skipped = keys.size("index_skip_topk_offset", 2)
    return max(number - skipped + 1, 0) % keys.size("index_topk_freq", 1) > 0


def _mixer(keys: Keys, kind: Kind, number: int, borrows_cache: bool) -> Block:
    family = keys.family
    if kind == "recurrent" and family.recurrent:
        return recurrent.BUILDERS[family.recurrent](keys)
    if family.attention == "compressed" and kind in ("sliding", "sparse", "merged"):
        stride = None if kind == "sliding" else keys.size(f"{kind}_stride")
        return attention.compressed(keys, stride, sparse=kind == "sparse")
    if kind not in ("full", "sliding", "chunked") or family.attention == "compressed":
        raise keys.wrong("layer_types", f"has a {kind} layer, which this model type has not")
    if family.attention == "latent":
        return attention.latent(keys, indexes=not _shares_index(keys, number))
    return attention.grouped(keys, _window(keys, kind), borrows_cache=borrows_cache)


def _own_keys(keys: Keys, kind: Kind, number: int) -> Keys:
    """A layer's keys, where layers differ in shape."""
    table = keys.get("per_layer_config")
    if isinstance(table, Mapping):
        own = [fields for name, fields in table.items() if name.lstrip("0") == str(number or "")]
        if not all(isinstance(fields, Mapping) for fields in own):
            raise keys.wrong("per_layer_config", "must hold a table for each layer")
        return keys.overridden(own[0]) if own else keys
    if kind != "full" or not keys.has("global_head_dim"):
        return keys
    fields = {"head_dim": keys.size("global_head_dim")}
    if keys.flag("attention_k_eq_v") and keys.has("num_global_key_value_heads"):
        fields["num_key_value_heads"] = keys.size("num_global_key_value_heads")
    return keys.overridden(fields)


def _searched(keys: Keys, entry: Any) -> Iterator[Block]:
    """A layer that an architecture search shaped, each half of which may be gone or linear."""
    own = keys.overridden({"block": entry})
    if own.flag("block.attention.replace_with_linear"):
        yield attention.linear_stand_in(keys)
    elif not own.flag("block.attention.no_op"):
        kv_heads = keys.size("num_attention_heads") // own.size("block.attention.n_heads_in_group")
        window = own.size("block.attention.window_length", 0) or None
        yield attention.grouped(keys.overridden({"num_key_value_heads": kv_heads}), window)
    if own.flag("block.ffn.replace_with_linear"):
        yield attention.linear_stand_in(keys)
    elif not own.flag("block.ffn.no_op"):
        inner = int(2 * own.ratio("block.ffn.ffn_mult", 0) * keys.size("hidden_size") / 3)
        inner = -(-inner // _SEARCHED_MULTIPLE) * _SEARCHED_MULTIPLE
        yield feed_forward.dense(keys.overridden({"intermediate_size": inner}))


def _usual(keys: Keys, layers: int) -> Iterator[list[Block]]:
    family, sparse = keys.family, feed_forward.expert_layers(keys, layers)
    first_borrower = layers - keys.size("num_kv_shared_layers", 0, most=layers)
    kinds = _kinds(keys, layers)
    if family.ends_with_full_attention:
        kinds[-1] = "full"
    for number, kind in enumerate(kinds):
        own, borrows = _own_keys(keys, kind, number), number >= first_borrower
        if family.layer == "single" and kind in ("dense", "experts"):
            yield [feed_forward.dense(own) if kind == "dense" else feed_forward.experts(own)]
            continue
        mixers: list[Kind] = ["full", "recurrent"] if family.layer == "triple" else [kind]
        blocks = [_mixer(own, each, number, borrows) for each in mixers]
        if family.layer != "single":
            widen = 2 if borrows and keys.flag("use_double_wide_mlp") else 1
            has_experts = sparse[number]
            blocks += [feed_forward.experts(own) if has_experts else feed_forward.dense(own, widen)]
        yield blocks


def norm_size(keys: Keys) -> int:
    return keys.size("hidden_size") * (2 if keys.family.norm == "layer" else 1)


def build_layers(keys: Keys) -> tuple[tuple[Block, ...], ...]:
    count, more = _count(keys), keys.family.output_norms
    norms = norm_size(keys) * (1 + more)

    def with_norms(block: Block) -> Block:
        small, kernels = block.small_parameters + norms, block.vector_kernels + more
        return structs.replace(block, small_parameters=small, vector_kernels=kernels)

    searched = keys.by_layer("block_configs", count)
    layers = [list(_searched(keys, e)) for e in searched] if searched else _usual(keys, count)
    return tuple(tuple(map(with_norms, layer)) for layer in layers)
