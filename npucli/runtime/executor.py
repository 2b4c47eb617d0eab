"""A compiled model on one device or several."""

import os
import time
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Self, get_args

import numpy as np
from numpy.typing import ArrayLike

from npucli.compiler.arguments import array_of, choice, require_kind
from npucli.compiler.codegen import Conditions, schedule_ranks
from npucli.compiler.host import require_host_memory
from npucli.compiler.model import CompiledModel, Kernel
from npucli.compiler.sharding import Mode, shard
from npucli.compiler.targets import compile_tuned, for_chip
from npucli.compiler.values import fitted
from npucli.errors import BadInput, NotReady, NpuError
from npucli.interconnect import Algorithm, Fabric
from npucli.ops.tensors import Array
from npucli.runtime.cache import ResultCache
from npucli.runtime.checkpoint import Checkpoint
from npucli.runtime.context import Context
from npucli.runtime.engine import Engine, Weights, host_bytes
from npucli.runtime.launcher import KernelLauncher
from npucli.runtime.meter import Meter, as_launched
from npucli.runtime.report import Fallback, Output, RunReport
from npucli.runtime.streams import Event, Stream
from npucli.runtime.trace import Tracer
from npucli.server.operations.memory import Allocation

Inputs = Mapping[str, ArrayLike] | ArrayLike

_ON_CHIP_PRIORITY = 8


def require_features(model: CompiledModel, context: Context) -> None:
    tensors = (t for kernel in model.kernels for t in (*kernel.inputs, *kernel.outputs))
    if "bf16" in context.features or not any(t.dtype.name == "bfloat16" for t in tensors):
        return
    if "bf16" not in context.chip.cores.features:
        message = f"The {context.chip.name} has no bf16 kernels."
        raise BadInput("unsupported_precision", message, "Use fp16 or fp32.", layer="runtime")
    message = f"Device {context.device} has no microcode loaded for the bf16 kernels."
    hint = f"Find it with `npu fw list`, and load it with `npu fw-load IMAGE -i {context.device}`."
    raise NotReady("microcode_missing", message, hint, layer="runtime")


