"""Which tensors L2 holds as one kernel follows another."""

from collections.abc import Iterable, Sequence

from npucli.compiler.codegen.bus import Misses
from npucli.compiler.kernels import Kernel
from npucli.ops.work import View, Work

# A tensor's storage and its size in bytes.
Extent = tuple[str, int]


class L2:
    """A write-back cache that gives up what was used longest ago.

    A kernel that touches more than fits keeps an equal share of each tensor. A dead tensor's
    memory is reused, so it is dropped and never written back. Pinned tensors are not evicted.
    """

    def __init__(self, capacity_bytes: float, pinned: frozenset[str] = frozenset()) -> None:
        self._capacity = capacity_bytes
        self._pinned = pinned
        self._held: dict[str, float] = {}
        self._pinned_held: dict[str, float] = {}
        self._dirty: set[str] = set()
        self._used = 0.0
        self._pinned_used = 0.0

    def run(self, work: Work, inputs: list[Extent], outputs: list[Extent]) -> Misses:
        """Pass one kernel through the cache."""
        total = sum(size for _, size in inputs)
        # A gather reads only a part of its table.
        touched = min(1.0, work.read_bytes / total) if total else 0.0
        found = {name: min(size, self._take(name)) for name, size in inputs}
        hit_share = sum(found.values()) / total if total else 0.0

        room = self._capacity - self._pinned_used
        footprint = work.read_bytes + work.written_bytes
        kept = min(1.0, room / footprint) if footprint else 1.0
        written = work.written_bytes * (1 - kept) + self._evict(room - footprint)
        for name, size in inputs:
            self._put(name, max(size * touched * kept, found[name] * (1 - touched)))
        for name, size in outputs:
            self._take(name)
            self._put(name, min(size, work.written_bytes) * kept)
            self._dirty.add(name)
        return Misses(work.read_bytes * (1 - hit_share), written)

    def drop(self, names: Iterable[str]) -> None:
        for name in names:
            self._take(name)
            self._dirty.discard(name)

    def _take(self, name: str) -> float:
        ordinary, pinned = self._held.pop(name, 0.0), self._pinned_held.pop(name, 0.0)
        self._used -= ordinary
        self._pinned_used -= pinned
        return ordinary + pinned

    def _put(self, name: str, size: float) -> None:
        if name in self._pinned and self._pinned_used + size <= self._capacity / 2:
            self._pinned_held[name] = size
            self._pinned_used += size
        else:
            self._held[name] = size
            self._used += size

    def _evict(self, limit: float) -> float:
        """Shrink the contents to `limit`; return the bytes written back."""
        written = 0.0
        while self._held and self._used > limit + 0.5:
            name, size = next(iter(self._held.items()))
            lost = min(size, self._used - limit)
            self._used -= lost
            written += lost if name in self._dirty else 0
            if lost < size:
                self._held[name] = size - lost
            else:
                del self._held[name]
        return written


class Footprints:
    """The storage that each kernel reads, writes and is the last to need."""

    def __init__(self, kernels: Sequence[Kernel]) -> None:
        self._steps: list[tuple[Work, list[Extent], list[Extent]]] = []
        storage: dict[str, dict[str, int]] = {}
        last_reader: dict[str, int] = {}
        self._written: set[str] = set()
        for index, kernel in enumerate(kernels):
            stores = [storage.get(t.name, {t.name: t.nbytes}) for t in kernel.inputs]
            inputs = {name: size for store in stores for name, size in store.items()}
            outputs = [(tensor.name, tensor.nbytes) for tensor in kernel.outputs]
            if isinstance(kernel.work, View):
                source = inputs if kernel.work.joins or not stores else stores[0]
                storage.update((name, source) for name, _ in outputs)
                inputs, outputs = {}, []
            self._steps.append((kernel.work, list(inputs.items()), outputs))
            self._written.update(name for name, _ in outputs)
            last_reader.update(dict.fromkeys(inputs, index))
        self._last_reads: list[list[str]] = [[] for _ in kernels]
        for name, index in last_reader.items():
            self._last_reads[index].append(name)

    def misses(
        self, capacity_bytes: float, on_chip: frozenset[str] = frozenset(), warm: bool = False
    ) -> list[Misses]:
        """A warm run follows one just like it, and finds the weights that survived."""
        cache = L2(capacity_bytes, on_chip)
        for _ in range(1 + warm):
            found = []
            for step, last_reads in zip(self._steps, self._last_reads, strict=True):
                found.append(cache.run(*step))
                cache.drop(name for name in last_reads if not warm or name in self._written)
        return found
