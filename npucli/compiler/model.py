"""A compiled model: kernels in order, and where their tensors live."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from msgspec import Struct

from npucli.catalog.chips import Chip
from npucli.compiler import codegen
from npucli.compiler.ir import Graph, invalid
from npucli.compiler.kernels import Kernel
from npucli.compiler.memory import MemoryPlan
from npucli.compiler.options import Options
from npucli.text import counted


class PassReport(Struct, frozen=True):
    name: str
    # None if the level or the user left the pass out.
    changes: int | None
    nodes_before: int
    nodes_after: int


@dataclass(frozen=True, eq=False, repr=False)
class CompiledModel:
    graph: Graph
    chip: Chip
    options: Options
    kernels: Sequence[Kernel]
    memory: MemoryPlan
    passes: Sequence[PassReport] = ()
    # Tilings by kernel name, as a stored model keeps them. They are for a chip with all its cores.
    tilings: Mapping[str, codegen.Tiling] = field(default_factory=dict)
    # The graph as it was given, from which it is compiled again for other shapes.
    source: Graph | None = None
    # No chip was named, so it is compiled again for whichever runs it.
    portable: bool = False

    def __repr__(self) -> str:
        how = f"{self.chip.name}, {self.options.precision}, -O {self.options.level}"
        what = counted(self.launches, "launch") if self.graph.sized else "any shapes"
        return f"<CompiledModel {self.graph.name!r} for {how}: {what}>"

    @property
    def launches(self) -> int:
        return sum(kernel.unit != "none" for kernel in self.kernels)

    @cached_property
    def _as_rated(self) -> codegen.Conditions:
        """Kept, since it holds the tilings that have been searched."""
        return codegen.Conditions(self.chip)

    def schedule(
        self,
        conditions: codegen.Conditions | None = None,
        *,
        kernels: Sequence[Kernel] | None = None,
        pinned: bool = True,
        tilings: Mapping[str, codegen.Tiling] | None = None,
    ) -> codegen.Schedule:
        """Tile and time the kernels (or some in their place), by default on the chip as rated."""
        self.require_sizes()
        now = conditions or self._as_rated
        whole_chip = now.cube_cores == self.chip.cores.ai_cores
        given = {**(tilings or {}), **(self.tilings if whole_chip else {})}
        return codegen.schedule_ranks(
            [self.kernels if kernels is None else kernels],
            [now],
            level=self.options.level,
            tiling=self.options.tiling or given or None,
            on_chip=self.memory.on_chip if pinned else frozenset(),
        )[0]

    def require_sizes(self) -> None:
        if not self.graph.sized:
            message = f"{self.graph.name} was loaded without shapes, and this needs them."
            hint = "Give load_graph input_shapes, by the name of an input or of a dimension."
            raise invalid("missing_input", message, hint)
