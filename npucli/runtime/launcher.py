"""One run of one device's kernels: polling for faults, replaying, caching and checkpointing."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence

from npucli.compiler.ir import Tensor
from npucli.compiler.kernels import Kernel
from npucli.errors import NpuError, TaskFailed
from npucli.ops.tensors import Array
from npucli.runtime.cache import ResultCache, attribute_digest, digest, operator_digest
from npucli.runtime.checkpoint import Checkpoint, Saved
from npucli.runtime.context import Context
from npucli.runtime.engine import Engine
from npucli.runtime.meter import Meter

# The device is polled after about 50 ms of the host's computing. That is reckoned from the work
# and not from a clock, so that the same commands meet a fault at the same operator.
_POLL_FLOPS = 1e10
_FLOPS_PER_BYTE = 20
_FLOPS_PER_LAUNCH = 2e6
_MAX_REPLAYS = 16

Observer = Callable[[Kernel, Sequence[Array]], None]


class KernelLauncher:
    """With `alone`, it accounts its own time as it goes; with other devices, its caller does."""

    def __init__(
        self,
        context: Context,
        engine: Engine,
        meter: Meter,
        *,
        alone: bool,
        cache: ResultCache | None = None,
        checkpoint: Checkpoint | None = None,
        observer: Observer | None = None,
    ) -> None:
        self.context, self.engine, self.meter, self.alone = context, engine, meter, alone
        self.cache, self.checkpoint, self.observer = cache, checkpoint, observer
        self.kernels = engine.model.kernels
        self.launch = context.begin()
        self.changes: dict[int, list[Kernel]] = {}
        self.time_us = 0.0
        self.first = 0
        self.launches = self.cache_hits = self.cached_bytes = 0
        self.replayed: list[str] = []
        # The types of the steps that branches and loops took.
        self.steps: list[str] = []
        self._accounted = 0
        # Whether the device has been told that the work is over.
        self.is_complete = False
        # An error that is reported before any work hits the first kernel.
        self._early_soft_error = self.launch.soft_error

    def run(self, inputs: Mapping[str, Array]) -> Iterator[Kernel]:
        """Run the kernels, and yield each collective for the caller to carry out."""
        self.engine.feed(inputs)
        if self.checkpoint and (saved := self.checkpoint.begin(self._fingerprint(inputs))):
            self._restore(saved)
        working = self.engine.working
        launching = (n for n in reversed(working) if self.kernels[n].unit not in ("none", "link"))
        last = next(launching, None)
        effort = 0.0
        for index in (n for n in working if n >= self.first):
            kernel = self.kernels[index]
            work = kernel.work
            if work.unit == "link":
                yield kernel
                continue
            self._execute(index)
            if work.unit == "none":
                continue
            effort += work.flops + _FLOPS_PER_BYTE * work.written_bytes + _FLOPS_PER_LAUNCH
            watchful = self.checkpoint or self._early_soft_error
            if effort >= _POLL_FLOPS or watchful or index == last:
                self._poll(index, is_last=index == last)
                effort = 0
        if self.checkpoint:
            self.checkpoint.finish()

    def _execute(self, index: int, *, replay: bool = False) -> None:
        kernel, engine = self.kernels[index], self.engine
        key = self._key(kernel) if self.cache and kernel.unit != "none" else None
        cached = self.cache.get(key) if self.cache and key and not replay else None
        if cached is not None:
            # A bad core spoils these too, or a warm cache would pass a faulty device as sound.
            engine.store(kernel, cached, self.launch)
            self.changes[index] = []
            self.cache_hits += 1
            self.cached_bytes += sum(tensor.nbytes for tensor in kernel.outputs)
        else:
            exact = engine.arena.exact and kernel.unit != "none"
            plan = self.meter.schedule(self.launch).kernels[index].plan if exact else None
            results, launches = engine.compute(kernel, plan)
            if self.cache and key:  # Before the hardware has had its effect on them.
                self.cache.put(key, results)
            engine.store(kernel, results, self.launch)
            if launches is None:
                self.launches += kernel.work.unit != "none"
            else:
                self._note_launches(index, launches)
                self.steps += [part.type for part in launches]
                self.launches += sum(part.unit != "none" for part in launches)
        if self.observer:
            self.observer(kernel, [engine.arena.read(tensor) for tensor in kernel.outputs])

    def _note_launches(self, index: int, launches: list[Kernel]) -> None:
        """Put what really ran in place of what the sample inputs made the compiler expect."""
        node = self.kernels[index].node
        first = index - len(node.steps if node else ())
        if [k.work for k in self.kernels[first : index + 1]] != [k.work for k in launches]:
            self.changes |= {n: [] for n in range(first, index)} | {index: launches}

    def _poll(self, index: int, *, is_last: bool) -> None:
        """Account the work up to a kernel, and hear from the device how it went."""
        kernel, time_us = self.kernels[index], self._account(index + 1)
        for _ in range(_MAX_REPLAYS):
            try:
                self._hear(time_us, ends=is_last and not self._early_soft_error)
            except NpuError as error:
                self._fail(index, error)
                raise
            if not (self.launch.soft_error or self._early_soft_error):
                break
            self._early_soft_error = False
            # Its operands are intact: no kernel has run since, and none overwrites its own.
            self._execute(index, replay=True)
            self.replayed.append(kernel.name)
            time_us = self.meter.schedule(self.launch).kernels[index].cost.time_us
        else:
            message = f"{kernel.name!r} met a soft error {_MAX_REPLAYS} times in a row."
            hint = f"See `npu errors -i {self.context.device}`."
            raise TaskFailed("repeated_soft_error", message, hint)
        if self.checkpoint and self.checkpoint.due:
            self.checkpoint.save(self._state(index + 1))

    def _account(self, end: int) -> float:
        if not self.alone or end <= self._accounted:
            return 0.0
        first, self._accounted = self._accounted, end
        return self.meter.between_us(self.launch, first, end, self.changes)

    def _hear(self, time_us: float, *, ends: bool) -> None:
        """One call to the server, since each takes as long as a small model's largest kernel."""
        self.time_us += time_us
        if self.alone:
            self.launch = self.context.proceed(time_us, self.time_us if ends else None)
            self.is_complete = ends and not self.launch.soft_error
        else:
            self.launch = self.context.launch()

    def _fail(self, index: int, error: NpuError) -> None:
        if self.checkpoint:
            self.checkpoint.save(self._state(index))
            name = self.kernels[index].name
            error.hint += f" Then run it again: it resumes at {name!r} from {self.checkpoint.path}."

    def _digest(self, tensor: Tensor) -> bytes:
        known = self.engine.weight_digests
        if tensor.is_constant and tensor not in known:
            known[tensor] = digest(self.engine.arena.read(tensor))
        return known.get(tensor) or digest(self.engine.arena.read(tensor))

    def _key(self, kernel: Kernel) -> bytes | None:
        operator = operator_digest(kernel)
        if kernel.node is None or operator is None:
            return None
        operands = [self._digest(tensor) if tensor else b"-" for tensor in kernel.node.inputs]
        parts = [operator, bytes([self.engine.arena.exact]), *operands]
        return hashlib.sha256(b"".join(parts)).digest()

    def _fingerprint(self, inputs: Mapping[str, Array]) -> bytes:
        graph = self.engine.model.graph
        parts = [repr((n.op, n.inputs, n.outputs)).encode() for n in graph.nodes]
        parts += [attribute_digest(node.attrs) for node in graph.nodes]
        parts += [self._digest(tensor) for tensor in graph.constants()]
        parts += [b"precision"] * (self.engine.model.options.prefer == "precision")
        parts += [digest(inputs[tensor.name]) for tensor in graph.inputs]
        return hashlib.sha256(b"".join(parts)).digest()

    def _live(self, next_kernel: int) -> list[Tensor]:
        graph = self.engine.model.graph
        made = {*graph.inputs, *(t for k in self.kernels[:next_kernel] for t in k.outputs)}
        needed = [
            *(t for k in self.kernels[next_kernel:] for t in k.inputs),
            *graph.outputs.values(),
        ]
        return [tensor for tensor in dict.fromkeys(needed) if tensor in made]

    def _state(self, next_kernel: int) -> Saved:
        tensors = {t.name: self.engine.arena.read(t) for t in self._live(next_kernel)}
        return Saved(next_kernel, tensors, self.engine.overflow)

    def _restore(self, saved: Saved) -> None:
        for tensor in self._live(saved.next_kernel):
            self.engine.arena.write(tensor, saved.tensors[tensor.name])
        self.first = self._accounted = saved.next_kernel
        self.engine.overflow = saved.overflow
