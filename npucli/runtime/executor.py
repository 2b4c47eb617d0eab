"""A compiled model on one device or several."""

import os
import time
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any, Self, get_args

import numpy as np
from numpy.typing import ArrayLike

from npucli.compiler.arguments import array_of, choice, require_kind, whole_number
from npucli.compiler.codegen import schedule_ranks
from npucli.compiler.kernels import Kernel
from npucli.compiler.model import CompiledModel
from npucli.compiler.prediction import Prediction
from npucli.compiler.sharding import Mode, ShardedModel
from npucli.compiler.symbolic.variants import Variants
from npucli.compiler.targets import for_chip
from npucli.compiler.values import fitted
from npucli.errors import BadInput, NpuError
from npucli.interconnect import Algorithm, Fabric
from npucli.ops.tensors import Array, Shape
from npucli.runtime.batching import Arrays, Batch, Batcher
from npucli.runtime.cache import ResultCache
from npucli.runtime.checkpoint import Checkpoint
from npucli.runtime.context import Context
from npucli.runtime.launcher import KernelLauncher
from npucli.runtime.meter import as_launched
from npucli.runtime.report import Fallback, Output, RunReport
from npucli.runtime.residence import Residence
from npucli.runtime.streams import Event, Stream
from npucli.runtime.trace import Tracer

Inputs = Mapping[str, ArrayLike] | ArrayLike


