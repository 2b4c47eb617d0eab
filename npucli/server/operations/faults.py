"""Injecting faults, and seeing the hidden ones."""

from msgspec import Struct
from msgspec.structs import asdict

from npucli.catalog.faults import Fault, Scope, Sign
from npucli.catalog.shipped import is_path
from npucli.errors import BadInput
from npucli.node.node import Node
from npucli.node.selection import Which
from npucli.server.caller import Role
from npucli.server.operation import Operations, operation
from npucli.server.records import checked
from npucli.units import SECOND, format_duration, format_time
from npucli.world import fabric, forecast, injection, registry
from npucli.world.injection import Injection
from npucli.world.simulation import Simulation
from npucli.world.state import Cause
from npucli.world.world import World


class CauseInfo(Struct, frozen=True, kw_only=True):
    node: str
    device: int
    card: int
    chip: int
    bus_id: str | None
    kind: str
    variant: str
    # Where it lies; and above a node, that place's name. The node and the device then only file it.
    at: Scope
    place: str | None
    count: int
    permanent: bool
    struck: bool
    strikes_at: str | None
    ends_at: str | None
    symptom: str
    decoy: str | None
    cure: str


class Injected(CauseInfo, frozen=True, kw_only=True):
    # How far to advance the clock to see the symptom. None if it needs something more, as load.
    advance: str | None
    shows_as: Sign


class InjectionReport(Struct, frozen=True):
    injected: list[Injected]


class CauseList(Struct, frozen=True):
    causes: list[CauseInfo]


class FaultOperations(Operations):
    subject = "faults"

    @operation(Role.DIRECTOR)
    def inject(
        self,
        fault: str | Fault,
        devices: Which = None,
        *,
        place: str | None = None,
        variant: str | None = None,
        count: int | None = None,
        after_us: int = 0,
        for_us: int | None = None,
        permanent: bool = False,
        address: int | None = None,
        core: int | None = None,
    ) -> InjectionReport:
        """Inject a shipped kind, an event id, a status word, or a fault from `load_fault`.

        `place` is a switch or a rack. A fault of one otherwise hits that of each named node.
        """
        if isinstance(fault, str) and is_path(fault):
            hint = "Read the file with npucli.catalog.faults.load_fault, and pass the result."
            raise BadInput("unknown_fault", "A fault is not given by its path here.", hint)
        found = injection.find_fault(fault) if isinstance(fault, str) else fault
        how = Injection(
            variant=variant,
            count=count,
            after_us=after_us,
            for_us=for_us,
            permanent=permanent,
            address=address,
            core=core,
            place=place,
        )
        how = checked(how)
        # A fault that is yet to strike changes nothing on its node.
        with self.local.change(settle=False) as world:
            armed = [
                (node, injection.arm(world, node, found, device, how))
                for node, device in self._targets(world, found, devices, how)
            ]
            if not after_us:
                world.settle()
            for node, cause in armed:
                injection.require_effect(node, cause)
            return InjectionReport([_injected(world, node, cause) for node, cause in armed])

    def _targets(
        self, world: World, fault: Fault, devices: Which, how: Injection
    ) -> list[tuple[Node, int]]:
        """Where the causes are filed: one for each device, node, switch or rack that is hit."""
        if how.place is not None:
            place = fabric.place_named(world, how.place)
            nodes = [world.hold(next(iter(fabric.nodes_at(world, place)), 0))]
            return [(nodes[0], nodes[0].select(devices)[0])]
        first = self.local.first_node(world)
        variant = injection.choose_variant(fault, how.variant, first.definition.chip)
        if variant.at not in ("device", "node") and self.local.named_nodes(world) is None:
            if variant.at == "storage":
                return [(world.hold(0), first.select(devices)[0])]
            fabric.require_only(world, variant.at)
            nodes = [world.hold(0)]
        else:
            nodes = list(self.local.target_nodes(world))
        if variant.at == "device":
            return [(node, device) for node in nodes for device in node.select(devices)]
        layout = world.topology, world.node_count
        hit = {
            injection.place_above(*layout, n.number, variant) or n.number: n for n in nodes[::-1]
        }
        return [(node, node.select(devices)[0]) for node in reversed(hit.values())]

    @operation(Role.DIRECTOR)
    def causes(self, devices: Which = None) -> CauseList:
        """The faults that are armed or not yet cured."""
        with self.local.look() as world:
            nodes = map(world.node, self.local.named_nodes(world) or range(world.node_count))
            return CauseList(
                [
                    _describe(node, cause)
                    for node in nodes
                    for cause in registry.causes_on(node, node.select(devices))
                ]
            )


def _describe(node: Node, cause: Cause) -> CauseInfo:
    slot, cure = node.definition.slots[cause.device], cause.variant.cure
    symptom, effects = cause.variant.symptom, cause.variant.effects
    hits_port = cause.variant.at == "device" and (effects.link_rate < 1 or effects.flap_up_us)
    if hits_port and node.tables.nodes.count > 1:
        symptom += " In a cluster, only jobs that span nodes use the port."
    versions = {"driver": node.driver.version, "toolkit": node.definition.toolkit.version}
    if cause.variant.cured_by in versions:
        cure = cure.replace("VERSION", versions[cause.variant.cured_by])
    return CauseInfo(
        node=node.name,
        device=cause.device,
        card=slot.card,
        chip=slot.chip_id,
        bus_id=slot.bus_id,
        kind=cause.kind,
        variant=cause.variant.name,
        at=cause.variant.at,
        place=cause.place.name if cause.place else None,
        count=cause.count,
        permanent=cause.permanent,
        struck=cause.strikes > 0,
        strikes_at=None if cause.strike_us is None else format_time(cause.strike_us),
        ends_at=None if cause.ends_us is None else format_time(cause.ends_us),
        symptom=symptom,
        decoy=cause.variant.decoy,
        cure="Replace the card (`npu repair card`)." if cause.permanent else cure,
    )


def _injected(world: Simulation, node: Node, cause: Cause) -> Injected:
    due_us, advance = forecast.symptom_due(world, node, cause), None
    if due_us is not None:
        advance = format_duration(-((node.now_us - due_us) // SECOND) * SECOND)
    return Injected(
        **asdict(_describe(node, cause)), advance=advance, shows_as=cause.variant.shows_as
    )
