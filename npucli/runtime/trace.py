"""Following one operator from the model down to the driver."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from npucli.compiler.codegen import listing
from npucli.compiler.explain import placed
from npucli.compiler.kernels import Kernel
from npucli.compiler.model import CompiledModel
from npucli.errors import NotFound, suggest
from npucli.ops.tensors import Array
from npucli.runtime.launcher import KernelLauncher
from npucli.runtime.report import TraceStep
from npucli.server.operations.memory import Allocation
from npucli.units import format_size

_INSTRUCTIONS_SHOWN = 12


class Tracer:
    """It follows the kernel of that name, the one that absorbed it, or with "" the longest."""

    def __init__(self, model: CompiledModel, name: str) -> None:
        kernels = model.kernels
        nodes = {n: kernel.node for n, kernel in enumerate(kernels) if kernel.node}
        known = {part: n for n, node in nodes.items() for part in (*node.fused, node.name)}
        if not known or (name and name not in known):
            hint = f"{suggest(name, known)}`npu profile` lists the operators."
            message = f"The compiled model has no operator {repr(name) if name else 'left'}."
            raise NotFound("unknown_operator", message, hint, layer="runtime")
        slots = model.schedule().kernels
        self.index = known[name] if name else max(nodes, key=lambda n: slots[n].cost.time_us)
        self.kernel = kernels[self.index]
        self._result = "none: it launched nothing in this run"

    def observe(self, kernel: Kernel, results: Sequence[Array]) -> None:
        if kernel is self.kernel and (values := results[0]).size and values.dtype.kind in "biuf":
            with np.errstate(all="ignore"):
                self._result = (
                    f"min {values.min():.4g}, mean {values.mean():.4g}, max {values.max():.4g}"
                )

    def steps(self, launcher: KernelLauncher, held: Iterable[Allocation]) -> list[TraceStep]:
        return [TraceStep(*step) for step in self._steps(launcher, held)]

    def _steps(
        self, launcher: KernelLauncher, held: Iterable[Allocation]
    ) -> Iterator[tuple[str, str]]:
        kernel, model, launch = self.kernel, launcher.engine.model, launcher.launch
        node, work, slot = (
            kernel.node,
            kernel.work,
            launcher.meter.schedule(launch).kernels[self.index],
        )
        assert node is not None
        yield "model", f"{model.graph.name}: {', '.join(node.fused or [node.name])}"
        yield "passes", f"at -O {model.options.level}, one {kernel.type} kernel, {kernel.name}"
        moved = f"{format_size(work.read_bytes)} read, {format_size(work.written_bytes)} written"
        yield "registry", f"{node.op} on the {kernel.unit} unit: {work.flops:,} operations, {moved}"
        yield from (("memory", f"reads {placed(model, tensor)}") for tensor in kernel.inputs)
        yield from (("memory", f"writes {placed(model, tensor)}") for tensor in kernel.outputs)
        tiling, *instructions = listing(slot.plan, _INSTRUCTIONS_SHOWN)
        yield "tiling", tiling.removeprefix("; ")
        yield from (("instructions", " ".join(line.split())) for line in instructions)
        earlier = ", ".join(model.kernels[index].name for index in kernel.after) or "nothing"
        yield "schedule", f"{slot.start_us:.2f} to {slot.end_us:.2f} us simulated, after {earlier}"
        cached = (
            "found in the result cache" if launcher.changes.get(self.index) == [] else "computed"
        )
        yield "runtime", f"context {launcher.context.id}, launch {self.index + 1}, {cached}"
        for block in held:
            size = format_size(block.reserved_bytes)
            yield "sip", f"{block.name}: {block.handle}, {size} at {block.address}, {block.tier}"
        cores = f"{len(launch.cores)} of {model.chip.cores.ai_cores} AI cores"
        yield "driver", f"device {launcher.context.device} at {launch.clock_mhz} MHz, {cores}"
        yield "result", self._result