class Executor:
    """It holds the model's weights and arena in device memory until it is closed.

    With several contexts, the model is shared among their devices as `parallel` says. `exact`
    interprets each kernel's instructions tile by tile. `trace` names an operator to follow, or
    is True for the longest. Requests that come within `max_wait_ms` of the first run together, up
    to `max_batch` items.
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
        max_batch: int = 1,
        max_wait_ms: float = 2.0,
    ) -> None:
        require_kind("compiled", compiled, CompiledModel, "Give what npucli.compile returns.")
        require_kind("cache", cache, ResultCache | None, "Give an npucli.ResultCache.")
        require_kind("max_wait_ms", max_wait_ms, Real, "Give a number of milliseconds.")
        parallel = choice("parallel mode", parallel, get_args(Mode))
        self.collective: Algorithm = choice("collective", collective, get_args(Algorithm))
        self.contexts = _contexts(context)
        self.context = self.contexts[0]
        if checkpoint and len(self.contexts) > 1:
            message = "A run on several devices cannot be checkpointed."
            raise BadInput("bad_option", message, "Use one device, or no checkpoint.")
        if checkpoint is not None and not isinstance(checkpoint, Checkpoint):
            checkpoint = Checkpoint(os.fspath(checkpoint))
        self.cache, self.checkpoint = cache, checkpoint
        # As compiled for the latest run's shapes.
        self.model = for_chip(compiled, self.context.chip)
        self.last_run: RunReport | None = None
        self._variants = Variants(self.model)
        self._inputs = self._variants.inputs
        self._batcher = Batcher(self._inputs, whole_number("max_batch", max_batch), max_wait_ms)
        self._trace = trace
        self._tracer: Tracer | None = None
        self._shapes: tuple[Shape, ...] | None = None
        self._residence = Residence(self.contexts, parallel, exact)
        self._closer = weakref.finalize(self, self._residence.abandon)
        try:
            if self.model.graph.sized:
                self._load(self.model)
            else:
                self._residence.load_weights(self.model)
        except BaseException:
            self.close()
            raise

    @property
    def sharded(self) -> ShardedModel:
        return self._residence.sharded

    def _load(self, model: CompiledModel) -> None:
        shapes = tuple(tensor.shape for tensor in model.graph.inputs)
        self.model = model
        self._residence.load(model, (shapes, self._variants.compilations))
        if self._trace:
            followed = self._trace if isinstance(self._trace, str) else ""
            self._tracer = Tracer(self.sharded.ranks[0], followed)
        self._shapes = shapes

    def _prepare(self, values: Arrays) -> None:
        """Have the model ready for these inputs' shapes."""
        if not self._closer.alive:
            raise BadInput("closed", "The executor is closed.", "Make a new one.", layer="runtime")
        if self._shapes != tuple(array.shape for array in values.values()):
            self._shapes = None  # What was loaded is gone, even if this fails.
            self._load(self._variants.fit(values))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._closer()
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
        batch, answer = self._submit(inputs, None)
        # Other threads may bring requests meanwhile.
        batch.closed.wait(self._batcher.max_wait_ms / 1000)
        return answer.wait()

    def launch(self, inputs: Inputs, stream: Stream | None = None) -> Event[Any]:
        """Enqueue the copies and the kernels of one run. The event's `wait` gives its result."""
        return self._submit(inputs, stream)[1]

    def compute(self, inputs: Arrays) -> dict[str, Array]:
        """Run now, outside any stream, on inputs that count as being on the device already."""
        values = fitted(self._inputs, inputs)
        with self.context.default_stream.queues.lock:
            self._prepare(values)
            return self._execute(values, 1)

    def _submit(self, inputs: Inputs, stream: Stream | None) -> tuple[Batch, Event[Any]]:
        stream = self.context.own(stream)
        named = inputs if isinstance(inputs, Mapping) else {self._only_input(): inputs}
        values = fitted(self._inputs, {n: array_of(n, value) for n, value in named.items()})
        with stream.queues.lock:
            batch = self._batcher.add(values, stream)
            if batch.done is None:
                batch.done = self._enqueue(batch, stream)
            else:
                stream.wait_for(batch.done)
            done, place = batch.done, len(batch.requests) - 1

            def answer() -> tuple[float, Any]:
                outputs = done.value[place]
                bare = named is not inputs and len(outputs) == 1
                return 0.0, next(iter(outputs.values())) if bare else outputs

            event = stream.enqueue("results", "none", answer)
            if not batch.closed.is_set():
                batch.answers.append(event)
        return batch, event

    def _enqueue(self, batch: Batch, stream: Stream) -> Event[Sequence[Arrays]]:
        values: dict[str, Array] = {}
        outputs: dict[str, Array] = {}
        copies_us = []

        def upload() -> tuple[float, None]:
            batch.close(batch.due_us)
            values.update(batch.inputs())
            self._prepare(values)
            copies_us.append(self._copy_us(values, self.sharded.input_cuts))
            return copies_us[0], None

        def compute() -> tuple[float, None]:
            self._prepare(values)  # Another stream may have brought other shapes since.
            outputs.update(self._execute(values, len(batch.requests)))
            copies_us.append(self._copy_us(outputs, self.sharded.output_cuts))
            return self.last_execution_time_ms() * 1000, None

        name = self.model.graph.name
        stream.enqueue(name, "host_to_device", upload, lambda: batch.due_us)
        stream.enqueue(name, "compute", compute)
        return stream.enqueue(
            name, "device_to_host", lambda: (copies_us[1], batch.shared_out(outputs))
        )

    def _only_input(self) -> str:
        names = [entry.name for entry in self._inputs]
        if len(names) != 1:
            message = f"The model has {len(names)} inputs, so a bare array will not do."
            raise BadInput("missing_input", message, f"Give a dict with the keys {names}.")
        return names[0]

    def _copy_us(self, arrays: Mapping[str, Array], cuts: Mapping[str, object]) -> float:
        ranks = len(self.contexts)
        size_bytes = sum(a.nbytes // (ranks if name in cuts else 1) for name, a in arrays.items())
        return max(context.copy_time_us(size_bytes) for context in self.contexts)

    def _execute(self, values: Arrays, requests: int) -> dict[str, Array]:
        began, launchers, loaded = time.perf_counter(), [], self._residence
        try:
            for rank, context in enumerate(self.contexts):
                launchers.append(
                    KernelLauncher(
                        context,
                        loaded.engines[rank],
                        loaded.meters[rank],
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
            # Leave the devices idle; the first failure is the one to tell.
            for launcher in launchers:
                with suppress(NpuError):
                    launcher.context.complete(launcher.time_us)
            raise
        for launcher in launchers:
            if not launcher.is_complete:
                launcher.context.complete(time_us)
        parts = [engine.outputs() for engine in loaded.engines]
        outputs = parts[0] | {
            name: np.concatenate([part[name] for part in parts], cut.axis)
            for name, cut in self.sharded.output_cuts.items()
        }
        self.last_run = self._report(
            launchers, values, outputs, time_us, time.perf_counter() - began, requests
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
            [launcher.meter.conditions(launcher.launch) for launcher in launchers],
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
        requests: int,
    ) -> RunReport:
        first = launchers[0]
        on_host = {n: k for n, k in enumerate(first.kernels) if k.work.unit == "host"}
        slots = first.meter.schedule(first.launch).kernels if on_host else ()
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
                Fallback(kernel.name, kernel.type, round(slots[index].cost.time_us / 1000, 6))
                for index, kernel in on_host.items()
            ],
            cache_hits=sum(launcher.cache_hits for launcher in launchers),
            replayed=[name for launcher in launchers for name in launcher.replayed],
            resumed_at=resumed[0].name if resumed else None,
            trace=self._tracer.steps(first, self._residence.held[0].values())
            if self._tracer
            else None,
            prediction=Prediction.of(first.steps),
            requests=requests,
            compilations=self._variants.compilations,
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
