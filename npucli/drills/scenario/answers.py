"""What an operator says the cause is."""

from msgspec import Struct

from npucli.catalog import ports
from npucli.catalog.faults import HostCause, Variant
from npucli.drills.scenario.plan_records import Plan, PlannedFault

# The answer to a false alarm.
NO_CAUSE = "none"
# What is set wrong under each such cause, by its name in `npu set`.
_SETTINGS: dict[HostCause | None, tuple[str, ...]] = {
    "rank-table": ("rank-table", "address"),
    "toolkit": ("toolkit-version",),
    "other-toolkit": ("toolkit-version",),
    "kernel": ("driver-version",),
}
SETTINGS = tuple(dict.fromkeys([*ports.KEYS, *(s for each in _SETTINGS.values() for s in each)]))


class Answer(Struct, frozen=True):
    # A kind of fault, an event, or one of the `SETTINGS`.
    cause: str
    device: int | None
    # By their names: a node of a cluster; or a switch, a rack or the storage.
    node: str | None = None
    place: str | None = None

    def __str__(self) -> str:
        device = None if self.device is None else f"device {self.device}"
        where = self.place or " of ".join(filter(None, [device, self.node]))
        return self.cause + f" on {where}" * bool(where)


def settings_of(variant: Variant) -> tuple[str, ...]:
    return (*variant.port, *_SETTINGS.get(variant.host, ()))


def right_answers(plan: Plan) -> list[Answer]:
    """As many as the drill asks for."""
    real = dict.fromkeys(_naming(plan, fault) for fault in plan.faults if not fault.decoy)
    return list(real)[: plan.scenario.grading.causes] or [Answer(NO_CAUSE, None)]


def _naming(plan: Plan, fault: PlannedFault) -> Answer:
    device, place = fault.device if fault.variant.at == "device" else None, fault.how.place
    return Answer(fault.fault.name, device, None if place else plan.name_of(fault.node), place)
