"""Injecting faults, and seeing the hidden ones."""

from msgspec import Struct
from msgspec.structs import asdict

from npucli.catalog.faults import Fault
from npucli.catalog.shipped import is_path
from npucli.errors import BadInput
from npucli.node.node import Node
from npucli.node.selection import Which
from npucli.server.caller import Role
from npucli.server.operation import Operations, operation
from npucli.server.records import checked
from npucli.units import SECOND, format_duration, format_time
from npucli.world import forecast, injection, registry
from npucli.world.injection import Injection
from npucli.world.simulation import Simulation
from npucli.world.state import Cause


class CauseInfo(Struct, frozen=True, kw_only=True):
    node: str
    device: int
    card: int
    chip: int
    bus_id: str | None
    kind: str
    variant: str
    count: int
    permanent: bool
    struck: bool
    strikes_at: str | None
    ends_at: str | None
    symptom: str
    cure: str


class Injected(CauseInfo, frozen=True, kw_only=True):
    # How far to advance the clock to see the symptom. None if it needs something more, as load.
    advance: str | None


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
        devices: Which,
        *,
        variant: str | None = None,
        count: int | None = None,
        after_us: int = 0,
        for_us: int | None = None,
        permanent: bool = False,
        address: int | None = None,
        core: int | None = None,
    ) -> InjectionReport:
        """Inject a shipped kind, an event id, a status word, or a fault from `load_fault`."""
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
        )
        how = checked(how)
        # A fault that is yet to strike changes nothing on its node.
        with self.local.change(settle=False) as world:
            armed = [
                (node, injection.arm(world, node, found, device, how))
                for node in self.local.target_nodes(world)
                for device in node.select(devices)
            ]
            if not after_us:
                world.settle()
            for node, cause in armed:
                injection.require_effect(node, cause)
            return InjectionReport([_injected(world, node, cause) for node, cause in armed])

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
    slot = node.definition.slots[cause.device]
    return CauseInfo(
        node=node.name,
        device=cause.device,
        card=slot.card,
        chip=slot.chip_id,
        bus_id=slot.bus_id,
        kind=cause.kind,
        variant=cause.variant.name,
        count=cause.count,
        permanent=cause.permanent,
        struck=cause.strikes > 0,
        strikes_at=None if cause.strike_us is None else format_time(cause.strike_us),
        ends_at=None if cause.ends_us is None else format_time(cause.ends_us),
        symptom=cause.variant.symptom,
        cure="Replace the card (`npu repair card`)." if cause.permanent else cause.variant.cure,
    )


def _injected(world: Simulation, node: Node, cause: Cause) -> Injected:
    due_us, advance = forecast.symptom_due(world, node, cause), None
    if due_us is not None:
        advance = format_duration(-((node.now_us - due_us) // SECOND) * SECOND)
    return Injected(**asdict(_describe(node, cause)), advance=advance)
