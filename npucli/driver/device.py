"""The driver's interface: what hardware offers to sip, and nothing of why it misbehaves."""

from collections.abc import Sequence

from npucli.catalog.effects import PCIE_LANES
from npucli.catalog.firmware import Image
from npucli.catalog.servers import Definition
from npucli.chance import draw
from npucli.driver import heat, physics
from npucli.driver.launch import Effect, Launch
from npucli.driver.signals import Abort, Sensors, Signal, Status
from npucli.driver.state import Board, Ecc, Hardware, Link

# The load that a stream of kernels puts on a chip.
KERNEL_LOAD = 0.9
# The share of a job's step that goes to moving its data over a whole PCIe link (ours).
_FEEDING_SHARE = 0.05


def new_hardware(definition: Definition, node: int, now_us: int) -> Hardware:
    chip = definition.chip
    boards = []
    for slot in definition.slots:
        idle_c = heat.settles_at_c(chip, chip.power.idle_w, heat.Cooling(slot.temperature_offset_c))
        settled = heat.Heat(now_us, idle_c, idle_c, chip.thermal.lag_us)
        serial = new_serial_number(definition, node, slot.id, 0)
        idle_w = chip.power.idle_w
        boards.append(
            Board(serial_number=serial, heat=settled, ecc=Ecc(), link=Link(), draw_w=idle_w)
        )
    return Hardware(definition.driver_version, boards)


def new_serial_number(definition: Definition, node: int, device: int, replacements: int) -> str:
    card = definition.slots[device].card
    if node:
        # Among so many cards, two that were drawn might be the same.
        return f"SIM{node:05}C{card:02}R{replacements}"
    return f"SIM{int(draw(definition.seed, 'serial', card, replacements) * 1e10):010}"


