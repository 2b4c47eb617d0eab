"""A training run, as it is set up."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from msgspec import Struct

from npucli.catalog.architectures import Architecture, Block, Matrix
from npucli.catalog.frameworks import TrainingOverheads, load_frameworks
from npucli.errors import BadInput
from npucli.llm.hardware import Hardware
from npucli.llm.layout import Layout, Stage

Recompute = Literal["none", "selective", "full"]
# Weights, gradients and activations are 16-bit.
ITEM_BYTES = 2


class Recipe(Struct, frozen=True, kw_only=True):
    # The tokens of a sample; the samples that a replica takes at once; and those of a whole step.
    sequence: int
    micro_batch: int
    global_batch: int
    # What the backward pass computes again: norms and activation functions, or whole layers.
    recompute: Recompute = "none"
    # The rank of LoRA's adapters, which are then all that is trained.
    lora: int | None = None
    # The replicas share out the optimiser's state (1), the gradients too (2), the weights too (3).
    zero: int = 1

    @property
    def micro_tokens(self) -> int:
        return self.sequence * self.micro_batch


@dataclass(frozen=True)
class Run:
    model: Architecture
    hardware: Hardware
    layout: Layout
    recipe: Recipe
    overheads: TrainingOverheads = field(default_factory=lambda: load_frameworks().training)

    def __post_init__(self) -> None:
        self.layout.check(self.model)
        recipe, replicas = self.recipe, self.layout.dp
        if recipe.global_batch % (least := recipe.micro_batch * replicas):
            parts = f"micro-batches of {recipe.micro_batch} on {replicas} replicas"
            message = f"A global batch of {recipe.global_batch} cannot be cut into {parts}."
            raise BadInput("bad_batch", message, f"Give --global-batch a multiple of {least}.")
        if self.model.quantization and not recipe.lora:
            message = f"Weights in {self.model.quantization} cannot be trained."
            hint = "Add --lora RANK, or --quantization none."
            raise BadInput("bad_quantization", message, hint)

    @cached_property
    def stages(self) -> list[Stage]:
        return self.layout.stages(self.model)

    @property
    def micro_batches(self) -> int:
        """That each replica takes in a step."""
        return self.recipe.global_batch // (self.recipe.micro_batch * self.layout.dp)

    def adapted(self, block: Block) -> list[Matrix]:
        """The matrices that get an adapter: all but tables, routers and routed experts."""
        adapts = bool(self.recipe.lora)
        return [m for m in block.matrices if adapts and m.role not in ("fixed", "experts")]

    def trained(self, block: Block) -> int:
        """A block's trained parameters."""
        if rank := self.recipe.lora:
            return sum(rank * (each.inputs + each.outputs) for each in self.adapted(block))
        return block.parameters

    def sharers(self, block: Block) -> float:
        """The replicas that hold the same parameters. Experts dealt across replicas have fewer."""
        has_dealt = block.kind == "experts" and not self.recipe.lora
        return self.layout.dp / (self.layout.expert_replicas if has_dealt else 1)
