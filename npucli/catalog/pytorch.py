"""How PyTorch's operators meet the chips: `state/pytorch.toml`."""

from functools import cache

from msgspec import Struct

from npucli.catalog.toml import read_shipped


class Refusal(Struct, frozen=True, kw_only=True):
    dtypes: frozenset[str]
    # With none, every operator refuses them.
    operators: frozenset[str] = frozenset()
    unless_feature: str | None = None
    source: str


class Fallback(Struct, frozen=True):
    operators: frozenset[str]
    source: str


class Autocast(Struct, frozen=True):
    """The operators that run in the autocast type, in float32, and in their widest operand's."""

    narrow: tuple[str, ...]
    float32: tuple[str, ...]
    widest: tuple[str, ...]


class Rules(Struct, frozen=True, kw_only=True):
    dispatch_us: float
    refusal: tuple[Refusal, ...]
    fallback: tuple[Fallback, ...]
    costed_as: dict[str, tuple[str, ...]]
    autocast: Autocast
    soc_versions: dict[str, int]

    def refused_dtypes(self, operator: str, features: tuple[str, ...]) -> set[str]:
        return {
            dtype
            for refusal in self.refusal
            if operator in (refusal.operators or [operator])
            and refusal.unless_feature not in features
            for dtype in refusal.dtypes
        }

    def falls_back(self, operator: str) -> bool:
        return any(operator in fallback.operators for fallback in self.fallback)


@cache
def load_rules() -> Rules:
    return read_shipped("pytorch.toml", Rules)
