"""From what a user asks to inject to an armed cause."""

from typing import Annotated

from msgspec import Meta, Struct

from npucli.catalog.chips import Chip
from npucli.catalog.effects import Effects
from npucli.catalog.events import FATAL, Event, load_catalogue, unpack_word
from npucli.catalog.faults import Fault, Variant, lacks, load_fault
from npucli.catalog.runtime_codes import DRV_INTERNAL_ERROR
from npucli.catalog.servers import Definition
from npucli.catalog.shipped import is_path, shipped_names
from npucli.catalog.topology import Place, Topology
from npucli.driver import defects
from npucli.errors import BadInput, NotFound, NotReady, suggest
from npucli.node.node import Node
from npucli.sip import admission, decoding, reporting
from npucli.world import causes, fabric, registry
from npucli.world.events import Armed
from npucli.world.state import Cause
from npucli.world.world import World

MAX_CAUSES = 1024
MAX_COUNT = 1 << 40


class Injection(Struct, frozen=True, kw_only=True):
    """How a fault is injected. What is left out is the fault's own default."""

    variant: str | None = None
    count: Annotated[int, Meta(ge=1, le=MAX_COUNT)] | None = None
    after_us: Annotated[int, Meta(ge=0)] = 0
    for_us: Annotated[int, Meta(ge=1)] | None = None
    permanent: bool = False
    address: int | None = None
    core: int | None = None
    # A switch or a rack by its name. By default it is that of the node.
    place: str | None = None


def find_fault(kind: str) -> Fault:
    """A shipped kind, a user's file, an event by its id or name, or a raw status word."""
    if is_path(kind):
        return load_fault(kind)
    if event := decoding.find_event(kind):
        return _event_fault(event)
    value = decoding.parse_word(kind)
    if value is None:
        try:
            return load_fault(kind.replace("_", "-"))
        except NotFound as error:
            raise _no_such_fault(kind, error) from None
    halts = unpack_word(value)[1] >= FATAL
    variant = Variant(
        name="word",
        symptom="The word is logged" + (", and the device halts." if halts else "."),
        cure="Reset the chip.",
        effects=Effects(raises=(f"0x{value:016X}",)),
        cured_by="reset",
    )
    return Fault(name=f"0x{value:016X}", summary="A raw status word", variant=(variant,))


def _no_such_fault(kind: str, error: NotFound) -> BadInput:
    from npucli.catalog.software_codes import find_software_code

    if (code := find_software_code(kind)) and code.known:
        message = f"{code.code} ({code.name}) comes from software, and is no event."
        events = [e for e in load_catalogue().event if e.id and str(e.acl_code) == code.code]
        hint = "`npu inject --list` shows the faults that make jobs fail."
        if events and code.code != str(DRV_INTERNAL_ERROR):
            hint = f"Here it comes with {', '.join(f'{event.id:08X}' for event in events)}."
        return BadInput("not_an_event", message, hint)
    if (value := decoding.parse_code(kind)) is not None:
        typed, known = (
            f"{value:08X}",
            [f"{e.id:08X}" for e in load_catalogue().every_event() if e.id],
        )
        nearest = max(known, key=lambda digits: sum(map(str.__eq__, digits, typed)))
        hint = f"The nearest is {nearest}. `npu errors codes` lists them."
        return BadInput("unknown_fault", f"The catalogue has no event 0x{typed}.", hint)
    near = _kinds_with_variant(kind) or error.hint.partition("Known:")[0].rstrip()
    hint = f"{near} `npu inject --list` explains the kinds.".lstrip()
    return BadInput("unknown_fault", error.message, hint)


def _kinds_with_variant(word: str) -> str:
    """People name what broke, as in `fan`, which is often a variant."""
    word = word.strip().lower()
    faults = map(load_fault, shipped_names("faults"))
    kinds = [fault.name for fault in faults if any(v.name == word for v in fault.variant)]
    return f"It is a variant of {' and of '.join(kinds)}." if kinds else ""


def _event_fault(event: Event) -> Fault:
    handling = load_catalogue().handling[event.handling]
    jobs = {
        "run": "Jobs go on.",
        "retry": f"The running task fails with {event.acl_code}.",
        "fail": f"Jobs die with {event.acl_code}, and new work fails.",
    }.get(handling.tasks, f"Jobs die with {event.acl_code}.")
    health = reporting.health_of(event.severity)
    variant = Variant(
        name="event",
        symptom=f"{event.name} is raised, and health reads {health} or worse. {jobs}",
        cure=event.advice or handling.advice,
        shows_as="onset" if handling.tasks in ("run", "retry") else "job-failure",
        needs=event.needs,
        effects=Effects(raises=(event.name,), tasks=handling.tasks, acl_code=event.acl_code),
        cured_by=event.cured_by or handling.cured_by,
        lasts_us=handling.lasts_us,
        can_be_permanent=True,
    )
    name = f"0x{event.id:08X}" if event.id else event.name
    return Fault(name=name, summary=event.meaning, variant=(variant,))


def choose_variant(
    fault: Fault, name: str | None, chip: Chip, place: Place | None = None
) -> Variant:
    variants = [v for v in fault.variant if name is None or v.name.lower() == name.strip().lower()]
    if not variants:
        known = [variant.name for variant in fault.variant]
        hint = f"{suggest(name or '', known)}Choose {', '.join(known)}."
        raise BadInput("unknown_variant", f"{fault.name} has no variant {name!r}.", hint)
    if place and not (variants := [v for v in variants if v.at == place.tier]):
        message = f"{fault.name}{f' ({name})' * bool(name)} is no fault of a {place.tier}."
        raise BadInput("bad_injection", message, f"See `npu inject --list {fault.name}`.")
    for variant in variants:
        if not lacks(chip, variant.needs):
            return variant
    message = f"A {chip.name} cannot have {fault.name}: it has no {lacks(chip, variants[0].needs)}."
    raise BadInput("impossible_fault", message, "Choose another fault, or another preset.")


