"""What a node's own kernel and BMC report."""

from npucli.store.journal import Event


class PowerLost(Event, frozen=True, tag="power-lost"):
    pass


class Booted(Event, frozen=True, tag="booted"):
    """A start that no operator asked for."""


class KernelInstalled(Event, frozen=True, tag="kernel-installed"):
    kernel: str


class PcieLimited(Event, frozen=True, tag="pcie-limited"):
    lanes: int


class MemoryRanOut(Event, frozen=True, tag="host-out-of-memory"):
    # Of the process that the kernel killed.
    pid: int


class DiskFilled(Event, frozen=True, tag="disk-full"):
    pass


class StorageSilent(Event, frozen=True, tag="storage-silent"):
    pass


class StorageAnswered(Event, frozen=True, tag="storage-answered"):
    pass
