"""Causes in a node's system, settings or power, which show most in jobs that span nodes."""

from npucli.catalog.faults import HostCause
from npucli.chance import draw
from npucli.driver.physics import PAGE_BYTES
from npucli.driver.signals import Abort
from npucli.node import addressing, events, repairs
from npucli.node.node import Node
from npucli.node.system import NEWER_KERNEL
from npucli.sip.state import Listing
from npucli.units import HOUR
from npucli.world import jobs, registry, spreading
from npucli.world.host_causes import Behaviour, job_for
from npucli.world.state import Cause
from npucli.world.world import World

# These figures are ours.
_LEMON_EVERY_US = 1 * HOUR
# A DMA error, and exceptions on a cube core and on a vector core.
_LEMON_CODES = (507013, 507015, 507035)
_TENANT_SHARE = 0.7
_LEAKING_UNIT = "rsyslog"


class Lasting(Behaviour):
    """Nothing that an operator does on a node ends it."""

    def is_present(self, world: World, node: Node, cause: Cause) -> bool:
        return True


class Blackout(Lasting):
    def begin(self, world: World, node: Node, cause: Cause) -> None:
        for other in map(world.touch, spreading.nodes_of(world, node, cause)):
            other.chassis.outages += 1
            if not other.chassis.is_off:
                other.chassis.restores_power = True
                other.record(events.PowerLost(), other.select(None), "lost its power")
                jobs.end_all(world, other, f"{other.name} stopped answering", state="failed")
                repairs.power_off(other)

    def undo(self, world: World, node: Node, cause: Cause) -> None:
        for other in map(world.touch, spreading.nodes_of(world, node, cause)):
            other.chassis.outages -= 1
            if other.chassis.restores_power and not other.chassis.outages:
                other.chassis.restores_power = False
                _boot(other, "its power is back")


def _boot(node: Node, why: str) -> None:
    node.record(events.Booted(), node.select(None), f"started: {why}")
    repairs.begin_boot(node)


class Lemon(Lasting):
    """Each strike is an error of another kind on another chip, and is gone at once."""

    def begin(self, world: World, node: Node, cause: Cause) -> None:
        def chance(key: str) -> float:
            return draw(node.driver.seed, "lemon", cause.number, cause.strikes, key)

        if busy := sorted(node.sip.processes.loads()):
            code = _LEMON_CODES[int(len(_LEMON_CODES) * chance("code"))]
            node.sip.processes.abort(Abort(busy[int(len(busy) * chance("device"))], code))
        cause.strike_us = node.now_us + int(_LEMON_EVERY_US * (0.5 + chance("again")))


class KernelUpdate(Behaviour):
    def begin(self, world: World, node: Node, cause: Cause) -> None:
        node.system.kernel, node.system.has_driver = NEWER_KERNEL, False
        node.record(events.KernelInstalled(NEWER_KERNEL), [], f"installed kernel {NEWER_KERNEL}")
        if not node.chassis.is_off:
            jobs.end_all(world, node, f"{node.name} stopped answering", state="failed")
            _boot(node, "an update asked for it")

    def is_present(self, world: World, node: Node, cause: Cause) -> bool:
        return not node.system.has_driver

    def undo(self, world: World, node: Node, cause: Cause) -> None:
        repairs.build_driver(node)


class HostLeak(Behaviour):
    def begin(self, world: World, node: Node, cause: Cause) -> None:
        if _LEAKING_UNIT not in node.system.stopped:
            node.system.swollen = _LEAKING_UNIT

    def is_present(self, world: World, node: Node, cause: Cause) -> bool:
        return node.system.swollen is not None

    def undo(self, world: World, node: Node, cause: Cause) -> None:
        node.system.swollen = None


class FullDisk(Behaviour):
    def begin(self, world: World, node: Node, cause: Cause) -> None:
        node.system.disk_lacks = "inodes" if cause.variant.host == "inodes" else "space"
        node.record(events.DiskFilled(), [], "a write found no space left on the disk")

    def is_present(self, world: World, node: Node, cause: Cause) -> bool:
        return node.system.disk_lacks is not None

    def undo(self, world: World, node: Node, cause: Cause) -> None:
        node.system.disk_lacks = None


