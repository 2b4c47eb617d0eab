"""What a `model_type` means beyond its config.json: a file of `state/architectures/`."""

from functools import cache
from typing import Any, Literal

from msgspec import Struct

from npucli.catalog.shipped import shipped
from npucli.catalog.toml import Document

FOLDER = "architectures"
Recurrent = Literal["gated_delta", "kimi_delta", "lightning", "mamba", "mamba2", "convolution"]


class Family(Struct, frozen=True, kw_only=True):
    """The defaults here describe Llama."""

    attention: Literal["grouped", "latent", "compressed"] = "grouped"
    # What stands in place of attention in some layers, or in all.
    recurrent: Recurrent | None = None
    # What a layer holds: attention and a feed-forward block, one block alone, or attention, a
    # recurrent block and a feed-forward block.
    layer: Literal["pair", "single", "triple"] = "pair"
    # Where the config has experts, they replace the dense block or stand beside it.
    experts: Literal["instead", "beside"] | None = None
    # A gate multiplies the feed-forward block's inner features.
    gated: bool = True
    # Of `intermediate_size`, the inner width. Some configs count the gate's features in it.
    inner_share: float = 1.0
    norm: Literal["rms", "layer"] = "rms"
    # Each block is normalised on its way out too.
    output_norms: bool = False
    # Queries and keys are normalised head by head.
    head_norms: bool = False
    # A projection as wide as the queries gates attention's result.
    output_gate: bool = False
    learned_positions: bool = False
    # The last layer has full attention, whatever the pattern of the others.
    ends_with_full_attention: bool = False
    # Keys that change such a model in a way that is not described here, unless they are off.
    unsupported: tuple[str, ...] = ()
    # Keys that look like widths, and change no weight.
    idle: tuple[str, ...] = ()
    # For each of our keys, how configs spell it, the preferred first. A dot enters a table.
    spellings: dict[str, tuple[str, ...]] = {}
    # What a config that leaves a key out means by that.
    defaults: dict[str, Any] = {}


@cache
def load_family(model_type: str) -> Family:
    path = shipped("state", FOLDER, f"{model_type}.toml")
    return Document.open(path).decode(Family, folder=FOLDER)
