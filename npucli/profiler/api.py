"""`npucli.profile`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from npucli.catalog.chips import Chip
from npucli.compiler.api import options_of, target_of
from npucli.compiler.arguments import chip_of, require_kind, whole_number
from npucli.compiler.ir import Graph, invalid
from npucli.compiler.model import CompiledModel
from npucli.compiler.symbolic.opening import resized
from npucli.compiler.targets import Source, for_chip, open_target
from npucli.profiler import profile as profiler
from npucli.profiler.placement import MAX_DEVICES, Placement
from npucli.profiler.report import Profile
from npucli.runtime.context import Context


def profile(
    model: str | os.PathLike[str] | Graph | CompiledModel,
    input_shapes: Mapping[str, Sequence[int] | int] | None = None,
    *,
    batch: int | None = None,
    chip: Chip | str | os.PathLike[str] | None = None,
    devices: int = 1,
    context: Context | None = None,
    iterations: int | None = None,
    advice: bool = True,
    **compiling: Any,
) -> Profile:
    """Predict a model's time and memory, as `npu profile` does. No tensor is computed.

    It is placed on so many `devices` of a `chip` as rated, or on a `context`'s device as it is now.
    The other keywords are those of `compile`.
    """
    require_kind("context", context, Context | None, "Give an npucli.Context.")
    if context is not None and (chip is not None or devices != 1):
        message = "A context has its own device, so it takes no chip and no devices."
        raise invalid("bad_option", message, "Give one or the other.")
    if not 1 <= whole_number("devices", devices) <= MAX_DEVICES:
        message = f"A model cannot be placed on {devices} devices."
        raise invalid("bad_option", message, f"Give 1 to {MAX_DEVICES}.")
    if iterations is not None and whole_number("iterations", iterations) < 1:
        raise invalid("bad_option", f"It cannot run {iterations} times.", "Give 1 or more.")
    compiled = model if isinstance(model, CompiledModel) else None
    if compiled and compiling:
        message = f"The model is compiled already, so it cannot take {', '.join(compiling)}."
        raise invalid("bad_option", message, "Profile its graph or its file instead.")
    if context is not None:
        placement = Placement.of_devices(context.server, [context.device])
    else:
        placement = Placement.of_chip(
            chip_of(compiled.chip if compiled and not chip else chip), devices
        )
    if isinstance(model, Graph | CompiledModel):
        source = _loaded(model, placement.chip, input_shapes, batch)
    else:
        source = open_target(target_of(model, input_shapes, batch))
    options = compiled.options if compiled else options_of(**compiling)
    return profiler.profile(source, placement, options, iterations=iterations, advice=advice)


def _loaded(
    model: Graph | CompiledModel,
    chip: Chip,
    input_shapes: Mapping[str, Sequence[int] | int] | None,
    batch: int | None,
) -> Source:
    compiled = for_chip(model, chip) if isinstance(model, CompiledModel) else None
    graph = (
        model if isinstance(model, Graph) else model.graph if model.source is None else model.source
    )
    target = target_of(graph.name, input_shapes, batch)
    if target.shapes or target.batch or not graph.sized:
        return Source.of(resized(graph, target.shapes, target.batch))
    return Source.of(compiled.graph if compiled else graph, compiled)
