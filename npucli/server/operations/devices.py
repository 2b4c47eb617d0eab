"""What the server is and how it is doing."""

from typing import Literal

from msgspec import Struct

from npucli.catalog.servers import Definition, Slot
from npucli.driver.signals import Sensors
from npucli.driver.state import Traffic
from npucli.node.node import Node
from npucli.node.selection import Which
from npucli.server.caller import Role
from npucli.server.operation import Operations, operation
from npucli.sip import escalation, reporting
from npucli.sip.state import DeviceState, Slice
from npucli.store.nodes import Health, NodeState
from npucli.units import format_time
from npucli.world.clock import Mode
from npucli.world.pods import Pod
from npucli.world.world import World


class MemoryInfo(Struct, frozen=True, kw_only=True):
    kind: str
    total_bytes: int
    # Buffers, the system's share and retired pages.
    used_bytes: int
    free_bytes: int
    largest_free_bytes: int
    system_bytes: int
    retired_bytes: int


class ProcessInfo(Struct, frozen=True):
    pid: int
    name: str
    memory_bytes: int
    # Its pid in its own container, where a cloned table gave one.
    container_pid: int | None = None
    cloned: bool = False


class EccInfo(Struct, frozen=True, kw_only=True):
    enabled: bool
    single_bit_errors: int
    double_bit_errors: int
    lifetime_single_bit_errors: int
    lifetime_double_bit_errors: int
    retired_pages: int
    single_bit_retired_pages: int
    pending_pages: int


class LinkEvent(Struct, frozen=True):
    time: str
    up: bool


class LinkInfo(Struct, frozen=True, kw_only=True):
    state: Literal["up", "degraded", "down"]
    bandwidth_percent: int
    up_count: int
    down_count: int
    history: list[LinkEvent]


class DeviceInfo(Struct, frozen=True, kw_only=True):
    id: int
    card: int
    chip: int
    physical_id: int
    name: str
    bus_id: str | None
    serial_number: str
    state: DeviceState
    health: Health
    isolated: bool
    isolation_reason: str | None
    # Running jobs stay, and no new one is taken.
    cordoned: bool
    reset_group: int
    firmware_version: str | None
    firmware_compatible: bool | None
    features: list[str]
    temperature_c: int | None
    # As the board meters it: this chip's, its whole card's on the first chip, or not at all.
    power_w: float | None
    card_power_w: float | None
    power_cap_w: float | None
    aicore_percent: int | None
    clock_mhz: int | None
    throttled_by: Literal["temperature", "power_cap"] | None
    masked_cores: list[int]
    memory: MemoryInfo
    ecc: EccInfo | None
    link: LinkInfo | None
    # The ids of the active events, the worst first.
    event_ids: list[str]
    processes: list[ProcessInfo]

    @property
    def standing(self) -> str:
        """Its state, or for one that is ready, what keeps new work off it."""
        return (self.restriction or "ready") if self.state == "ready" else self.state

    @property
    def restriction(self) -> str | None:
        return "isolated" if self.isolated else "cordoned" if self.cordoned else None


class ServerSummary(Struct, frozen=True, kw_only=True):
    name: str
    simulated: bool = True
    chip: str
    device_count: int
    driver_version: str
    toolkit_version: str
    seed: int
    clock: Mode
    time: str
    # Which node this is, and of how many.
    node: str
    node_number: int
    node_count: int
    node_state: NodeState


class ServerInfo(Struct, frozen=True):
    server: ServerSummary
    devices: list[DeviceInfo]


class Access(Struct, frozen=True, kw_only=True):
    """What the vendor's tools meet when they open a device."""

    mounted: bool
    # Another container holds it.
    claimed: bool
    # How long it takes to answer, in wall time.
    delay_us: int
    staged_version: str | None
    # The name of the job or the holder whose container has the device.
    container: str | None
    # The pod of that container, under Kubernetes.
    pod: Pod | None = None
    traffic: Traffic
    port_traffic: Traffic
    # One lane of the port receives too little light.
    is_dim: bool
    pcie_lanes: int
    # What an operator has set on its port.
    port_settings: dict[str, str]
    slices: list[Slice]


class Survey(Struct, frozen=True):
    info: ServerInfo
    definition: Definition
    # By device.
    access: list[Access]
    driver_loaded: bool


class Connection(Struct, frozen=True):
    """The path between two devices, named as npu-smi names it, and what it carries one way now."""

    first: int
    second: int
    kind: Literal["SIO", "HCCS", "PHB", "SYS"]
    bandwidth_gb_s: float