class Executor:
    """It holds the model's weights and arena in device memory until it is closed.

    With several contexts, the model is shared among their devices as `parallel` says. `exact`
    interprets each kernel's instructions tile by tile. `trace` names an operator to follow, or
    is True for the longest.
    """

    def __init__(
        self,
        compiled: CompiledModel,
        context: Context | Sequence[Context] | None = None,
        *,
        exact: bool = False,
        cache: ResultCache | None = None,
        checkpoint: Checkpoint | str | os.PathLike[str] | None = None,
        parallel: Mode = "auto",
        collective: Algorithm = "auto",
        trace: str | bool | None = None,
    ) -> None:
        require_kind("compiled", compiled, CompiledModel, "Give what npucli.compile returns.")
        require_kind("cache", cache, ResultCache | None, "Give an npucli.ResultCache.")
        parallel = choice("parallel mode", parallel, get_args(Mode))
        self.collective: Algorithm = choice("collective", collective, get_args(Algorithm))
        self.contexts = _contexts(context)
        self.context = self.contexts[0]
        if compiled.portable is not None and compiled.chip != self.context.chip:
            compiled = compile_tuned(compiled.portable, self.context.chip, compiled.options)
        compiled = for_chip(compiled, self.context.chip)
        if checkpoint and len(self.contexts) > 1:
            message = "A run on several devices cannot be checkpointed."
            raise BadInput("bad_option", message, "Use one device, or no checkpoint.")
        self.model, self.cache = compiled, cache
        if checkpoint is not None and not isinstance(checkpoint, Checkpoint):
            checkpoint = Checkpoint(os.fspath(checkpoint))
        self.checkpoint = checkpoint
        self.sharded = shard(compiled, len(self.contexts), parallel)
        self.last_run: RunReport | None = None
        followed = trace if isinstance(trace, str) else ""
        self._tracer = Tracer(self.sharded.ranks[0], followed) if trace else None
        self._held: list[list[Allocation]] = [[] for _ in self.contexts]
        self._closer = weakref.finalize(self, _abandon, self.contexts, self._held)
        try:
            self._load(exact)
        except BaseException:
            self.close()
            raise

    def _load(self, exact: bool) -> None:
        """The quick refusals come first: tiles, then the device's memory, then the host's."""
        models, self._meters = self.sharded.ranks, []
        for model, context, held in zip(models, self.contexts, self._held, strict=True):
            require_features(model, context)
            memory = model.memory
            for name, size_bytes, priority in (
                ("weights", memory.weight_bytes, 0),
                ("arena", memory.arena_bytes, 0),
                ("pinned", memory.on_chip_bytes, _ON_CHIP_PRIORITY),
            ):
                if size_bytes:
                    held.append(context.reserve(size_bytes, name, priority))
            self._meters.append(Meter(model, any(block.tier == "on_chip" for block in held)))
            self._meters[-1].schedule(context.conditions)
        require_host_memory(host_bytes(models, exact), self.model.graph.name)
        weights: Weights = {}
        self._engines = [Engine(model, exact=exact, weights=weights) for model in models]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._closer()
        self._engines = []
        for context in self.contexts:
            context.release()

    def last_execution_time_ms(self) -> float:
        """Simulated device time of the latest run, without host copies."""
        if self.last_run is None:
            raise BadInput("not_run", "Nothing has run yet.", "Call run first.", layer="runtime")
        return self.last_run.time_ms

    def run(self, inputs: Inputs) -> Any:
        """Take arrays by name and give arrays by name; or with one input, a bare array.

        A bare array in gives a bare array out, if the model has one output.
        """
        return self.launch(inputs).wait()

    def launch(self, inputs: Inputs, stream: Stream | None = None) -> Event[Any]:
        """Enqueue the copies and the kernels of one run. The event's `wait` gives its result."""
        graph, context = self.model.graph, self.context
        stream = context.own(stream)
        named = inputs if isinstance(inputs, Mapping) else {self._only_input(): inputs}
        values = fitted(
            graph.inputs, {name: array_of(name, value) for name, value in named.items()}
        )
        bare = named is not inputs and len(graph.outputs) == 1
        outputs: dict[str, Array] = {}

        def compute() -> tuple[float, None]:
            outputs.update(self._execute(values))
            return self.last_execution_time_ms() * 1000, None

        def download() -> tuple[float, Any]:
            result = next(iter(outputs.values())) if bare else outputs
            return self._copy_us(outputs, self.sharded.output_cuts), result

        upload_us = self._copy_us(values, self.sharded.input_cuts)
        stream.enqueue(graph.name, "host_to_device", lambda: (upload_us, None))
        stream.enqueue(graph.name, "compute", compute)
        return stream.enqueue(graph.name, "device_to_host", download)

    def _only_input(self) -> str:
        names = [tensor.name for tensor in self.model.graph.inputs]
        if len(names) != 1:
            message = f"The model has {len(names)} inputs, so a bare array will not do."
            raise BadInput("missing_input", message, f"Give a dict with the keys {names}.")
        return names[0]

    def _copy_us(self, arrays: Mapping[str, Array], cuts: Mapping[str, object]) -> float:
        ranks = len(self.contexts)
        size_bytes = sum(a.nbytes // (ranks if name in cuts else 1) for name, a in arrays.items())
        return max(context.copy_time_us(size_bytes) for context in self.contexts)

    def _execute(self, values: Mapping[str, Array]) -> dict[str, Array]:
        if not self._closer.alive:
            raise BadInput("closed", "The executor is closed.", "Make a new one.", layer="runtime")
        began, launchers = time.perf_counter(), []
        try:
            for rank, (context, engine) in enumerate(
                zip(self.contexts, self._engines, strict=True)
            ):
                launchers.append(
                    KernelLauncher(
                        context,
                        engine,
                        self._meters[rank],
                        alone=len(self.contexts) == 1,
                        cache=self.cache,
                        checkpoint=self.checkpoint,
                        observer=self._tracer.observe if self._tracer and not rank else None,
                    )
                )
            self._in_lockstep(launchers, values)
            time_us = (
                launchers[0].time_us if len(launchers) == 1 else self._spend_together(launchers)
            )
        except BaseException:
            for (
                launcher
            ) in launchers:  # Leave the devices idle; the first failure is the one to tell.
                with suppress(NpuError):
                    launcher.context.complete(launcher.time_us)
            raise
        for launcher in launchers:
            launcher.context.complete(time_us)
        parts = [engine.outputs() for engine in self._engines]
        outputs = parts[0] | {
            name: np.concatenate([part[name] for part in parts], cut.axis)
            for name, cut in self.sharded.output_cuts.items()
        }
        self.last_run = self._report(
            launchers, values, outputs, time_us, time.perf_counter() - began
        )
        return outputs

    def _in_lockstep(
        self, launchers: Sequence[KernelLauncher], values: Mapping[str, Array]
    ) -> None:
        """Run each device up to its next collective, carry that out, and go on."""
        cuts, ranks = self.sharded.input_cuts, len(launchers)
        runs = [
            launcher.run(
                {n: cuts[n].part(v, rank, ranks) if n in cuts else v for n, v in values.items()}
            )
            for rank, launcher in enumerate(launchers)
        ]
        for kernels in zip(*runs, strict=True):
            parts = [
                launcher.engine.operands(k)[0]
                for launcher, k in zip(launchers, kernels, strict=True)
            ]
            assert kernels[0].call is not None
            results = [np.array(result) for result in kernels[0].call.run(*parts)]
            for launcher, kernel in zip(launchers, kernels, strict=True):
                launcher.engine.store(kernel, results)

    def _spend_together(self, launchers: Sequence[KernelLauncher]) -> float:
        chip, options = self.context.chip, self.model.options
        devices = [context.device for context in self.contexts]
        pinned = all(launcher.meter.pinned for launcher in launchers)
        schedules = schedule_ranks(
            [as_launched(launcher.kernels, launcher.changes) for launcher in launchers],
            [
                Conditions(chip, launcher.launch.clock_mhz, launcher.launch.cores)
                for launcher in launchers
            ],
            Fabric.of(chip, self.context.server.devices.topology(), devices),
            self.collective,
            level=options.level,
            tiling=options.tiling,
            on_chip=self.sharded.ranks[0].memory.on_chip if pinned else frozenset(),
        )
        # So far a launcher has counted its replays alone.
        time_us = max(s.time_us for s in schedules) + max(
            launcher.time_us for launcher in launchers
        )
        self.context.spend(time_us)
        return time_us

    def _report(
        self,
        launchers: Sequence[KernelLauncher],
        values: Mapping[str, Array],
        outputs: Mapping[str, Array],
        time_us: float,
        wall_s: float,
    ) -> RunReport:
        first = launchers[0]
        timed = zip(first.kernels, first.meter.schedule(first.launch).kernels, strict=True)
        copy_us = self._copy_us(values, self.sharded.input_cuts)
        copy_us += self._copy_us(outputs, self.sharded.output_cuts)
        copy_us += self.context.copy_time_us(first.cached_bytes)
        resumed: Sequence[Kernel] = first.kernels[first.first :][:1] if first.first else []
        return RunReport(
            model=self.model.graph.name,
            chip=self.context.chip.name,
            devices=[context.device for context in self.contexts],
            parallel=self.sharded.mode if len(launchers) > 1 else None,
            time_ms=round(time_us / 1000, 6),
            host_copy_ms=round(copy_us / 1000, 6),
            wall_ms=round(wall_s * 1000, 3),
            launches=sum(launcher.launches for launcher in launchers),
            memory_bytes=max(model.memory.peak_bytes for model in self.sharded.ranks),
            outputs=[Output(name, a.shape, a.dtype.name) for name, a in outputs.items()],
            overflow=next(
                (launcher.engine.overflow for launcher in launchers if launcher.engine.overflow),
                None,
            ),
            fallbacks=[
                Fallback(kernel.name, kernel.type, round(slot.cost.time_us / 1000, 6))
                for kernel, slot in timed
                if kernel.unit == "host"
            ],
            cache_hits=sum(launcher.cache_hits for launcher in launchers),
            replayed=[name for launcher in launchers for name in launcher.replayed],
            resumed_at=resumed[0].name if resumed else None,
            trace=self._tracer.steps(first, self._held[0]) if self._tracer else None,
        )


def _contexts(given: Context | Sequence[Context] | None) -> list[Context]:
    if given is None:
        return [Context()]
    contexts: list[Any] = list(given) if isinstance(given, Sequence) and given else [given]
    for context in contexts:
        require_kind("context", context, Context, "Give an npucli.Context, or one for each device.")
    if len({context.device for context in contexts}) < len(contexts):
        raise BadInput("bad_option", "Two contexts are on one device.", "Give one for each device.")
    return contexts


def _abandon(contexts: Sequence[Context], held: Sequence[list[Allocation]]) -> None:
    for context, blocks in zip(contexts, held, strict=True):
        context.abandoned.append(blocks)
