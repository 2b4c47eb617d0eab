"""The parts that every architecture is told in. Sizes, memory and time all follow from these."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct, structs

from npucli.catalog.architectures.family import Family
from npucli.errors import BadInput

BlockKind = Literal["attention", "recurrent", "feed_forward", "experts", "embedding", "head"]
# "fixed" is not quantised with the rest: tables, routers and the head.
Role = Literal["attention", "recurrent", "dense", "shared", "experts", "fixed"]
MAX_TENSOR_PARALLEL = 64


class Storage(Struct, frozen=True):
    """A quantised form of weights."""

    name: str
    # For each weight, with its share of the scales.
    bits: float
    # Activations are quantised too, so the cube multiplies integers at twice the rate.
    integer: bool = False


class Matrix(Struct, frozen=True):
    """A weight matrix. An engine multiplies by those of one name in a block at once."""

    name: str
    inputs: int
    outputs: int
    # The side that tensor parallelism shares out. With None, each device has it all.
    split: Literal["inputs", "outputs"] | None
    role: Role
    # That side is cut only between so many heads. Heads too few to go round are copied.
    heads: int | None = None
    bias: bool = False
    # How many there are, and how many a token is multiplied by. A table that is only looked up
    # has `used` 0, and a head that shares the embedding's table has `copies` 0.
    copies: int = 1
    used: int = 1
    # None is the model's own precision.
    storage: Storage | None = None

    @property
    def size(self) -> int:
        """Of one copy."""
        return (self.inputs + self.bias) * self.outputs

    def item_bytes(self, unquantised: int) -> float:
        return self.storage.bits / 8 if self.storage else unquantised

    def shard(self, devices: int) -> "Matrix":
        if self.split is None:
            return self
        side = getattr(self, self.split)
        pieces = self.heads or side
        return structs.replace(self, **{self.split: side // pieces * -(-pieces // devices)})


class Lookback(Struct, frozen=True, kw_only=True):
    """Attention over earlier tokens, and what the cache keeps of them."""

    heads: int
    kv_heads: int
    # A query's features plus a value's, which is the multiply-adds for a pair of tokens.
    pair_size: int
    # For each key head and entry. They are read at each step, even where another layer keeps them.
    entry_size: int
    keeps: bool = True
    # Latent attention reads a prompt with full keys, but generates against the latent itself.
    generating_pair_size: int | None = None
    # Only so many of the latest tokens are seen.
    window: int | None = None
    # So many tokens are compressed into one entry.
    stride: int = 1
    # A query picks at most so many entries.
    picks: int | None = None
    is_split: bool = True

    def shard(self, devices: int) -> "Lookback":
        if not self.is_split:
            return self
        heads, kv_heads = self.heads // devices, max(self.kv_heads // devices, 1)
        return structs.replace(self, heads=heads, kv_heads=kv_heads)

    def splits_over(self, devices: int) -> bool:
        shares_keys = self.kv_heads % devices == 0 or devices % self.kv_heads == 0
        return not self.is_split or (self.heads % devices == 0 and shares_keys)

    def seen(self, tokens: float) -> float:
        """The entries that a query meets after so many tokens."""
        entries = min(tokens, self.window or tokens) / self.stride
        return min(entries, self.picks or entries)

    def pairs(self, tokens: float) -> float:
        """The sum of `seen` over a sequence's first tokens."""
        most = self.seen(tokens)
        return most * (tokens - most * self.stride / 2)