class DeviceOperations(Operations):
    subject = "devices"

    @operation(Role.READER)
    def info(self, devices: Which = None) -> ServerInfo:
        """The server and its devices as they are now."""
        with self.local.look() as world:
            node = self.local.one_node(world)
            selected = node.select(devices)
            self.local.shows(world, "info", [node.number], None if devices is None else selected)
            info = describe(world, node, selected)
            delay_us = max(node.driver.query_delay_us(device) for device in selected)
        # The real exporter answers from a cache, so a slow device does not stall a scrape.
        if delay_us and not self.local.caller.is_watching:
            self.local.sleep(delay_us / 1e6)
        return info

    @operation(Role.READER)
    def survey(self, devices: Which = None) -> Survey:
        """All that npu-smi and libdcmi show, of every device, at one instant.

        It never waits: it says how long each of the `devices` that are asked would keep them.
        """
        with self.local.look() as world:
            node = self.local.one_node(world)
            asked, everything = node.select(devices), node.select(None)
            self.local.shows(world, "info", [node.number], None if devices is None else asked)
            access = [_access(world, node, device, device in asked) for device in everything]
            return Survey(
                describe(world, node, everything), node.definition, access, node.driver.is_loaded
            )

    @operation(Role.READER)
    def select(self, devices: Which = None) -> list[int]:
        """The ids of the devices meant, on the first of the nodes that were named."""
        with self.local.look() as world:
            return self.local.first_node(world).select(devices)

    @operation(Role.READER)
    def definition(self) -> Definition:
        """What the server was made from: its chip and its slots."""
        with self._look_at_node() as node:
            return node.definition

    @operation(Role.READER)
    def topology(self) -> list[Connection]:
        """The connection between each pair of devices."""
        with self._look_at_node() as node:
            slots = node.definition.slots
            return [_connect(node, a, b) for a in slots for b in slots if a.id < b.id]


def _access(world: World, node: Node, device: int, is_asked: bool) -> Access:
    from npucli.world import registry

    driver = node.driver
    if hang_us := driver.hang_us(device):
        # A hang that passes by itself lasts as long in wall time, also under a manual clock.
        ends = [
            node.now_us + hang_us if cause.ends_us is None else cause.ends_us
            for cause in registry.struck_causes(node)
            if cause.device == device and cause.variant.effects.tools_hang_us
        ]
        hang_us = max(ends, default=node.now_us) - node.now_us
    staged = driver.staged_firmware(device)
    return Access(
        mounted=driver.is_mounted(device),
        claimed=any(process.kind == "holder" for process in node.sip.processes.on(device)),
        delay_us=max(hang_us, driver.query_delay_us(device)) if is_asked else 0,
        staged_version=staged.version if staged else None,
        container=_container(node, device),
        pod=registry.pod_on(world, node, device),
        traffic=driver.link(device).traffic.at(node.now_us),
        port_traffic=driver.link(device).port_traffic.at(node.now_us),
        is_dim=driver.is_dim(device),
        pcie_lanes=driver.pcie_lanes(device),
        port_settings=driver.link(device).settings,
        slices=node.sip.devices[device].slices,
    )


def _container(node: Node, device: int) -> str | None:
    """A job runs in a container of its name, but for a cloned one that was seen in none."""
    for process in node.sip.processes.on(device):
        listing = process.listings.get(device)
        if process.kind in ("job", "holder") and (listing is None or listing.container_pid):
            return process.name
    return None


def _connect(node: Node, first: Slot, second: Slot) -> Connection:
    links = node.definition.chip.links
    rate = min(map(node.driver.inside_rate, (first.id, second.id)))
    if links.sio_gb_s and first.card == second.card:
        return Connection(first.id, second.id, "SIO", links.sio_gb_s * rate)
    if links.hccs_links and first.reset_group == second.reset_group:
        return Connection(first.id, second.id, "HCCS", links.hccs_link_gb_s * rate)
    near = first.cpu_affinity == second.cpu_affinity
    return Connection(first.id, second.id, "PHB" if near else "SYS", links.pcie_gb_s * rate)


def describe(world: World, node: Node, devices: list[int]) -> ServerInfo:
    definition = node.definition
    summary = ServerSummary(
        name=definition.name,
        chip=definition.chip.name,
        device_count=len(definition.slots),
        driver_version=node.driver.version,
        toolkit_version=node.sip.state.toolkit.version,
        seed=definition.seed,
        clock=world.clock.mode,
        time=format_time(node.now_us),
        node=node.name,
        node_number=node.number,
        node_count=world.node_count,
        node_state=node.state,
    )
    sensors = [node.driver.sensors(slot.id, node.now_us) for slot in definition.slots]
    return ServerInfo(summary, [_device(node, definition.slots[d], sensors) for d in devices])


