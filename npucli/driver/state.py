"""What the hardware is, as stored: the hidden truth that only the driver reads."""

from msgspec import Struct
from msgspec.structs import replace

from npucli.catalog.effects import Effects, Remedy
from npucli.catalog.firmware import Image
from npucli.driver.heat import Heat


class Defect(Struct, kw_only=True, omit_defaults=True):
    number: int
    effects: Effects
    cured_by: Remedy
    # The status words of `effects.raises`.
    words: tuple[int, ...] = ()
    addresses: tuple[int, ...] = ()
    cores: tuple[int, ...] = ()
    # How many errors it brings, or loads it fails. None has no end.
    count: int | None = 1
    flaps: int = 0
    flap_due_us: int | None = None


class Ecc(Struct, omit_defaults=True):
    enabled: bool = True
    single_bit: int = 0
    double_bit: int = 0
    lifetime_single_bit: int = 0
    lifetime_double_bit: int = 0
    retired_pages: list[int] = []
    # Only a cloned card has any: no fault here retires a page for single-bit errors.
    single_bit_retired: int = 0


class LinkChange(Struct, frozen=True):
    time_us: int
    up: bool


class Traffic(Struct, frozen=True, omit_defaults=True):
    """What a chip's links have carried, in seconds at full load. It grows in a straight line."""

    since_us: int = 0
    # The share of the links that is in use, and whether they lose packets, from then on.
    share: float = 0.0
    is_lossy: bool = False
    carried_s: float = 0.0
    # The part of it that was carried while they lost packets.
    lossy_s: float = 0.0
    # Whether pause frames go out and come in, and for how long they have.
    sends_pauses: bool = False
    hears_pauses: bool = False
    pausing_s: float = 0.0
    paused_s: float = 0.0

    @property
    def is_still(self) -> bool:
        return not (self.share or self.is_lossy or self.sends_pauses or self.hears_pauses)

    def at(self, now_us: int) -> "Traffic":
        passed_s = (now_us - self.since_us) / 1e6
        return replace(
            self,
            since_us=now_us,
            carried_s=self.carried_s + passed_s * self.share,
            lossy_s=self.lossy_s + passed_s * self.share * self.is_lossy,
            pausing_s=self.pausing_s + passed_s * self.sends_pauses,
            paused_s=self.paused_s + passed_s * self.hears_pauses,
        )

    def going_on(self, now_us: int, **manner: float | bool) -> "Traffic":
        """From now on in another manner."""
        is_same = all(getattr(self, name) == value for name, value in manner.items())
        return self if is_same else replace(self.at(now_us), **manner)


class Link(Struct, omit_defaults=True):
    """A chip's RoCE port, and the traffic on its links inside the node."""

    rate: float = 1.0
    # Inside the node: the load of the work that spans several chips, and what that has carried.
    load: float = 0.0
    traffic: Traffic = Traffic()
    # The same for the port, and whether an uplink beyond it has too much to carry.
    port_load: float = 0.0
    port_traffic: Traffic = Traffic()
    is_congested: bool = False
    times_up: int = 1
    times_down: int = 0
    # The latest few, oldest first.
    changes: list[LinkChange] = []
    # What an operator has set on the port, and whether one has shut it.
    settings: dict[str, str] = {}
    is_shut: bool = False


class Board(Struct, kw_only=True, omit_defaults=True):
    """One device's hardware."""

    serial_number: str
    heat: Heat
    ecc: Ecc
    link: Link
    defects: list[Defect] = []
    # How many cards were in this slot before this one.
    replacements: int = 0

    # Flash holds two images, and switches only when a new one has come up.
    firmware: Image | None = None
    previous_firmware: Image | None = None
    # Transferred, and not yet started.
    staged_firmware: Image | None = None
    microcode: list[Image] = []
    load_failed: bool = False

    load: float = 0.0
    power_cap_w: float | None = None
    masked_cores: tuple[int, ...] = ()
    clock_share: float = 1.0
    draw_w: float = 0.0
    overloaded_since_us: int | None = None

    # In reset, or out of its slot.
    down: bool = False
    halted: bool = False
    # Status words that stay until a reset, and all that are asserted now.
    latched: list[int] = []
    asserted: list[int] = []
    # The runtime error that every task meets, if any.
    task_error: int | None = None
    due_us: int | None = None


class Hardware(Struct):
    driver_version: str
    boards: list[Board]
    # The driver's kernel modules.
    is_loaded: bool = True