class Block(Struct, frozen=True):
    """One branch off the residual stream. Under tensor parallelism, an all-reduce ends it."""

    kind: BlockKind
    matrices: tuple[Matrix, ...]
    # The parameters of its norms, convolutions and the like.
    small_parameters: int = 0
    # Vector kernels between its products: norms, rotations, gates, routing.
    vector_kernels: int = 2
    lookbacks: tuple[Lookback, ...] = ()
    # What a recurrent block keeps for each request, however long, and the heads that hold it.
    state_size: int = 0
    state_heads: int = 0

    @property
    def parameters(self) -> int:
        return self.small_parameters + sum(m.size * m.copies for m in self.matrices)

    def shard(self, devices: int, expert_groups: int = 1) -> "Block":
        """One device's part. Experts are dealt to the groups, and split inside each."""

        def part(matrix: Matrix) -> Matrix:
            if matrix.role != "experts":
                return matrix.shard(devices)
            held = structs.replace(matrix, copies=-(-matrix.copies // expert_groups))
            return held.shard(max(devices // expert_groups, 1))

        return structs.replace(
            self,
            matrices=tuple(map(part, self.matrices)),
            lookbacks=tuple(each.shard(devices) for each in self.lookbacks),
            state_size=self.state_size // devices,
        )

    def untied(self) -> "Block":
        matrices = (structs.replace(each, copies=max(each.copies, 1)) for each in self.matrices)
        return structs.replace(self, matrices=tuple(matrices))

    def weight_bytes(self, item_bytes: int) -> float:
        """`item_bytes` is the model's own precision."""
        matrices = sum(m.size * m.copies * m.item_bytes(item_bytes) for m in self.matrices)
        return matrices + self.small_parameters * item_bytes

    def products(self) -> list[Matrix]:
        """The matrices as an engine multiplies by them."""
        fused: dict[str, Matrix] = {}
        for matrix in (each for each in self.matrices if each.used):
            before = fused[matrix.name].outputs if matrix.name in fused else 0
            fused[matrix.name] = structs.replace(matrix, outputs=before + matrix.outputs)
        return list(fused.values())


class Architecture(Struct, frozen=True, kw_only=True):
    name: str
    family: Family
    width: int
    vocabulary: int
    max_tokens: int
    embedding: Block
    layers: tuple[tuple[Block, ...], ...]
    head: Block
    # The names of the weights' quantised form and of the cache's, where they have one.
    quantization: str | None = None
    cache_quantization: str | None = None
    # The config names its quantiser, as all but Huawei's do, so an engine needs no flag.
    names_quantizer: bool = False
    # The checkpoint is in bf16, whose range a run in fp16 may overflow.
    is_bf16: bool = False
    # Recurrent blocks keep their state in fp32.
    has_wide_state: bool = False
    # What a reader should know about how the config was read.
    notes: tuple[str, ...] = ()

    def blocks(self) -> Iterator[Block]:
        yield self.embedding
        for layer in self.layers:
            yield from layer
        yield self.head

    @property
    def parameters(self) -> int:
        return sum(block.parameters for block in self.blocks())

    @property
    def active_parameters(self) -> int:
        """Without the experts that a token does not choose."""
        experts = (m for block in self.blocks() for m in block.matrices if m.role == "experts")
        return self.parameters - sum(m.size * (m.copies - m.used) for m in experts)

    @property
    def experts(self) -> int:
        """In a layer that has them."""
        return max(m.copies * (m.role == "experts") for b in self.blocks() for m in b.matrices)

    @property
    def is_tied(self) -> bool:
        return not self.head.matrices[-1].copies

    def weight_bytes(self, item_bytes: int, devices: int = 1) -> int:
        """On each of so many devices that share every layer."""
        counts = Counter(self.blocks()).items()
        return math.ceil(sum(n * b.shard(devices).weight_bytes(item_bytes) for b, n in counts))

    def tensor_splits(self) -> list[int]:
        """The numbers of devices that can share each layer: each needs whole heads."""
        blocks = set(self.blocks())
        return [
            count
            for count in range(1, MAX_TENSOR_PARALLEL + 1)
            if all(each.splits_over(count) for block in blocks for each in block.lookbacks)
            and all(block.state_heads % count == 0 for block in blocks)
        ]

    def require_split(self, devices: int) -> None:
        if devices not in (counts := self.tensor_splits()):
            message = f"{self.name} has heads that {devices} devices cannot share."
            hint = f"These counts can: {', '.join(map(str, counts))}."
            raise BadInput("bad_device_count", message, hint)