class PortSetting(Behaviour):
    """Setting it back cures it, and so does giving every other node the same."""

    def begin(self, world: World, node: Node, cause: Cause) -> None:
        for device in node.select(None):
            node.driver.configure_port(device, cause.variant.port)

    def is_present(self, world: World, node: Node, cause: Cause) -> bool:
        def having(other: Node) -> list[bool]:
            settings = map(other.port_settings, other.select(None))
            return [cause.variant.port.items() <= each.items() for each in settings]

        others = (world.node(n) for n in range(world.node_count) if n != node.number)
        is_shared = cause.variant.port.keys() == {"tls"} and world.node_count > 1
        return any(having(node)) and not (
            is_shared and all(having(node)) and all(all(having(other)) for other in others)
        )

    def undo(self, world: World, node: Node, cause: Cause) -> None:
        for device in node.select(None):
            usual = addressing.planned(node.number, device)
            node.driver.configure_port(device, {key: usual[key] for key in cause.variant.port})


class StaleTable(Behaviour):
    """The chip got a new address, and the table that jobs are started with has its old one."""

    def begin(self, world: World, node: Node, cause: Cause) -> None:
        network, _, last = node.listed_address(cause.device).rpartition(".")
        node.driver.configure_port(
            cause.device, {"address": f"{network}.{(int(last) + 100) % 200}"}
        )

    def is_present(self, world: World, node: Node, cause: Cause) -> bool:
        return node.listed_address(cause.device) != node.port_settings(cause.device)["address"]

    def undo(self, world: World, node: Node, cause: Cause) -> None:
        node.driver.configure_port(cause.device, {"address": node.listed_address(cause.device)})


class OtherToolkit(Behaviour):
    """Another release that works with the driver, so that the node passes every test alone."""

    def begin(self, world: World, node: Node, cause: Cause) -> None:
        from npucli.catalog.versions import load_software

        fit = [kit for kit in load_software().toolkits if kit.accepts(node.driver.version)]
        if others := [kit for kit in fit if kit != node.definition.toolkit]:
            cause.old_toolkit, node.sip.state.toolkit = node.definition.toolkit, others[-1]

    def is_present(self, world: World, node: Node, cause: Cause) -> bool:
        own = node.sip.state.toolkit
        others = (world.node(n).sip.state.toolkit for n in range(world.node_count))
        is_alone = world.node_count == 1 or any(other != own for other in others)
        return cause.old_toolkit not in (None, own) and is_alone

    def undo(self, world: World, node: Node, cause: Cause) -> None:
        node.sip.state.toolkit = cause.old_toolkit or node.sip.state.toolkit


class Deadlock(Behaviour):
    def begin(self, world: World, node: Node, cause: Cause) -> None:
        if job := job_for(world, node, cause.device):
            here = job.on(node.number)
            job.state, here.stuck_on, cause.process = "hung", cause.device, here.process

    def undo(self, world: World, node: Node, cause: Cause) -> None:
        if job := registry.job_behind(world, node, cause.process or 0):
            job.state, job.on(node.number).stuck_on = "stalled", None


class Tenant(Behaviour):
    def begin(self, world: World, node: Node, cause: Cause) -> None:
        memory, device = node.sip.memory, cause.device
        if (size := int(memory.largest_free_bytes(device) * _TENANT_SHARE)) > 2 * PAGE_BYTES:
            tenant = node.sip.processes.add("owner", "other-tenant")
            tenant.listings[device], cause.process = Listing(name=None), tenant.number
            memory.allocate(device, size, name=tenant.name, owner=tenant)


NODE_CAUSES: dict[HostCause, Behaviour] = {
    "blackout": Blackout(),
    "lemon": Lemon(),
    "kernel": KernelUpdate(),
    "host-leak": HostLeak(),
    "disk": FullDisk(),
    "inodes": FullDisk(),
    "port": PortSetting(),
    "rank-table": StaleTable(),
    "other-toolkit": OtherToolkit(),
    "deadlock": Deadlock(),
    "tenant": Tenant(),
}
