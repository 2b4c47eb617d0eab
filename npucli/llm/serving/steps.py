"""The time of one step of the engine, whatever mix of prompts and generation it holds."""

from collections.abc import Callable
from functools import cache

from npucli.llm.forward import Forward
from npucli.llm.layout import Stage
from npucli.llm.serving.deployment import Deployment

# Past this many rows, a product's time grows in proportion.
_LAST_KNOT = 4096


def _curve(exact_us: Callable[[int], float]) -> Callable[[int], float]:
    """A time by rows: tiled at powers of two as they are needed, and straight between them."""
    knot = cache(exact_us)

    @cache
    def time_us(rows: int) -> float:
        low = min(1 << rows.bit_length() - 1, _LAST_KNOT)
        if low in (rows, _LAST_KNOT):
            return knot(low) * rows / low
        return knot(low) + (knot(2 * low) - knot(low)) * (rows / low - 1)

    return time_us


class StepCost:
    """Of one replica. Times are microseconds for a pass through all of its stages."""

    def __init__(self, deployment: Deployment) -> None:
        self.deployment, layout, overheads = deployment, deployment.layout, deployment.overheads
        self._forward = forward = Forward(
            deployment.model, layout, deployment.hardware, deployment.item_bytes
        )
        self._blocks = blocks = sum(deployment.stages, Stage())
        [self._head] = (block for block in blocks if block.kind == "head")
        del blocks[self._head]
        self._mixers = [(b, n) for b, n in blocks.items() if b.lookbacks or b.state_size]
        self._dispatch_us = self._length_us = self._idle_us = 0.0
        # The cores themselves start each kernel, so a lower clock lengthens the pause.
        conditions = deployment.hardware.conditions
        gap_us = overheads.gap_us * conditions.chip.cores.clock_mhz / conditions.clock_mhz
        for block, count in blocks.items():
            is_experts = block.kind == "experts"
            launch_us = overheads.experts_dispatch_us if is_experts else overheads.block_dispatch_us
            launch_us += forward.collectives(block) * overheads.collective_dispatch_us
            self._dispatch_us += count * launch_us
            lookbacks = len(block.lookbacks)
            self._length_us += count * lookbacks * overheads.length_dispatch_us
            kernels = len(block.products()) + block.vector_kernels + lookbacks
            self._idle_us += count * kernels * gap_us
            self._idle_us += count * lookbacks * deployment.hardware.kernels.attention.launch_us
        self._is_eager = deployment.settings.engine_mode == "eager"
        self._compute_us, self._head_us = _curve(self._exact_compute_us), _curve(self._logits_us)
        self.links_us = _curve(self._exact_links_us)
        self.generating_us = cache(self._generating_us)
        self.reading_us = cache(self._reading_us)

    def _exact_compute_us(self, tokens: int) -> float:
        forward = self._forward
        return sum(
            count * (forward.products_us(block, tokens) + forward.vector_us(block, tokens))
            for block, count in self._blocks.items()
        )

    def _exact_links_us(self, tokens: int) -> float:
        forward, handovers = self._forward, self.deployment.layout.pp - 1
        blocks_us = sum(n * forward.links_us(block, tokens) for block, n in self._blocks.items())
        return blocks_us + handovers * forward.handover_us(tokens)

    def _logits_us(self, sequences: int) -> float:
        deployment = self.deployment
        size_bytes = sequences * deployment.model.vocabulary * deployment.item_bytes
        gather_us = deployment.hardware.collective_us(
            "all_gather", size_bytes, deployment.layout.tp
        )
        return self._forward.products_us(self._head, sequences) + gather_us

    def _reading_us(self, start: int, end: int) -> float:
        """What a chunk of one prompt adds to a step, beside its share of the products."""
        return sum(n * self._forward.reading_us(block, start, end) for block, n in self._mixers)

    def _generating_us(self, tokens: int) -> float:
        """What a request of that length adds to a step in reading its cache and its state."""
        deployment, total_us = self.deployment, 0.0
        rates = deployment.hardware.kernels.attention
        for block, count in self._mixers:
            total_us += count * 2 * block.state_size * deployment.state_item_bytes * rates.byte_us
            for each in block.lookbacks:
                entry_bytes = each.kv_heads * each.entry_size * deployment.cache_item_bytes
                multiplies = each.heads * (each.generating_pair_size or each.pair_size)
                entry_us = max(entry_bytes * rates.byte_us, multiplies * rates.multiply_us)
                total_us += count * each.seen(tokens) * entry_us
        return total_us

    def step_us(self, sequences: int, tokens: int, attention_us: float, prompts: int = 0) -> float:
        """`attention_us` is the sum of `reading_us` and `generating_us` over the sequences.

        `prompts` of the sequences are being read, and the others generate.
        """
        deployment, overheads = self.deployment, self.deployment.overheads
        parts = 1
        if (stages := deployment.layout.pp) > 1:
            # The batch goes round in parts, one in each stage, and a step is one part's round.
            parts = min(stages, max(sequences, -(-tokens // deployment.settings.step_tokens)))
            sequences, tokens = -(-sequences // parts), -(-tokens // parts)
        layers_us = self._compute_us(tokens) + self.links_us(tokens) + self._idle_us
        layers_us += attention_us / parts
        # Only steps that read no prompt are captured as graphs.
        if self._is_eager or prompts:
            layers_us = max(layers_us, self._dispatch_us + sequences * self._length_us)
        host_us = sequences * overheads.sequence_us + prompts * overheads.prompt_us / parts
        return layers_us + self._head_us(sequences) + overheads.step_us + host_us
