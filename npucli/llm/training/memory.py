"""Where a training device's memory goes, with Adam in mixed precision (Rajbhandari et al., 2020).

Attention is fused, so its scores are never kept, and tensor parallelism also shares out the
residual stream (sequence parallelism).
"""

from msgspec import Struct

from npucli.catalog.architectures import Block
from npucli.catalog.frameworks import load_frameworks
from npucli.llm.forward import inner_features, last_features
from npucli.llm.layout import Stage
from npucli.llm.serving.memory import GROUP_BUFFER_BYTES
from npucli.llm.training.run import ITEM_BYTES, Recompute, Run

# An fp32 copy of each weight, and Adam's two moments.
OPTIMIZER_BYTES = 12
# A logit, and its fp32 copy in the loss.
_LOGIT_BYTES = ITEM_BYTES + 4


class TrainingMemory(Struct, frozen=True, kw_only=True):
    """On the fullest device."""

    weight_bytes: int
    gradient_bytes: int
    optimizer_bytes: int
    activation_bytes: int
    reserved_bytes: int
    needed_bytes: int
    available_bytes: int


def _kept_features(run: Run, block: Block, recompute: Recompute) -> float:
    """For each token, what a block keeps for the backward pass."""
    stream = run.model.width / run.layout.tp
    if recompute == "full":
        return stream * len(run.model.layers) / sum(map(len, run.model.layers))
    # Each expert also keeps its tokens and their results.
    chosen = max((m.used for m in block.matrices if m.role == "experts"), default=0)
    kept = stream * (1 + 2 * chosen) + inner_features(block)
    if recompute == "selective":
        return kept + last_features(block) * bool(block.lookbacks)
    return kept + stream + last_features(block)


def _activation_bytes(run: Run, stage: Stage, number: int) -> float:
    recipe = run.recipe
    blocks = {b: n for b, n in stage.items() if b.kind not in ("embedding", "head")}
    features = sum(n * _kept_features(run, block, recipe.recompute) for block, n in blocks.items())
    # A stage starts as many micro-batches as there are stages left, before the first comes back.
    features *= min(run.layout.pp - number, run.micro_batches)
    # One layer at a time is whole, with its gradients.
    features += 2 * max((_kept_features(run, block, "none") for block in blocks), default=0)
    logits = sum(block.matrices[-1].outputs for block in stage if block.kind == "head")
    return recipe.micro_tokens * (features * ITEM_BYTES + logits * _LOGIT_BYTES)


def _stage_memory(run: Run, stage: Stage, number: int) -> TrainingMemory:
    zero, layout = run.recipe.zero, run.layout
    weights = gradients = optimizer = 0.0
    for block, count in stage.items():
        trained, sharers = count * run.trained(block), run.sharers(block)
        held = count * block.weight_bytes(ITEM_BYTES) + bool(run.recipe.lora) * trained * ITEM_BYTES
        weights += held / (sharers if zero >= 3 else 1)
        gradients += trained * ITEM_BYTES / (sharers if zero >= 2 else 1)
        optimizer += trained * OPTIMIZER_BYTES / (sharers if zero >= 1 else 1)
    if zero >= 3 and layout.dp > 1:
        # The block in use is gathered whole, and so is the next.
        weights += 2 * max(block.weight_bytes(ITEM_BYTES) for block in stage)
    groups = sum(size > 1 for size in (layout.tp, layout.pp, layout.dp, layout.ep))
    reserved = load_frameworks().serving.reserved_bytes + groups * GROUP_BUFFER_BYTES
    sizes = (weights, gradients, optimizer, _activation_bytes(run, stage, number), reserved)
    parts = [round(size) for size in sizes]
    return TrainingMemory(
        weight_bytes=parts[0],
        gradient_bytes=parts[1],
        optimizer_bytes=parts[2],
        activation_bytes=parts[3],
        reserved_bytes=parts[4],
        needed_bytes=sum(parts),
        available_bytes=run.hardware.free_bytes,
    )


def training_memory(run: Run) -> TrainingMemory:
    stages = (_stage_memory(run, stage, number) for number, stage in enumerate(run.stages))
    return max(stages, key=lambda memory: memory.needed_bytes)
