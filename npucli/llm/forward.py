"""One device's forward pass through one block. Serving and training both build on it."""

from dataclasses import dataclass

from npucli.catalog.architectures import Architecture, Block, Matrix
from npucli.llm.hardware import Hardware
from npucli.llm.layout import Layout

# A scan works in chunks on the cube, at about this many multiply-adds for each value of its state
# and token (ours).
_SCAN_MULTIPLIES = 8


def inner_features(block: Block) -> float:
    """For each token, what a block's products make before its last ones."""
    return sum(m.outputs * m.used for m in block.matrices if m.split != "inputs")


def last_features(block: Block) -> float:
    """For each token, what a block's last products take in."""
    return sum(m.inputs * m.used for m in block.matrices if m.split == "inputs")


@dataclass(frozen=True)
class Forward:
    """Each block is one device's part, as `Layout.stages` gives it."""

    model: Architecture
    layout: Layout
    hardware: Hardware
    item_bytes: int = 2

    def spread(self, matrix: Matrix, tokens: int) -> tuple[float, int]:
        """How many copies of a matrix so many tokens reach on this device, and the rows of each."""
        if matrix.role != "experts":
            return 1, tokens
        # Tokens are taken to choose their experts evenly at random.
        tokens *= self.layout.expert_replicas
        chance = matrix.used / self.model.experts
        reached = matrix.copies * (1 - (1 - chance) ** tokens)
        return max(reached, 1), max(round(tokens * chance * matrix.copies / reached), 1)

    def products_us(self, block: Block, tokens: int) -> float:
        total_us = 0.0
        for matrix in block.products():
            copies, rows = self.spread(matrix, tokens)
            whole = round(copies)
            time_us = self.hardware.kernels.product_us(matrix, rows, self.item_bytes, whole)
            total_us += time_us * copies / whole
        return total_us

    def vector_us(self, block: Block, tokens: int, stream_share: float = 1) -> float:
        """`stream_share` is this device's part of the work on the residual stream."""
        # The norm reads the stream and the last result, and writes the stream and its own.
        features = 4 * self.model.width * stream_share
        # Experts take copies of their tokens, and give results that are summed.
        chosen = max((m.used for m in block.matrices if m.role == "experts"), default=0)
        share = self.layout.expert_replicas / self.layout.ep
        features += 2 * chosen * self.model.width * share
        features += inner_features(block) + last_features(block)
        kernels = block.vector_kernels + self.quantisations(block)
        moved_bytes = features * tokens * self.item_bytes
        return kernels * self.hardware.kernels.vector_us(moved_bytes / kernels)

    @staticmethod
    def quantisations(block: Block) -> int:
        return sum(bool(m.storage and m.storage.integer) for m in block.products())

    def reading_us(self, block: Block, start: int, end: int) -> float:
        """Attention, or the scan, for a sequence's tokens from `start` to `end`."""
        rates, tokens = self.hardware.kernels.attention, end - start
        total_us = block.state_size * tokens * _SCAN_MULTIPLIES * rates.multiply_us
        for each in block.lookbacks:
            multiplies = (each.pairs(end) - each.pairs(start)) * each.pair_size
            total_us += each.heads * (tokens * rates.row_us + multiplies * rates.multiply_us)
        return total_us

    def collectives(self, block: Block) -> int:
        dispatches = block.kind == "experts" and self.layout.expert_replicas > 1
        return (self.layout.tp > 1) + 2 * dispatches

    def links_us(self, block: Block, tokens: int) -> float:
        """The all-reduce that ends a block, and the experts' exchange of tokens across replicas."""
        layout, size_bytes = self.layout, tokens * self.model.width * self.item_bytes
        total_us = self.hardware.collective_us("all_reduce", size_bytes, layout.tp)
        if block.kind == "experts" and layout.expert_replicas > 1:
            chosen = max(matrix.used for matrix in block.matrices)
            sent_bytes = size_bytes * chosen / layout.tp
            total_us += 2 * self.hardware.collective_us("all_to_all", sent_bytes, layout.ep)
        return total_us

    def handover_us(self, tokens: int) -> float:
        """From one pipeline stage to the next. Each device sends its share of the stream."""
        layout = self.layout
        size_bytes = tokens * self.model.width * self.item_bytes / layout.tp
        return self.hardware.send_us(size_bytes, layout.tp * layout.dp) if layout.pp > 1 else 0.0
