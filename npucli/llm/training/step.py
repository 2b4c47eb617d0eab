"""Where the time of a training step goes, in a pipeline that alternates forward and backward."""

import math
from functools import cache

from msgspec import Struct, structs

from npucli.catalog.architectures import Block
from npucli.llm.forward import Forward
from npucli.llm.layout import Stage
from npucli.llm.training.memory import OPTIMIZER_BYTES
from npucli.llm.training.run import ITEM_BYTES, Run

# The backward pass over the forward one. Fused attention works out its scores again.
_ATTENTION_BACKWARD, _VECTOR_BACKWARD = 2.5, 2
# For each logit, the loss's fp32 passes: the cast, peak, shift, exponential, sum and quotient, and
# then the gradient and its cast.
_LOSS_BYTES = 6 + 4 + 8 + 8 + 4 + 8 + 8 + 6
# For each parameter, Adam reads and writes its state, reads the gradient twice (once to clip it),
# clears that, and writes the weight.
_UPDATE_BYTES = 2 * OPTIMIZER_BYTES + 4 * ITEM_BYTES


class StepTime(Struct, frozen=True, kw_only=True):
    """Simulated, on the slowest stage. Exchanges count only where no compute hides them."""

    forward_ms: float
    backward_ms: float
    recompute_ms: float
    # Exchanges inside layers; between stages, with waiting for the slowest; and between replicas.
    tensor_parallel_ms: float
    pipeline_ms: float
    data_parallel_ms: float
    # Waiting while the pipeline fills and drains.
    bubble_ms: float
    optimizer_ms: float

    @property
    def total_ms(self) -> float:
        return sum(structs.astuple(self))


class _Pass(Struct, frozen=True):
    """Of one micro-batch, in microseconds."""

    forward: float
    backward: float
    recompute: float
    links: float

    @property
    def total(self) -> float:
        return self.forward + self.backward + self.recompute + self.links


def _gradients_us(run: Run, forward: Forward, block: Block) -> float:
    """The products that give the gradients of a block's inputs and, if trained, of its weights."""
    kernels, total_us = run.hardware.kernels, 0.0
    for matrix in block.products():
        copies, rows = forward.spread(matrix, run.recipe.micro_tokens)
        total_us += kernels.matmul_us((round(copies), rows, matrix.outputs, matrix.inputs))
        if not run.recipe.lora:
            total_us += kernels.matmul_us((round(copies), matrix.outputs, rows, matrix.inputs))
    return total_us


def _adapters_us(run: Run, block: Block) -> float:
    kernels, tokens, rank = run.hardware.kernels, run.recipe.micro_tokens, run.recipe.lora or 0
    return sum(
        kernels.matmul_us((1, tokens, matrix.inputs, rank))
        + kernels.matmul_us((1, tokens, rank, matrix.outputs))
        + kernels.vector_us(3 * tokens * matrix.outputs * ITEM_BYTES)
        for matrix in run.adapted(block)
    )


def _block_pass(run: Run, block: Block) -> _Pass:
    recipe, overheads, tokens = run.recipe, run.overheads, run.recipe.micro_tokens
    forward = Forward(run.model, run.layout, run.hardware)
    adapters = _adapters_us(run, block)
    products = overheads.product_factor * (forward.products_us(block, tokens) + adapters)
    gradients = overheads.product_factor * (_gradients_us(run, forward, block) + 2 * adapters)
    attention = recipe.micro_batch * forward.reading_us(block, 0, recipe.sequence)
    attention *= overheads.attention_factor
    vector = overheads.vector_factor * forward.vector_us(block, tokens, 1 / run.layout.tp)
    once = products + attention + vector + overheads.block_us / 3
    if block.kind == "head":
        once += run.hardware.kernels.vector_us(tokens * block.matrices[-1].outputs * _LOSS_BYTES)
    back = gradients + _ATTENTION_BACKWARD * attention + _VECTOR_BACKWARD * vector
    recompute = "none" if block.kind in ("embedding", "head") else recipe.recompute
    links = overheads.exposed_share * forward.links_us(block, tokens)
    return _Pass(
        forward=once,
        backward=back + 2 * overheads.block_us / 3,
        recompute={"none": 0.0, "selective": vector, "full": once}[recompute],
        links=links * (3 if recompute == "full" else 2),
    )


def _data_parallel_us(run: Run, stage: Stage, each: _Pass) -> float:
    """What the replicas' exchanges add. Gradients go out while the backward pass goes on."""
    layout, zero = run.layout, run.recipe.zero

    def one_way_us(sizes: dict[Block, float]) -> float:
        """Scattering so many bytes of each block among its sharers, or gathering them."""
        total_us = 0.0
        for sharers in {round(run.sharers(block)) for block in stage}:
            size = sum(sizes[b] * n for b, n in stage.items() if round(run.sharers(b)) == sharers)
            stride = layout.tp * layout.dp // sharers
            total_us += run.hardware.collective_us("reduce_scatter", size, sharers, stride)
        return total_us

    def exposed_us(links_us: float, beside_us: float) -> float:
        # Nothing is left to hide the last block's part.
        return max(links_us - beside_us, links_us / stage.total())

    trained_us = one_way_us({block: run.trained(block) * ITEM_BYTES for block in stage})
    backward_us = each.backward + each.recompute
    if zero == 0:
        return exposed_us(2 * trained_us, backward_us)
    if zero < 3:
        # The updated weights are gathered after the step. Stage 2 keeps no whole gradient, and so
        # scatters it after each micro-batch.
        scatters = run.micro_batches if zero == 2 else 1
        return scatters * exposed_us(trained_us, backward_us) + trained_us
    weights_us = one_way_us({block: block.weight_bytes(ITEM_BYTES) for block in stage})
    each_us = exposed_us(weights_us, each.forward) + exposed_us(
        weights_us + trained_us, backward_us
    )
    return run.micro_batches * each_us


def step_time(run: Run) -> StepTime:
    block_pass = cache(lambda block: structs.astuple(_block_pass(run, block)))

    def stage_pass(stage: Stage) -> _Pass:
        rows = [[count * part for part in block_pass(block)] for block, count in stage.items()]
        return _Pass(*map(sum, zip(*rows, strict=True)))

    passes = [stage_pass(stage) for stage in run.stages]
    slowest, stage = max(zip(passes, run.stages, strict=True), key=lambda pair: pair[0].total)
    count, stages = run.micro_batches, run.layout.pp
    handover_us = Forward(run.model, run.layout, run.hardware).handover_us(run.recipe.micro_tokens)
    # The expected largest of so many normal draws.
    jitter_us = slowest.total * run.overheads.stage_jitter * math.sqrt(2 * math.log(stages))
    updated = sum(
        n * run.trained(block) / (run.sharers(block) if run.recipe.zero else 1)
        for block, n in stage.items()
    )
    return StepTime(
        forward_ms=count * slowest.forward / 1e3,
        backward_ms=count * slowest.backward / 1e3,
        recompute_ms=count * slowest.recompute / 1e3,
        tensor_parallel_ms=count * slowest.links / 1e3,
        pipeline_ms=(2 * (count + stages - 2) * handover_us + count * jitter_us) / 1e3,
        data_parallel_ms=_data_parallel_us(run, stage, slowest) / 1e3,
        bubble_ms=(sum(each.total for each in passes) - slowest.total) / 1e3,
        optimizer_ms=updated * _UPDATE_BYTES / run.hardware.conditions.memory_rate / 1e3,
    )
