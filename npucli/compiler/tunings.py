"""Tilings that `npu profile --tune` found, kept for later compiles on the same chip."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import TypeVar

import msgspec

from npucli.catalog.chips import Chip, Timing, load_chip
from npucli.catalog.first_fits import first_fits
from npucli.compiler.codegen import Tiling
from npucli.compiler.codegen.search import SEARCH_LEVEL
from npucli.compiler.ir import invalid
from npucli.compiler.model import CompiledModel
from npucli.errors import BadInput
from npucli.host.folders import locked, state_folder
from npucli.host.formats import refuse_newer
from npucli.host.reading import read_bytes
from npucli.host.writing import writing
from npucli.ops.work import Work
from npucli.units import MIB

FORMAT_VERSION = 1
# Past this many, the oldest are dropped.
MAX_TUNINGS = 20_000
_MAX_BYTES = 16 * MIB


class _Header(msgspec.Struct):
    format_version: int


class _File(_Header):
    tilings: dict[str, Tiling]


H = TypeVar("H", bound=_Header)


def path() -> str:
    usual = os.path.join(state_folder(), "tunings.json")
    return os.environ.get("NPU_TUNINGS") or usual


def _keys(chip: Chip, timing: object, works: Sequence[object]) -> list[str]:
    """A tuning holds for the same work on a chip with the same figures."""
    figures = msgspec.json.encode([chip.cores, chip.buffers, chip.memory, chip.pipes, timing])
    return [hashlib.sha256(figures + msgspec.json.encode(w)).hexdigest()[:24] for w in works]


@cache
def _first_timings(timing: Timing) -> list[dict[str, object]]:
    """What these figures may have been then: a user's whole fit, or a shipped one and changes."""
    own, found = msgspec.structs.asdict(timing), []
    for name, fit in first_fits().items():
        today = msgspec.structs.asdict(load_chip(name).timing)
        found.append({key: fit[key] if own[key] == today[key] else own[key] for key in fit})
    return [*found, {key: own[key] for key in found[0]}]


def _first_keys(chip: Chip, works: Sequence[Work]) -> Iterator[list[str]]:
    """As the first release made them.

    A hash cannot be turned into today's, so the file stays as it is and is asked both ways.
    """
    described = msgspec.to_builtins(works)
    for work in described:
        # Work that needs these later fields is not what was tuned, and keeps them.
        if work.get("prologue") is None:
            work.pop("prologue", None)
        if "epilogue" in work and not work["epilogue"]["conversions"]:
            del work["epilogue"]["conversions"]
    for timing in _first_timings(chip.timing):
        yield _keys(chip, timing, described)


def read() -> dict[str, Tiling]:
    if not os.path.isfile(path()):
        return {}
    data = read_bytes(path(), _MAX_BYTES)
    version = _decode(data, _Header).format_version
    hint = "Upgrade npu, or point NPU_TUNINGS elsewhere."
    refuse_newer(path(), version, FORMAT_VERSION, layer="compiler", hint=hint)
    return _decode(data, _File).tilings


def _decode(data: bytes, kind: type[H]) -> H:
    try:
        return msgspec.json.decode(data, type=kind)
    except (ValueError, BadInput) as error:
        message = f"The tuned tilings in {path()} are damaged: {error}"
        raise invalid("bad_tunings", message, "Delete the file; --tune makes it again.") from None


def tunable(model: CompiledModel) -> bool:
    return model.options.level >= SEARCH_LEVEL and model.options.tiling is None


def kept_for(model: CompiledModel) -> dict[str, Tiling]:
    """The kept tilings that apply to a model, by kernel name."""
    if not tunable(model) or not (kept := read()):
        return {}
    kernels = [kernel for kernel in model.kernels if kernel.unit in ("cube", "vector")]
    chip, works = model.chip, [kernel.work for kernel in kernels]
    # Only the first release left the cores open. Today's keys come last, and so win.
    is_old = any(tiling.cores is None for tiling in kept.values())
    return {
        kernel.name: kept[key]
        for keys in (*(_first_keys(chip, works) if is_old else ()), _keys(chip, chip.timing, works))
        for kernel, key in zip(kernels, keys, strict=True)
        if key in kept
    }


def keep(chip: Chip, tilings: Mapping[Work, Tiling]) -> None:
    with locked(os.path.dirname(os.path.abspath(path())), "Point NPU_TUNINGS elsewhere."):
        keys = _keys(chip, chip.timing, list(tilings))
        merged = read() | dict(zip(keys, tilings.values(), strict=True))
        newest = dict(list(merged.items())[-MAX_TUNINGS:])
        with writing(path(), sync=True) as file:
            file.write(msgspec.json.encode(_File(FORMAT_VERSION, newest)))
