"""Dense feed-forward blocks and mixtures of experts, and which layers have which."""

from msgspec import structs

from npucli.catalog.architectures.blocks import Block, Matrix, Role
from npucli.catalog.architectures.keys import Keys

# Choosing the experts, sorting the tokens by expert and back, and the gates and sums.
_ROUTING_KERNELS = 8
_SPARSE_LAYER_NAMES = {"dense": False, "sparse": True, "moe": True, "hash_moe": True}


def _matrices(keys: Keys, width: int, inner: int, role: Role) -> list[Matrix]:
    prefix, bias = "" if role == "dense" else f"{role}_", keys.flag("mlp_bias")
    up = Matrix(f"{prefix}up", width, inner, "outputs", role, bias=bias)
    down = Matrix(f"{prefix}down", inner, width, "inputs", role, bias=bias)
    return [*[up] * (1 + keys.family.gated), down] if inner else []


def _inner_width(keys: Keys) -> int:
    family, width = keys.family, keys.size("hidden_size")
    usual = None if family.gated else int(keys.ratio("expansion_ratio", 4) * width)
    inner = int(keys.size("intermediate_size", usual) * family.inner_share)
    if keys.flag("block_auto_adjust_ff_dim"):
        # Llama's first recipe: a gated block gets two thirds, so that it weighs what it did.
        inner = 2 * inner // 3
        if multiplier := keys.ratio("block_ffn_dim_multiplier", 0):
            multiple = keys.size("block_multiple_of", 1)
            inner = -(-int(inner * multiplier) // multiple) * multiple
    return inner


def dense(keys: Keys, widen: int = 1) -> Block:
    inner = widen * _inner_width(keys)
    return Block("feed_forward", tuple(_matrices(keys, keys.size("hidden_size"), inner, "dense")))


def experts(keys: Keys) -> Block:
    width, count = keys.size("hidden_size"), keys.size("num_experts")
    usual = keys.family.defaults.get("num_experts_per_tok")
    chosen = min(keys.size("num_experts_per_tok", usual, most=count), count)
    inner = keys.size("moe_intermediate_size", 0) or _inner_width(keys)
    shared = keys.size("shared_expert_intermediate_size", 0)
    shared = shared or inner * keys.size("n_shared_experts", 0)
    role: Role = "shared"
    if keys.family.experts == "beside":
        shared, role = _inner_width(keys), "dense"
    matrices = [Matrix("router", width, count, None, "fixed")]
    if narrow := keys.size("moe_latent_size", 0):
        matrices.append(Matrix("narrow", width, narrow, None, "shared"))
        matrices.append(Matrix("widen", narrow, width, None, "shared"))
    routed = _matrices(keys, narrow or width, inner, "experts")
    matrices += [structs.replace(each, copies=count, used=chosen) for each in routed]
    matrices += _matrices(keys, width, shared, role)
    return Block("experts", tuple(matrices), vector_kernels=_ROUTING_KERNELS)


def expert_layers(keys: Keys, layers: int) -> list[bool]:
    """Whether each layer has experts."""
    if not keys.family.experts or not keys.flag("enable_moe_block", True):
        return [False] * layers
    if not keys.size("num_experts", 0):
        return [False] * layers
    if names := keys.by_layer("mlp_layer_types", layers):
        if unknown := [name for name in names if str(name) not in _SPARSE_LAYER_NAMES]:
            raise keys.wrong("mlp_layer_types", f"has {unknown[0]!r:.40}, which is not known")
        return [_SPARSE_LAYER_NAMES[name] for name in names]
    if (listed := keys.indices("moe_layers")) is not None:
        return [layer in listed for layer in range(layers)]
    if isinstance(keys.get("moe_layer_freq"), list):
        return [bool(each) for each in keys.by_layer("moe_layer_freq", layers) or ()]
    first, last = keys.size("first_k_dense_replace", 0), layers
    if keys.get("moe_layer_end_index") != -1:
        last = keys.size("moe_layer_end_index", layers)
    step, frequency = keys.size("decoder_sparse_step", 1), keys.size("moe_layer_freq", 1)
    offset = keys.size("expert_layer_offset", 0) if keys.has("expert_layer_offset") else step - 1
    plain = keys.indices("mlp_only_layers") or []
    return [
        first <= n <= last and n % step == offset and n % frequency == 0 and n not in plain
        for n in range(layers)
    ]
