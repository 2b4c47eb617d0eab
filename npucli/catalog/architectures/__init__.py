"""A language model, layer by layer, from its config.json and its type's file in `state/`."""

from npucli.catalog.architectures.blocks import Architecture, Block, Lookback, Matrix
from npucli.catalog.architectures.config import describe, read_architecture

__all__ = ["Architecture", "Block", "Lookback", "Matrix", "describe", "read_architecture"]