def check(definition: Definition, kind: str, variant: Variant, device: int, how: Injection) -> None:
    """Refuse options that do not go with a fault."""
    effects, slot = variant.effects, definition.slots[device]
    counted = effects.raises or effects.memory or effects.bad_core or effects.fails_loads
    cores = definition.chip.cores.ai_cores
    usable = range(slot.system_memory_bytes, slot.memory_bytes)
    has_address = effects.memory in ("double-bit", "silent")
    refusals = {
        f"{kind} breaks no card for good, so it has no permanent form": (
            how.permanent and not variant.can_be_permanent
        ),
        "A permanent fault cannot have an end": how.permanent and how.for_us is not None,
        f"{kind} has nothing to count": (how.count or 1) > 1 and not counted,
        f"{kind} is not at an address": how.address is not None and not has_address,
        f"The address must be from 0x{usable.start:X} to below 0x{usable.stop:X}": (
            how.address is not None and how.address not in usable
        ),
        f"{kind} is not in a core": how.core is not None and not effects.bad_core,
        f"The cores are 0 to {cores - 1}": how.core is not None and not 0 <= how.core < cores,
    }
    for message, holds in refusals.items():
        if holds:
            raise BadInput("bad_injection", f"{message}.", "Drop or correct that option.")


def _check(node: Node, kind: str, variant: Variant, device: int, how: Injection) -> None:
    check(node.definition, kind, variant, device, how)
    if len(registry.cause_index(node).devices) >= MAX_CAUSES:
        message = f"A node holds at most {MAX_CAUSES} faults at once."
        raise BadInput("too_many_faults", message, "Cure some, or use --count for a storm.")
    if variant.host == "firmware" and not how.after_us and not node.driver.firmware(device):
        message = f"Device {device} has no firmware that could disagree with the driver."
        raise NotReady("device_discovered", message, f"Run `npu fw-load -i {device}` first.")


def arm(world: World, node: Node, fault: Fault, device: int, how: Injection) -> Cause:
    """Store a cause. It strikes when the world settles at or after its time."""
    named = None if how.place is None else fabric.place_named(world, how.place)
    variant = choose_variant(fault, how.variant, node.definition.chip, named)
    _check(node, fault.name, variant, device, how)
    strike_us = node.now_us + how.after_us
    lasts_us = None if how.permanent else how.for_us or variant.lasts_us
    index = registry.cause_index(node)
    index.last_cause += 1
    cause = Cause(
        number=index.last_cause,
        kind=fault.name,
        variant=variant,
        device=device,
        place=named or place_above(world.topology, world.node_count, node.number, variant),
        count=how.count or variant.count,
        permanent=how.permanent,
        address=how.address,
        core=how.core,
        strike_us=strike_us,
        ends_us=None if lasts_us is None else strike_us + lasts_us,
    )
    if not how.after_us:
        _supersede(node, cause)
    registry.add_cause(node, cause)
    causes.note(node, cause, Armed, "was injected", world.actor)
    return cause


def place_above(topology: Topology, node_count: int, node: int, variant: Variant) -> Place | None:
    """Where a fault lies that is aimed at a node."""
    if variant.at == "pod" and not topology.count("pod", node_count):
        hint = "Make one: `npu init --preset a3-superpod`."
        raise BadInput("impossible_fault", "This world has no super pod.", hint)
    if variant.at == "leaf" or variant.at == "rack" or variant.at == "pod":
        return topology.place_of(variant.at, node)
    if variant.at != "spine":
        return fabric.STORAGE if variant.at == "storage" else None
    if not (spines := topology.count("spine", node_count)):
        message = "This world has one leaf, and so no spine."
        raise BadInput("impossible_fault", message, "Make a larger one: `npu init --nodes 8`.")
    return Place("spine", node % spines)


def require_effect(node: Node, cause: Cause) -> None:
    """Refuse a cause in the host's software that has struck and found nothing to act on."""
    is_present = cause.number in registry.cause_index(node).devices
    if cause.variant.host and cause.strikes and not is_present:
        if cause.variant.host in ("crash", "leak", "deadlock"):
            admission.require_new_job(node.sip, cause.device)
        message = f"{cause.kind} finds nothing to act on, as device {cause.device} is now."
        hint = f"Choose another device, or see `npu info -i {cause.device}`."
        raise NotReady("no_effect", message, hint)


def _supersede(node: Node, new: Cause) -> None:
    """A repeat of a fault that only raises events takes the old one's place."""
    effects = new.variant.effects
    if new.variant.spreads:
        return
    if not effects.raises or effects.memory not in (None, "single-bit"):
        return
    if not node.driver.ecc(new.device).enabled:
        return
    for old in registry.struck_causes(node):
        same = (old.device, old.variant, old.permanent) == (new.device, new.variant, new.permanent)
        outlasted = new.ends_us is None or (old.ends_us is not None and old.ends_us <= new.ends_us)
        if same and outlasted:
            defects.remove(node.driver, old.device, old.number)
            registry.forget_cause(node, old)
