"""Blocks that keep a state of fixed size in place of a cache: linear attention, state spaces."""

from collections.abc import Callable
from functools import partial

from npucli.catalog.architectures.blocks import Block, Matrix
from npucli.catalog.architectures.family import Recurrent
from npucli.catalog.architectures.keys import Keys

_matrix = partial(Matrix, role="recurrent")
# The convolution, the gates, the scan, and the norms before and after it.
_VECTOR_KERNELS = 6


def _block(
    keys: Keys,
    *,
    projected: int,
    inner: int,
    convolved: int,
    state: int,
    heads: int,
    others: tuple[Matrix, ...] = (),
    small: int = 0,
) -> Block:
    """A projection, a short convolution over `convolved` of its features, a scan, and back."""
    width = keys.size("hidden_size")
    taps = keys.size("conv_kernel") if convolved else 0
    into = _matrix("input", width, projected, "outputs")
    return Block(
        "recurrent",
        (into, *others, _matrix("output", inner, width, "inputs")),
        small_parameters=small + convolved * taps,
        vector_kernels=_VECTOR_KERNELS,
        state_size=state + convolved * (taps - 1),
        state_heads=heads,
    )


def _gated_delta(keys: Keys) -> Block:
    key_heads, heads = keys.size("linear_num_key_heads"), keys.size("linear_num_value_heads")
    key_size, size = keys.size("linear_key_head_dim"), keys.size("linear_value_head_dim")
    mixed = 2 * key_heads * key_size + heads * size
    return _block(
        keys,
        projected=mixed + heads * (size + 2),
        inner=heads * size,
        convolved=mixed,
        state=heads * key_size * size,
        heads=key_heads,
    )


def _kimi_delta(keys: Keys) -> Block:
    heads, size = keys.size("linear_num_heads"), keys.size("linear_head_dim")
    # The decay and, unless it has full rank, the output's gate pass through one head's width.
    inner, narrow_gates = heads * size, 2 - keys.flag("linear_attn_config.use_full_rank_gate")
    return _block(
        keys,
        projected=(5 - narrow_gates) * inner + heads + narrow_gates * size,
        inner=inner,
        convolved=3 * inner,
        state=inner * size,
        heads=heads,
        others=(_matrix("gates", size, narrow_gates * inner, "outputs"),),
    )


def _lightning(keys: Keys) -> Block:
    heads = keys.size("num_attention_heads")
    size = keys.size("head_dim", keys.size("hidden_size") // heads)
    inner = heads * size
    return _block(
        keys, projected=4 * inner, inner=inner, convolved=0, state=inner * size, heads=heads
    )


def _mamba(keys: Keys) -> Block:
    width, state = keys.size("hidden_size"), keys.size("state_size")
    inner, rank = int(keys.ratio("expand", 2) * width), keys.size("time_step_rank", -(-width // 16))
    if keys.family.layer == "single":
        inner = keys.size("intermediate_size", inner)
    return _block(
        keys,
        projected=2 * inner,
        inner=inner,
        convolved=inner,
        state=inner * state,
        heads=inner,
        others=(
            _matrix("select", inner, rank + 2 * state, "inputs"),
            _matrix("step", rank, inner, "outputs", bias=True),
        ),
        small=inner * (state + 2),
    )


def _mamba2(keys: Keys) -> Block:
    heads, state = keys.size("mamba_num_heads"), keys.size("state_size")
    expanded = keys.size("mamba_d_ssm", int(keys.ratio("expand", 2) * keys.size("hidden_size")))
    inner = heads * keys.size("mamba_head_dim", expanded // heads)
    mixed = inner + 2 * keys.size("n_groups") * state
    return _block(
        keys,
        projected=inner + mixed + heads,
        inner=inner,
        convolved=mixed,
        state=inner * state,
        heads=heads,
        small=mixed + inner + 3 * heads,
    )


def _convolution(keys: Keys) -> Block:
    width = keys.size("hidden_size")
    return _block(keys, projected=3 * width, inner=width, convolved=width, state=0, heads=width)


BUILDERS: dict[Recurrent, Callable[[Keys], Block]] = {
    "gated_delta": _gated_delta,
    "kimi_delta": _kimi_delta,
    "lightning": _lightning,
    "mamba": _mamba,
    "mamba2": _mamba2,
    "convolution": _convolution,
}
