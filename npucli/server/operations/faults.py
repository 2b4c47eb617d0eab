"""Injecting faults, and seeing the hidden ones."""

from msgspec import Struct
from msgspec.structs import asdict

from npucli.catalog.faults import Fault
from npucli.catalog.shipped import is_path
from npucli.errors import BadInput
from npucli.server import forecast, injection
from npucli.server.injection import Injection
from npucli.server.interface import Operations, Role, Which, operation
from npucli.server.machine import Machine
from npucli.server.records import checked
from npucli.server.state import Cause
from npucli.units import SECOND, format_duration, format_time


class CauseInfo(Struct, frozen=True, kw_only=True):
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
        with self.local.change() as machine:
            armed = [
                injection.arm(machine, found, d, checked(how)) for d in machine.select(devices)
            ]
            machine.settle()
            for cause in armed:
                injection.require_effect(machine, cause)
            return InjectionReport([_injected(machine, cause) for cause in armed])

    @operation(Role.DIRECTOR)
    def causes(self, devices: Which = None) -> CauseList:
        """The faults that are armed or not yet cured."""
        with self.local.look() as machine:
            selected = machine.select(devices)
            present = [cause for cause in machine.causes.causes if cause.device in selected]
            return CauseList([_describe(machine, cause) for cause in present])


def _describe(machine: Machine, cause: Cause) -> CauseInfo:
    slot = machine.definition.slots[cause.device]
    return CauseInfo(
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


def _injected(machine: Machine, cause: Cause) -> Injected:
    due_us, advance = forecast.symptom_due(machine, cause), None
    if due_us is not None:
        advance = format_duration(-((machine.now_us - due_us) // SECOND) * SECOND)
    return Injected(**asdict(_describe(machine, cause)), advance=advance)
