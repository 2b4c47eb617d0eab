"""One step of a decoder-only language model, over a paged cache of keys and values.

The step reads the cache's pages as inputs, and gives the new tokens' keys and values as outputs.
Over several devices it is split as in Megatron-LM (Shoeybi et al., 2019): each has a share of the
heads, of the feed-forward columns and of the vocabulary, and two all-reduces end a layer's halves.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

import numpy as np
from msgspec import Struct

from npucli.catalog.architectures import Architecture, Block, Matrix, read_architecture
from npucli.compiler import sharding  # noqa: F401 (it defines AllReduce and AllGather)
from npucli.compiler.ir import Graph, Tensor, invalid
from npucli.compiler.zoo.layers import Network
from npucli.ops.registry import LATEST_OPSET
from npucli.ops.tensors import Array

# Tokens in a page of the cache, as in the Ascend port of vLLM.
PAGE_TOKENS = 128
DEFAULT_CACHED_TOKENS = 1024
_ROTARY_BASE = 10_000
_PLAIN_MATRICES = {"tokens", "positions", "head", "router"} | {
    f"{prefix}{name}" for prefix in ("", "experts_", "shared_") for name in ("up", "down")
}


class Step(Struct, frozen=True, kw_only=True):
    batch: int = 1
    # Of each sequence: a prompt's length, or 1 while generating.
    new_tokens: int = 1
    cached_tokens: int = 0
    page_tokens: int = PAGE_TOKENS

    @property
    def pages(self) -> int:
        """Of each sequence's cache."""
        return -(-self.cached_tokens // self.page_tokens)


def _is_plain(block: Block) -> bool:
    """Whether this graph has the block: grouped attention, a feed-forward block, or experts."""
    names = [matrix.name for matrix in block.matrices]
    if block.kind == "attention":
        return names == ["qkv", "qkv", "qkv", "output"]
    return _PLAIN_MATRICES.issuperset(names) and names != ["down"]


class _Decoder(Network):
    """The part that one of `devices` runs. Activations have a row for each new token."""

    def __init__(self, config: Architecture, step: Step, devices: int) -> None:
        super().__init__(config.name, LATEST_OPSET)
        self.config, self.family, self.step, self.devices = config, config.family, step, devices
        self.results: dict[str, Tensor] = {}
        self.tokens = self.input("input_ids", (step.batch, step.new_tokens), np.int64)
        self.positions = self.lazy(
            "offsets",
            self.tokens.shape,
            np.int64,
            lambda: np.tile(np.arange(step.new_tokens), (step.batch, 1)),
        )
        self.paging: list[Tensor] = []
        if step.pages:
            lengths = self.input("lengths", (step.batch,), np.int64)
            self.paging = [self.input("page_tables", (step.batch, step.pages), np.int64), lengths]
            starts = self.reshape(lengths, (-1, 1), "starts")
            self.positions = self.op("Add", starts, self.positions, name="positions")
        self.rotation = cache(self._rotation)

    def _rotation(self, wave: Callable[[Array], Array], half: int) -> Tensor:
        places = self.step.pages * self.step.page_tokens + self.step.new_tokens

        def make() -> Array:
            angles = np.outer(np.arange(places), _ROTARY_BASE ** -(np.arange(half) / half))
            return wave(angles).astype(np.float32)

        return self.lazy(f"rotary.{wave.__name__}{half}", (places, half), np.float32, make)

    def product(self, x: Tensor, name: str, matrix: Matrix, gain: float = 1.0) -> Tensor:
        return self.linear(x, name, matrix.outputs, gain, bias=matrix.bias)

    def summed(self, x: Tensor, name: str) -> Tensor:
        if self.devices == 1:
            return x
        return self.op("AllReduce", x, name=f"{name}.all_reduce")

    def norm(self, x: Tensor, name: str) -> Tensor:
        scale = self.weight(f"{name}.weight", x.shape[-1:], 0.1, 1)
        if self.family.norm == "rms":
            return self.op("RMSNormalization", x, scale, name=name)
        bias = self.weight(f"{name}.bias", x.shape[-1:], 0.05)
        return self.op("LayerNormalization", x, scale, bias, name=name)

    def split(self, x: Tensor, sizes: Sequence[int], name: str) -> list[Tensor]:
        inputs = [x, self.constant(list(sizes))]
        return self.node("Split", inputs, {"axis": -1}, name=name, outputs=len(sizes))

    def turn(self, x: Tensor, name: str, size: int) -> Tensor:
        """Prepare queries or keys."""
        shape = x.shape
        if self.family.head_norms:
            x = self.norm(self.reshape(x, (-1, size), f"{name}.heads"), f"{name}.norm")
            x = self.reshape(x, shape, f"{name}.merge")
        if self.family.learned_positions or size % 2:
            return x
        operands = (
            x,
            *(self.rotation(wave, size // 2) for wave in (np.cos, np.sin)),
            self.positions,
        )
        return self.op(
            "RotaryEmbedding", *operands, name=f"{name}.rotary", num_heads=shape[2] // size
        )

    def attention(self, x: Tensor, name: str, block: Block) -> Tensor:
        step, heads, (qkv, output) = self.step, block.lookbacks[0].heads, block.products()
        sizes = [matrix.outputs for matrix in block.matrices[:3]]
        narrow, size = sizes[1], sizes[0] // heads
        y = self.product(x, f"{name}.qkv", qkv)
        y = self.reshape(y, (*self.tokens.shape, -1), f"{name}.sequences")
        query, key, value = self.split(y, sizes, f"{name}.split")
        query, key = self.turn(query, f"{name}.query", size), self.turn(key, f"{name}.key", size)
        self.results |= {f"{name}.keys": key, f"{name}.values": value}
        pool = (step.batch * step.pages, step.page_tokens, narrow)
        pages = [
            self.input(f"{name}.{part}_pages", pool) for part in ("key", "value") if step.pages
        ]
        y = self.op(
            "PagedAttention", query, key, value, *pages, *self.paging, name=name, heads=heads
        )
        y = self.reshape(y, (x.shape[0], -1), f"{name}.rows")
        return self.product(y, f"{name}.output", output, 0.5)

    def gate(self, x: Tensor, name: str) -> Tensor:
        if not self.family.gated:
            return self.activate(x, "Gelu", name)
        halves = self.split(x, [x.shape[-1] // 2] * 2, f"{name}.split")
        return self.op("SwiGLU", *halves, name=f"{name}.gate")

    def feed_forward(self, x: Tensor, name: str, up: Matrix, down: Matrix) -> Tensor:
        y = self.gate(self.product(x, f"{name}.up", up), name)
        return self.product(y, f"{name}.down", down, 0.5)

    def experts(self, x: Tensor, name: str, block: Block) -> Tensor:
        (router, first, last, *shared), (tokens, width) = block.products(), x.shape
        count, inner, chosen = last.copies, last.inputs, last.used
        logits = self.product(x, f"{name}.router", router)
        best, choices = self.node(
            "TopK", [logits, self.constant([chosen])], {}, name=f"{name}.top", outputs=2
        )
        up = self.weight(f"{name}.up.weight", (count, width, first.outputs), width**-0.5)
        down = self.weight(f"{name}.down.weight", (count, inner, width), 0.5 * inner**-0.5)
        y = self.gate(self.op("GroupedMatMul", x, up, choices, name=f"{name}.up"), name)
        y = self.reshape(y, (-1, inner), f"{name}.picks")
        choices = self.reshape(choices, (-1, 1), f"{name}.choices")
        y = self.op("GroupedMatMul", y, down, choices, name=f"{name}.down")
        y = self.reshape(y, (tokens, chosen, width), f"{name}.by_token")
        shares = self.op("Softmax", best, name=f"{name}.softmax")
        shares = self.reshape(shares, (tokens, chosen, 1), f"{name}.shares")
        y = self.op("Mul", y, shares, name=f"{name}.weigh")
        y = self.op("ReduceSum", y, self.constant([1]), name=f"{name}.mix", keepdims=0)
        if shared:
            common = self.feed_forward(x, f"{name}.shared", *shared)
            y = self.op("Add", y, common, name=f"{name}.add_shared")
        return y

    def residual(self, x: Tensor, name: str, block: Block) -> Tensor:
        y = self.norm(x, f"{name}.norm")
        if block.kind == "feed_forward":
            y = self.feed_forward(y, name, *block.products())
        else:
            y = (self.attention if block.kind == "attention" else self.experts)(y, name, block)
        y = self.summed(y, name)
        if self.family.output_norms:
            y = self.norm(y, f"{name}.output_norm")
        return self.op("Add", y, x, name=f"{name}.residual")

    def define(self) -> Graph:
        config, step = self.config, self.step
        words = -(-config.vocabulary // self.devices)
        table = self.weight("embedding.weight", (words, config.width), config.width**-0.5)
        x = self.summed(self.op("Gather", table, self.tokens, name="embedding"), "embedding")
        if self.family.learned_positions:
            places = self.weight("position.weight", (config.max_tokens, config.width), 0.02)
            places = self.op("Gather", places, self.positions, name="position")
            x = self.op("Add", x, places, name="add_position")
        x = self.reshape(x, (-1, config.width), "rows")
        for number, layer in enumerate(config.layers):
            for block in layer:
                half = "attention" if block.kind == "attention" else "mlp"
                x = self.residual(x, f"layer{number}.{half}", block.shard(self.devices))
        if step.new_tokens > 1:
            ends = self.lazy(
                "ends",
                (step.batch,),
                np.int64,
                lambda: np.arange(1, step.batch + 1) * step.new_tokens - 1,
            )
            x = self.op("Gather", x, ends, name="last_tokens")
        head = (
            table if config.is_tied else self.weight("head.weight", table.shape, config.width**-0.5)
        )
        logits = self.op("Gemm", self.norm(x, "norm"), head, name="head", transB=1)
        if self.devices > 1:
            logits = self.op(
                "AllGather", logits, name="head.all_gather", axis=1, size=words * self.devices
            )
        graph = self.finish({"logits": logits, **self.results})
        graph.bare = True  # The pages are stored in the precision that the model computes in.
        return graph


def decoder_step(config: Architecture, step: Step, devices: int = 1) -> Graph:
    """The graph that each of `devices` runs."""
    if not all(map(_is_plain, set(config.blocks()))):
        message = f"{config.name} has kinds of layer that the built-in decoder does not have."
        hint = "`npu llm` sizes and times it. To see its kernels, export it to ONNX."
        raise invalid("bad_model_config", message, hint)
    config.require_split(devices)
    return _Decoder(config, step, devices).define()


def build_decoder(
    path: str,
    batch: int | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    devices: int = 1,
) -> Graph:
    """A step that generates a token, or with `input_ids` of several tokens, that reads a prompt."""
    config, shapes = read_architecture(path), dict(shapes or {})
    shape = shapes.pop("input_ids", (1, 1))
    if shapes or len(shape) != 2 or min(shape) < 1 or shape[1] > config.max_tokens:
        message = (
            f"The one shape to choose is input_ids: batch, and 1 to {config.max_tokens} tokens."
        )
        raise invalid("bad_shape", message, "For example: --shape input_ids=1,512.")
    cached = min(DEFAULT_CACHED_TOKENS, config.max_tokens - 1) if shape[1] == 1 else 0
    step = Step(batch=batch or shape[0], new_tokens=shape[1], cached_tokens=cached)
    return decoder_step(config, step, devices)