class Driver:
    def __init__(
        self, definition: Definition, node: int, hardware: Hardware, is_alone: bool = True
    ) -> None:
        self.definition = definition
        self.node, self._is_alone = node, is_alone
        # The source of this node's chance. Node 0 draws as a lone server does.
        self.seed = definition.seed + (node << 64)
        # The devices that move with time: all, but in a forecast.
        self.scope: Sequence[int] = range(len(hardware.boards))
        self.hardware = hardware
        self.chip = definition.chip
        self.signals: list[Signal] = []
        self._touched: set[int] = set()

    def touch(self, device: int) -> Board:
        """A board that is about to change. The next `update` works out what follows."""
        self._touched.add(device)
        return self.hardware.boards[device]

    # Time

    @property
    def is_settled(self) -> bool:
        return not self._touched and not self.signals

    def next_due(self) -> int | None:
        times = (self.hardware.boards[device].due_us for device in self.scope)
        return min((time_us for time_us in times if time_us is not None), default=None)

    def update(self, now_us: int) -> list[int]:
        """Move on the boards that changed or are due, and say which they were."""
        for device in self.scope:
            if (due_us := self.hardware.boards[device].due_us) is not None and due_us <= now_us:
                self._touched.add(device)
        changed = sorted(self._touched)
        self._touched.clear()
        for device in changed:
            self._move(device, now_us)
        return changed

    def _move(self, device: int, now_us: int) -> None:
        board, version = self.hardware.boards[device], self.hardware.driver_version
        physics.move_link(self.seed, board, now_us, self._is_alone)
        physics.move_heat(self.chip, board, self._cooling(device), now_us)
        physics.move_supply(self.chip, board, now_us)
        words = physics.status_words(self.chip, board, version, now_us)
        self.signals += [Status(device, w, "recovered") for w in board.asserted if w not in words]
        self.signals += [Status(device, w, "raised") for w in words if w not in board.asserted]
        board.asserted = words
        error = physics.task_error(board, version)
        if error is not None and error != board.task_error:
            self.signals.append(Abort(device, error))
        board.task_error = error
        board.due_us = physics.next_due(self.chip, board, now_us)

    def _cooling(self, device: int) -> heat.Cooling:
        return physics.cooling_of(self.definition, device, self.hardware.boards[device])

    def take_signals(self) -> list[Signal]:
        signals, self.signals = self.signals, []
        return signals

    # Queries

    @property
    def version(self) -> str:
        return self.hardware.driver_version

    def is_on_bus(self, device: int) -> bool:
        return not physics.is_off_bus(self.hardware.boards[device])

    @property
    def is_loaded(self) -> bool:
        return self.hardware.is_loaded

    def is_mounted(self, device: int) -> bool:
        defects = self.hardware.boards[device].defects
        return self.is_loaded and not any(defect.effects.unmounted for defect in defects)

    def query_delay_us(self, device: int) -> int:
        """How long a query takes, in wall time."""
        defects = self.hardware.boards[device].defects
        return max((defect.effects.query_delay_us for defect in defects), default=0)

    def hang_us(self, device: int) -> int:
        """How long the vendor's tools block on the device, in wall time."""
        defects = self.hardware.boards[device].defects
        return max((defect.effects.tools_hang_us for defect in defects), default=0)

    def sensors(self, device: int, now_us: int) -> Sensors | None:
        """The readings, or None if the device does not answer."""
        board = self.hardware.boards[device]
        if board.down or any(d.effects.off_bus or d.effects.queries_fail for d in board.defects):
            return None
        now_c = board.heat.at(now_us)
        clock_mhz = round(self.chip.cores.clock_mhz * board.clock_share)
        hot = not board.heat.is_below(self.chip.thermal.throttle_c, now_us)
        return Sensors(
            temperature_c=now_c,
            power_w=max(0.0, board.draw_w + self.definition.slots[device].power_offset_w),
            load=board.load,
            clock_mhz=clock_mhz if board.load else min(clock_mhz, self.chip.cores.idle_clock_mhz),
            throttled_by=None if board.clock_share == 1 else "temperature" if hot else "power_cap",
        )

    def ecc(self, device: int) -> Ecc:
        return self.hardware.boards[device].ecc

    def link(self, device: int) -> Link:
        return self.hardware.boards[device].link

    def inside_rate(self, device: int) -> float:
        return physics.inside_rate(self.hardware.boards[device], self._is_alone)

    def port_goodput(self, device: int) -> float:
        return physics.port_goodput(self.hardware.boards[device])

    def inlet_c(self, device: int) -> float:
        """The air that reaches a chip."""
        rises_c = (defect.effects.inlet_rise_c for defect in self.hardware.boards[device].defects)
        return self.chip.thermal.inlet_c + sum(rises_c)

    def is_dim(self, device: int) -> bool:
        return any(defect.effects.dims_light for defect in self.hardware.boards[device].defects)

    def pcie_lanes(self, device: int) -> int:
        defects = self.hardware.boards[device].defects
        return min((defect.effects.pcie_lanes for defect in defects), default=PCIE_LANES)

    def serial_number(self, device: int) -> str:
        return self.hardware.boards[device].serial_number

    def power_cap_w(self, device: int) -> float | None:
        return self.hardware.boards[device].power_cap_w

    def masked_cores(self, device: int) -> tuple[int, ...]:
        return self.hardware.boards[device].masked_cores

    # Work

    def task_error(self, device: int) -> int | None:
        """The runtime error that a task would meet."""
        return self.hardware.boards[device].task_error

    def speed(self, device: int) -> float:
        """How fast work goes, as a share of a whole and cool chip's speed."""
        board, cores = self.hardware.boards[device], self.chip.cores.ai_cores
        speed = board.clock_share * (cores - len(board.masked_cores)) / cores
        if board.defects:
            speed *= min(defect.effects.compute_rate for defect in board.defects)
            speed /= 1 + _FEEDING_SHARE * (PCIE_LANES / self.pcie_lanes(device) - 1)
        return speed

    def launch(self, device: int, now_us: int, memory: Sequence[range] = ()) -> Launch:
        """The conditions for kernels whose data lies in `memory`."""
        board = self.hardware.boards[device]
        load, now_c = max(board.load, KERNEL_LOAD), board.heat.at(now_us)
        share = heat.clock_share(self.chip, load, now_c, self._cooling(device), board.power_cap_w)
        bad_cores = tuple(core for defect in board.defects for core in defect.cores)
        bad_cells = sum(any(cell in span for span in memory) for cell in self._bad_cells(device))
        return Launch(
            clock_mhz=round(self.chip.cores.clock_mhz * share),
            cores=tuple(c for c in range(self.chip.cores.ai_cores) if c not in board.masked_cores),
            link_rate=self.inside_rate(device),
            effect=Effect(bad_cores, bad_cells),
            soft_error=any(defect.effects.tasks == "retry" for defect in board.defects),
        )

    def outlook(self, device: int, now_us: int) -> heat.Outlook:
        """Stands in for loading the device and watching it, which a profile must not do."""
        board = self.hardware.boards[device]
        return heat.Outlook(board.heat.at(now_us), self._cooling(device), board.power_cap_w)

    def _bad_cells(self, device: int) -> list[int]:
        defects = self.hardware.boards[device].defects
        return [a for d in defects if d.effects.memory == "silent" for a in d.addresses]

    def read_memory(self, device: int, address: int, stored: bytearray) -> bytes:
        """What reading gives where `stored` was written."""
        for cell in set(self._bad_cells(device)):
            if 0 <= cell - address < len(stored):
                stored[cell - address] ^= 0x10
        return bytes(stored)

    def memory_self_test(self, device: int) -> list[int]:
        """The built-in pattern test, which keeps the data: the addresses that read back wrong."""
        return sorted(set(self._bad_cells(device)))

    # Control

    def set_load(self, device: int, load: float) -> None:
        if self.hardware.boards[device].load != load:
            self.touch(device).load = load

    def set_link_load(self, device: int, load: float) -> None:
        if self.hardware.boards[device].link.load != load:
            self.touch(device).link.load = load

    def set_port_load(self, device: int, load: float, is_congested: bool) -> None:
        link = self.hardware.boards[device].link
        if (link.port_load, link.is_congested) != (load, is_congested):
            self.touch(device)
            link.port_load, link.is_congested = load, is_congested

    def set_power_cap(self, device: int, cap_w: float | None) -> None:
        self.touch(device).power_cap_w = cap_w

    def set_masked_cores(self, device: int, cores: Sequence[int]) -> None:
        self.touch(device).masked_cores = tuple(sorted(set(cores)))

    def set_ecc(self, device: int, enabled: bool) -> None:
        self.touch(device).ecc.enabled = enabled

    def set_version(self, version: str) -> None:
        self.hardware.driver_version = version
        self._touched.update(range(len(self.hardware.boards)))

    def set_loaded(self, is_loaded: bool) -> None:
        self.hardware.is_loaded = is_loaded

    def configure_port(self, device: int, values: dict[str, str]) -> None:
        self.touch(device).link.settings.update(values)

    def shut_port(self, device: int, is_shut: bool) -> None:
        self.touch(device).link.is_shut = is_shut

    def clear_ecc_counts(self, device: int) -> None:
        ecc = self.touch(device).ecc
        ecc.single_bit = ecc.double_bit = 0

    def retire_page(self, device: int, address: int) -> None:
        self.touch(device).ecc.retired_pages.append(address)

    def halt(self, device: int) -> None:
        self.touch(device).halted = True

    def power_down(self, device: int) -> None:
        board = self.touch(device)
        board.down, board.halted, board.load_failed, board.latched = True, False, False, []
        board.link.is_shut = False
        self.clear_ecc_counts(device)

    def power_up(self, device: int) -> None:
        from npucli.catalog.events import word_of

        self.touch(device).down = False
        if self.is_on_bus(device):
            self.signals.append(Status(device, word_of("CHIP_STARTED"), "once"))

    # The firmware mailbox

    def firmware(self, device: int) -> Image | None:
        return self.hardware.boards[device].firmware

    def previous_firmware(self, device: int) -> Image | None:
        return self.hardware.boards[device].previous_firmware

    def microcode(self, device: int) -> list[Image]:
        return self.hardware.boards[device].microcode

    def staged_firmware(self, device: int) -> Image | None:
        return self.hardware.boards[device].staged_firmware

    def stage_firmware(self, device: int, image: Image | None) -> None:
        self.touch(device).staged_firmware = image

    def start_firmware(self, device: int, image: Image) -> bool:
        """Start a transferred image, and say whether it reported ready."""
        board = self.touch(device)
        defect = next((d for d in board.defects if d.effects.fails_loads), None)
        board.load_failed = defect is not None
        if defect:
            if defect.count is not None:
                defect.count -= 1
            if defect.count == 0:
                board.defects.remove(defect)
        elif image.kind == "microcode":
            kept = [other for other in board.microcode if other.enables != image.enables]
            board.microcode = [*kept, image]
        elif board.firmware != image:
            board.previous_firmware = board.firmware or board.previous_firmware
            board.firmware = image
        if defect is None and board.staged_firmware == image:
            board.staged_firmware = None
        return defect is None

    def unload_firmware(self, device: int) -> None:
        board = self.touch(device)
        board.previous_firmware = board.firmware or board.previous_firmware
        board.firmware, board.microcode, board.load_failed = None, [], False