def _device(node: Node, slot: Slot, readings: list[Sensors | None]) -> DeviceInfo:
    sip, driver, chip = node.sip, node.driver, node.definition.chip
    record, sensors, firmware = sip.devices[slot.id], readings[slot.id], driver.firmware(slot.id)
    on_card = [readings[other.id] for other in node.definition.slots if other.card == slot.card]
    card_w = round(sum(r.power_w for r in on_card if r), 1) if sensors else None
    metered_w = {
        "chip": round(sensors.power_w, 1) if sensors else None,
        "card": card_w if slot.chip_id == 0 else None,
        "mcu": None,
    }
    event_ids = [error.meaning.event_id for error in reporting.active(sip.log, slot.id)]
    return DeviceInfo(
        id=slot.id,
        card=slot.card,
        chip=slot.chip_id,
        physical_id=slot.physical_id,
        name=chip.name,
        bus_id=slot.bus_id,
        serial_number=driver.serial_number(slot.id),
        state=record.state,
        health=sip.health(slot.id),
        isolated=record.isolation is not None,
        isolation_reason=record.isolation.reason if record.isolation else None,
        cordoned=escalation.is_cordoned(record)
        or escalation.cordoning_event(sip.log, slot.id) is not None,
        reset_group=slot.reset_group,
        firmware_version=firmware.version if firmware else None,
        firmware_compatible=firmware.accepts(driver.version) if firmware else None,
        features=sip.features(slot.id),
        temperature_c=round(sensors.temperature_c) if sensors else None,
        power_w=metered_w[chip.power.metered] if slot.has_meter else None,
        card_power_w=card_w,
        power_cap_w=driver.power_cap_w(slot.id),
        aicore_percent=_aicore_percent(node, slot.id, sensors.load) if sensors else None,
        clock_mhz=sensors.clock_mhz if sensors else None,
        throttled_by=sensors.throttled_by if sensors else None,
        masked_cores=list(driver.masked_cores(slot.id)),
        memory=_memory(node, slot),
        ecc=_ecc(node, slot.id) if sensors else None,
        link=_link(node, slot.id) if sensors and chip.links.network_port else None,
        event_ids=[f"0x{event_id:08X}" for event_id in event_ids if event_id],
        processes=_processes(node, slot.id),
    )


def _memory(node: Node, slot: Slot) -> MemoryInfo:
    record, memory = node.sip.devices[slot.id], node.sip.memory
    return MemoryInfo(
        kind=node.definition.chip.memory.kind,
        total_bytes=slot.memory_bytes,
        used_bytes=record.used_bytes,
        free_bytes=memory.free_bytes(slot.id),
        largest_free_bytes=memory.largest_free_bytes(slot.id),
        system_bytes=slot.system_memory_bytes,
        retired_bytes=record.used_bytes - record.buffer_bytes - slot.system_memory_bytes,
    )


def _ecc(node: Node, device: int) -> EccInfo:
    ecc = node.driver.ecc(device)
    return EccInfo(
        enabled=ecc.enabled,
        single_bit_errors=ecc.single_bit,
        double_bit_errors=ecc.double_bit,
        lifetime_single_bit_errors=ecc.lifetime_single_bit,
        lifetime_double_bit_errors=ecc.lifetime_double_bit,
        retired_pages=len(ecc.retired_pages),
        single_bit_retired_pages=ecc.single_bit_retired,
        pending_pages=len(node.sip.devices[device].pending_pages),
    )


def _link(node: Node, device: int) -> LinkInfo:
    link = node.driver.link(device)
    return LinkInfo(
        state="up" if link.rate == 1 else "degraded" if link.rate else "down",
        bandwidth_percent=round(100 * link.rate),
        up_count=link.times_up,
        down_count=link.times_down,
        history=[LinkEvent(format_time(change.time_us), change.up) for change in link.changes],
    )


def _aicore_percent(node: Node, device: int, load: float) -> int:
    """A cloned process shows the figure that it was seen with, in place of its load."""
    seen = 0
    for process in node.sip.state.processes:
        if device in process.listings and device in process.load:
            seen += process.listings[device].aicore_percent
            load -= process.load[device]
    return max(seen, min(100, seen + round(100 * load)))


def _processes(node: Node, device: int) -> list[ProcessInfo]:
    """The cloned in their table's order, then one row for a pid, though it may have several."""
    cloned: list[tuple[int, ProcessInfo]] = []
    rows: dict[int, ProcessInfo] = {}
    for process in node.sip.processes.on(device):
        held, listing = process.holds[device], process.listings.get(device)
        if listing is None:
            earlier = rows.get(process.pid, ProcessInfo(process.pid, process.name, 0))
            rows[process.pid] = ProcessInfo(process.pid, earlier.name, earlier.memory_bytes + held)
        elif listing.name is not None:
            shown = max(0, held + listing.extra_bytes)
            row = ProcessInfo(process.pid, listing.name, shown, listing.container_pid, cloned=True)
            cloned.append((listing.row, row))
    return [row for _, row in sorted(cloned, key=lambda pair: pair[0])] + list(rows.values())
