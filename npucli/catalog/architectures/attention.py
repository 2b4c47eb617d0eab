"""The kinds of attention, as blocks."""

from functools import partial

from npucli.catalog.architectures.blocks import Block, Lookback, Matrix
from npucli.catalog.architectures.keys import Keys, refusal

_matrix = partial(Matrix, role="attention")


def _kv_heads(keys: Keys, heads: int) -> int:
    if keys.flag("multi_query") and not keys.flag("new_decoder_architecture"):
        return 1
    return keys.size("num_key_value_heads", heads) if keys.flag("grouped_query", True) else heads


def grouped(keys: Keys, window: int | None, *, borrows_cache: bool = False) -> Block:
    """Several query heads share each key head. A layer may borrow an earlier layer's keys."""
    family, width, heads = keys.family, keys.size("hidden_size"), keys.size("num_attention_heads")
    kv_heads, size = _kv_heads(keys, heads), keys.size("head_dim", width // heads or None)
    if heads % kv_heads:
        problem = f"{kv_heads} key heads of size {size} do not suit {heads} query heads."
        raise refusal(keys.origin, problem)
    bias = keys.flag("attention_bias")
    query = _matrix("qkv", width, heads * size, "outputs", heads=heads, bias=bias)
    key = _matrix("qkv", width, kv_heads * size, "outputs", heads=kv_heads, bias=bias)
    bias = keys.flag("attention_out_bias", bias)
    output = _matrix("output", heads * size, width, "inputs", heads=heads, bias=bias)
    values_are_keys = keys.flag("attention_k_eq_v") and window is None
    own_keys = 0 if borrows_cache else 2 - values_are_keys
    gates = keys.flag("attn_output_gate", family.output_gate)
    lookback = Lookback(
        heads=heads,
        kv_heads=kv_heads,
        pair_size=2 * size,
        entry_size=2 * size,
        keeps=not borrows_cache,
        window=window,
    )
    return Block(
        "attention",
        (*[query] * (1 + gates), *[key] * own_keys, output),
        small_parameters=2 * size * family.head_norms,
        vector_kernels=3 + 2 * family.head_norms + gates,
        lookbacks=(lookback,),
    )


def _indexer(keys: Keys, query_rank: int, stride: int = 1) -> tuple[list[Matrix], Lookback]:
    """A small attention that scores every entry, so that the large one reads only the best."""
    width, heads, size = map(keys.size, ("hidden_size", "index_n_heads", "index_head_dim"))
    matrices = [
        _matrix("index_query", query_rank, heads * size, None),
        _matrix("index_key", width, size + heads, None),
    ]
    return matrices, Lookback(
        heads=heads, kv_heads=1, pair_size=size, entry_size=size, stride=stride, is_split=False
    )


def latent(keys: Keys, *, indexes: bool = True) -> Block:
    """Keys and values come from one small latent, which alone is cached (DeepSeek-V2, 2024)."""
    width, heads = keys.size("hidden_size"), keys.size("num_attention_heads")
    rank, query_rank = keys.size("kv_lora_rank"), keys.size("q_lora_rank", 0)
    plain, rotary = keys.size("qk_nope_head_dim"), keys.size("qk_rope_head_dim", 0)
    value, picks = keys.size("v_head_dim", width // heads), keys.size("index_topk", 0)
    matrices = [
        _matrix("down", width, query_rank + rank + rotary, None),
        _matrix("query", query_rank or width, heads * (plain + rotary), "outputs", heads=heads),
        _matrix("key_value", rank, heads * (plain + value), "outputs", heads=heads),
        _matrix("output", heads * value, width, "inputs", heads=heads),
    ]
    if keys.flag("attn_output_gate"):
        matrices.append(_matrix("gate", width, heads * value, "outputs", heads=heads))
    lookbacks = [
        Lookback(
            heads=heads,
            kv_heads=1,
            pair_size=plain + rotary + value,
            generating_pair_size=2 * rank + rotary,
            entry_size=rank + rotary,
            picks=picks or None,
        )
    ]
    if picks and indexes:
        scoring, scores = _indexer(keys, query_rank or width)
        matrices += scoring
        lookbacks.append(scores)
    return Block("attention", tuple(matrices), query_rank + rank, 6, tuple(lookbacks))


def compressed(keys: Keys, stride: int | None, *, sparse: bool) -> Block:
    """One key head sees a short window, and older tokens merged `stride` to an entry."""
    width, heads, size = map(keys.size, ("hidden_size", "num_attention_heads", "head_dim"))
    query_rank, groups, rank = map(keys.size, ("q_lora_rank", "o_groups", "o_lora_rank"))
    streams = keys.size("hc_mult", 1)
    matrices = [
        _matrix("down", width, query_rank + size, None),
        _matrix("query", query_rank, heads * size, "outputs", heads=heads),
        _matrix("group", heads * size // groups, groups * rank, "outputs"),
        _matrix("output", groups * rank, width, "inputs"),
        # The residual stream has several lanes, which are mixed around both halves of the layer.
        Matrix("lanes", streams * width, 2 * streams * (streams + 2), None, "fixed"),
    ]
    look = partial(Lookback, heads=heads, kv_heads=1, pair_size=2 * size, entry_size=size)
    lookbacks = [look(window=keys.size("sliding_window"))]
    if stride:
        # A value and a gate for each token. Sparse entries overlap, which doubles both.
        matrices.append(_matrix("compress", width, 2 * size * (1 + sparse), None))
        lookbacks.append(look(stride=stride, picks=keys.size("index_topk") if sparse else None))
    if stride and sparse:
        scoring, scores = _indexer(keys, query_rank, stride)
        matrices += [*scoring, _matrix("index_key", width, 3 * scores.entry_size, None)]
        lookbacks.append(scores)
    return Block("attention", tuple(matrices), query_rank + size, 10, tuple(lookbacks))


def linear_stand_in(keys: Keys) -> Block:
    """One square matrix, which an architecture search left in place of a block."""
    width = keys.size("hidden_size")
    return Block("feed_forward", (Matrix("down", width, width, "inputs", "dense"),), 0, 1)
