"""A model in its devices' memory. When its shapes change, what can stay does."""

from collections.abc import Hashable, Sequence

from npucli.compiler.host import require_host_memory
from npucli.compiler.model import CompiledModel
from npucli.compiler.sharding import Mode, ShardedModel, shard
from npucli.errors import BadInput, NotReady
from npucli.ops.tensors import HALVES
from npucli.runtime.context import Context
from npucli.runtime.engine import Engine, host_bytes
from npucli.runtime.meter import Meter, Timetable
from npucli.runtime.weights import Weights
from npucli.server.operations.memory import Allocation

_ON_CHIP_PRIORITY = 8


def require_features(model: CompiledModel, context: Context) -> None:
    tensors = (t for kernel in model.kernels for t in (*kernel.inputs, *kernel.outputs))
    if "bf16" in context.features or not any(t.dtype == HALVES[1] for t in tensors):
        return
    if "bf16" not in context.chip.cores.features:
        message = f"The {context.chip.name} has no bf16 kernels."
        raise BadInput("unsupported_precision", message, "Use fp16 or fp32.", layer="runtime")
    message = f"Device {context.device} has no microcode loaded for the bf16 kernels."
    hint = f"Find it with `npu fw list`, and load it with `npu fw-load IMAGE -i {context.device}`."
    raise NotReady("microcode_missing", message, hint, layer="runtime")


class Residence:
    """Its blocks of device memory grow to the largest shapes so far, and never shrink."""

    def __init__(self, contexts: Sequence[Context], parallel: Mode, exact: bool) -> None:
        self.contexts, self._parallel, self._exact = contexts, parallel, exact
        self.held: list[dict[str, Allocation]] = [{} for _ in contexts]
        self.sharded: ShardedModel
        self.meters: list[Meter] = []
        self.engines: list[Engine] = []
        self._weights = Weights()
        self._timetables: list[Timetable] = [{} for _ in contexts]
        self._checked: object = None

    def load_weights(self, model: CompiledModel) -> None:
        """Before any shape is known. On several devices, the shapes will decide the parts."""
        require_features(model, self.contexts[0])
        if len(self.contexts) == 1:
            self._reserve(0, "weights", model.memory.weight_bytes)
            constants = model.graph.constants()
            require_host_memory(host_bytes([], constants, self._weights), model.graph.name)
            for tensor in constants:
                self._weights.of(tensor)

    def load(self, model: CompiledModel, shapes: Hashable) -> None:
        """The quick refusals come first: the device's memory, tiles, then the host's memory."""
        self.sharded = shard(model, len(self.contexts), self._parallel)
        ranks, self.meters = self.sharded.ranks, []
        # Shapes that share a memory plan need the same of the device, and as much of the host.
        is_new = model.memory is not self._checked
        for rank, (part, context) in enumerate(zip(ranks, self.contexts, strict=True)):
            if is_new:
                require_features(part, context)
            self._reserve(rank, "weights", part.memory.weight_bytes)
            self._reserve(rank, "arena", part.memory.device_arena_bytes)
            self._reserve(rank, "pinned", part.memory.on_chip_bytes, _ON_CHIP_PRIORITY)
            pinned = any(block.tier == "on_chip" for block in self.held[rank].values())
            self.meters.append(Meter(part, pinned, self._timetables[rank], shapes))
            self.meters[-1].ends_us(context.conditions)
        if is_new or len(ranks) > 1:
            constants = [tensor for part in ranks for tensor in part.graph.constants()]
            self._weights.keep_only(constants)
            needed = host_bytes(ranks, constants, self._weights, self._exact)
            require_host_memory(needed, model.graph.name)
        earlier: Sequence[Engine | None] = self.engines or [None] * len(ranks)
        self.engines = [
            Engine(part, exact=self._exact, weights=self._weights, replacing=engine)
            for part, engine in zip(ranks, earlier, strict=True)
        ]
        self._checked = model.memory

    def _reserve(self, rank: int, name: str, size_bytes: int, priority: int = 0) -> None:
        held, context = self.held[rank], self.contexts[rank]
        if size_bytes > (held[name].size_bytes if name in held else 0):
            if name in held:
                context.abandoned.append([held.pop(name)])
            held[name] = context.reserve(size_bytes, name, priority)

    def abandon(self) -> None:
        """Leave the memory for each context to free. A finaliser may call this."""
        for context, held in zip(self.contexts, self.held, strict=True):
            context.abandoned.append(list(held.values()))
        self.engines, self._weights = [], Weights()
