"""How a product is cut into tiles, and what users may say about it."""

import re
from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, Struct

from npucli.errors import BadInput, suggest

FRACTAL = 16
MAX_TILE = 1 << 20
_SIZES = ("tile_m", "tile_n", "tile_k", "wg_m", "wg_n")


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def align(count: int, size: int) -> int:
    return -(-count // size) * size


def balanced(extent: int, limit: int, unit: int = FRACTAL) -> int:
    """The smallest aligned tile that cuts `extent` into as few pieces as `limit` does."""
    return align(ceil_div(extent, ceil_div(extent, limit)), unit)


def refusal(code: str, message: str, hint: str) -> BadInput:
    return BadInput(code, message, hint, layer="compiler")


class Tiling(Struct, frozen=True):
    """A work group's tile, split over `wg_m` x `wg_n` cores."""

    tile_m: int
    tile_n: int
    tile_k: int
    wg_m: int = 1
    wg_n: int = 1
    # What tuning also chooses: the most AI cores to start, and whether all of B stays in L1.
    cores: Annotated[int, Meta(ge=1)] | None = None
    keeps_weights: bool | None = None

    def __post_init__(self) -> None:
        for name in _SIZES:
            value = getattr(self, name)
            if type(value) is not int or not 1 <= value <= MAX_TILE:
                message = f"{name} is {value!r}, not a whole number from 1 to {MAX_TILE}."
                raise refusal("bad_tiling", message, "Give a tiling such as 128,256,64.")
        for name, size, cores in (
            ("tile_m", self.tile_m, self.wg_m),
            ("tile_n", self.tile_n, self.wg_n),
            ("tile_k", self.tile_k, 1),
        ):
            if size % (cores * FRACTAL):
                message = f"{name} = {size} does not give each core whole blocks of {FRACTAL}."
                hint = f"Use a multiple of {cores * FRACTAL}: {align(size, cores * FRACTAL)}."
                raise refusal("bad_tiling", message, hint)

    def __str__(self) -> str:
        group = f"/{self.wg_m}x{self.wg_n}" if self.wg_m * self.wg_n > 1 else ""
        return f"{self.tile_m}x{self.tile_n}x{self.tile_k}{group}"

    @classmethod
    def on_cores(cls, cores: int) -> "Tiling":
        """For attention and vector work, whose tiles follow from the cores and their buffers."""
        return cls(FRACTAL, FRACTAL, FRACTAL, cores=cores)

    @classmethod
    def from_params(cls, params: Mapping[str, int]) -> "Tiling":
        names = _SIZES
        known = f"The keys are {', '.join(names)}; the last two default to 1."
        for key in params:
            if key not in names:
                hint = suggest(str(key), names) + known
                raise refusal("bad_tiling", f"A tiling has no key {key!r}.", hint)
        for key in names[:3]:
            if key not in params:
                raise refusal("bad_tiling", f"The tiling lacks {key}.", known)
        m, n, k, rows, columns = (params.get(name, 1) for name in names)
        return cls(m, n, k, rows, columns)

    @classmethod
    def parse(cls, text: str) -> "Tiling":
        """Read `512,1024,64,2,8`, `128x256x64` or `tile_m=128,tile_n=256,tile_k=64`."""
        cleaned = re.sub(r"\s*=\s*", "=", text.strip().lower())
        parts = re.split(r"\s*[,/]\s*|(?<=[0-9])\s*x\s*|\s+", cleaned)
        if len(parts) in (3, 5) and all(re.fullmatch("[0-9]{1,9}", part) for part in parts):
            return cls.from_params(dict(zip(_SIZES, map(int, parts), strict=False)))
        pairs = [re.fullmatch(r"([\w-]+)=([0-9]{1,9})", part) for part in parts]
        params = {pair[1].replace("-", "_"): int(pair[2]) for pair in pairs if pair}
        if len(params) == len(parts):
            return cls.from_params(params)
        hint = "Give tile_m,tile_n,tile_k and perhaps wg_m,wg_n, as in 512,1024,64,2,8."
        raise refusal("bad_tiling", f"{text!r} is not a tiling.", hint)
