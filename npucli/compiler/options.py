"""What a user can choose about compiling."""

from typing import Literal

from msgspec import Struct

from npucli.compiler.codegen import Tiling
from npucli.ops.registry import Preference

Precision = Literal["fp16", "bf16", "fp32"]


class Options(Struct, frozen=True, kw_only=True):
    level: int = 3
    precision: Precision = "fp16"
    # Which implementation an operator gets, where it has a quick one and a more exact one.
    prefer: Preference = "speed"
    # The names of passes to leave out.
    disabled: frozenset[str] = frozenset()
    # One tiling for every cube kernel. Without it, each kernel's is searched.
    tiling: Tiling | None = None
