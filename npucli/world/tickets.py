"""Tickets: a technician comes after a delay, looks, and fits what is needed from the stock."""

from typing import Literal

from msgspec import Struct

from npucli.catalog.effects import Remedy
from npucli.catalog.topology import Place
from npucli.chance import draw
from npucli.node import repairs
from npucli.store.documents import WORLD
from npucli.store.journal import Event
from npucli.text import ranges
from npucli.units import DAY, HOUR
from npucli.world import causes, events, mending, registry
from npucli.world.mending import Found
from npucli.world.world import World

# `open` waits for the technician, and `waiting` for a part.
TicketState = Literal["open", "waiting", "working", "closed"]
NO_FAULT_FOUND = "no fault found"
# The other repairs take work alone.
STOCKED: tuple[Remedy, ...] = ("card", "fan", "link", "optic", "supply", "board", "switch")

# These figures are ours. A site keeps of each part two, and one more for so many nodes.
_LEAST_STOCK, _NODES_FOR_A_PART = 2, 25
_DELAYS_US = (1 * HOUR, 2 * HOUR, 3 * HOUR, 4 * HOUR)
_RESTOCK_US = 7 * DAY


class Desk(Struct, kw_only=True, omit_defaults=True):
    """How a site handles its tickets."""

    last_ticket: int = 0
    # How long the technician takes to come: any of these, all equally likely.
    delays_us: tuple[int, ...] = _DELAYS_US
    # By part, what a full shelf holds, where that is not the usual.
    shelves: dict[str, int] = {}
    # A part that is used is ordered again. By part, when those on order come, in order.
    restock_us: int = _RESTOCK_US
    deliveries: dict[str, list[int]] = {}


class Ticket(Struct, kw_only=True, omit_defaults=True):
    number: int
    # A node's number, or a switch, a rack or the storage.
    where: int | Place
    # None is all of the node.
    devices: tuple[int, ...] | None = None
    text: str
    actor: str | None = None
    opened_us: int
    state: TicketState = "open"
    visited_us: int | None = None
    closed_us: int | None = None
    due_us: int | None = None
    # An earlier ticket that was open for the same parts. One visit serves both.
    joins: int | None = None
    fitted: list[Found] = []
    awaited: list[Found] = []


class History(Struct):
    """The tickets of one node or place."""

    count: int = 0
    unclosed: list[int] = []


def desk(world: World) -> Desk:
    return world.documents.get(WORLD, "desk", Desk)


def ticket(world: World, number: int) -> Ticket:
    return world.documents.get(WORLD, f"ticket/{number}", Ticket)


def all_tickets(world: World) -> list[Ticket]:
    return [ticket(world, number + 1) for number in range(desk(world).last_ticket)]


def _history(world: World, where: int | Place) -> History:
    key = where.name if isinstance(where, Place) else where
    return world.documents.get(WORLD, f"tickets-of/{key}", History)


def unclosed(world: World, where: int | Place) -> list[Ticket]:
    return [ticket(world, number) for number in _history(world, where).unclosed]


def shelf(world: World, part: str) -> int:
    return desk(world).shelves.get(part, _LEAST_STOCK + world.node_count // _NODES_FOR_A_PART)


def on_order(world: World, part: str) -> list[int]:
    return [time_us for time_us in desk(world).deliveries.get(part, ()) if time_us > world.now_us]


def in_stock(world: World, part: str) -> int:
    return max(0, shelf(world, part) - len(on_order(world, part)))


def open_ticket(
    world: World, where: int | Place, devices: tuple[int, ...] | None, text: str
) -> Ticket:
    site, history = desk(world), _history(world, where)
    site.last_ticket += 1
    new = Ticket(
        number=site.last_ticket,
        where=where,
        devices=devices,
        text=text,
        actor=world.actor,
        opened_us=world.now_us,
    )
    new.joins = next((t.number for t in unclosed(world, where) if _covers(t, new)), None)
    history.unclosed.append(new.number)
    world.documents.put(WORLD, f"ticket/{new.number}", new)
    place = where.name if isinstance(where, Place) else None
    _note(world, new, events.TicketOpened(new.number, place, text), f"was opened: {text}")
    for found in mending.inspect(world, where, devices):
        node = world.node(found.node)
        cause = registry.cause(node, found.cause)
        causes.note(node, cause, events.Ticketed, f"is in ticket {new.number}", ticket=new.number)
    if new.joins is None:
        history.count += 1
        _schedule(world, new, world.now_us + _delay_us(world, where, history.count))
    return new


def _covers(earlier: Ticket, new: Ticket) -> bool:
    """Work that has begun will not find what has broken since."""
    is_inside = earlier.devices is None or {*(new.devices or [-1])} <= {*earlier.devices}
    return is_inside and earlier.joins is None and earlier.state != "working"


def _delay_us(world: World, where: int | Place, count: int) -> int:
    """The same for a node's nth ticket, whatever happens on the others."""
    delays_us, first = desk(world).delays_us, world.node(0)
    chance = draw(first.definition.seed, "technician", repr(where), count)
    return repairs.shortened(first, delays_us[int(chance * len(delays_us))])


def _schedule(world: World, own: Ticket, due_us: int | None) -> None:
    own.due_us = due_us
    world.queue.set(("ticket", WORLD, own.number), due_us)


def update(world: World, number: int) -> None:
    """The technician comes, a part does, or the work is over."""
    own = ticket(world, number)
    busy = [t.due_us or 0 for t in unclosed(world, own.where) if t.state == "working"]
    if own.state != "working" and busy:
        _schedule(world, own, max(*busy, world.now_us) + 1)
    elif own.state == "working" and not own.awaited:
        _close(world, own)
    else:
        _visit(world, own)


def retry_waiting(world: World) -> None:
    """The stock has been changed."""
    for own in all_tickets(world):
        if own.state == "waiting" and own.joins is None:
            _schedule(world, own, world.now_us)


def stop_visits(world: World) -> None:
    """No technician comes for the tickets that wait. Work that has begun goes on."""
    for own in all_tickets(world):
        if own.state in ("open", "waiting"):
            _schedule(world, own, None)


def _visit(world: World, own: Ticket) -> None:
    needed = _each_part_once(world, mending.inspect(world, own.where, own.devices))
    if own.visited_us is None:
        own.visited_us = world.now_us
        seen = _listed(needed) or NO_FAULT_FOUND
        event = events.TicketVisited(own.number, tuple(found.part for found in needed))
        _note(world, own, event, f"had its visit: {seen}")
    own.awaited, ends_us = [], []
    for found in needed:
        if found.part in STOCKED and not in_stock(world, found.part):
            own.awaited.append(found)
        else:
            ends_us.append(_fit(world, own, found))
    if ends_us:
        own.state = "working"
        _schedule(world, own, max(*ends_us, world.now_us + 1))
    elif own.awaited:
        own.state = "waiting"
        deliveries = (time_us for found in own.awaited for time_us in on_order(world, found.part))
        _schedule(world, own, min(deliveries, default=None))
    else:
        _close(world, own)


def _each_part_once(world: World, every: list[Found]) -> list[Found]:
    """Two faults may lie in one part, and two chips on one card."""

    def identity(found: Found) -> tuple[Remedy, int | None]:
        if found.part == "card" and found.device is not None:
            return found.part, world.node(found.node).definition.slots[found.device].card
        return found.part, found.device

    return list({identity(found): found for found in every}.values())


def _fit(world: World, own: Ticket, found: Found) -> int:
    if found.part in STOCKED:
        comes_us = world.now_us + desk(world).restock_us
        desk(world).deliveries[found.part] = sorted([*on_order(world, found.part), comes_us])
    own.fitted.append(found)
    _note(world, own, events.PartFitted(own.number, found.part), f"mends {_listed([found])}")
    return mending.mend(world, found)


def _close(world: World, own: Ticket) -> None:
    _schedule(world, own, None)
    for each in unclosed(world, own.where):
        if own.number in (each.number, each.joins):
            each.state, each.closed_us = "closed", world.now_us
            _history(world, own.where).unclosed.remove(each.number)
            event = events.TicketClosed(each.number, tuple(found.part for found in own.fitted))
            _note(world, each, event, f"was closed: {finding(own)}")


def finding(own: Ticket) -> str | None:
    """What the technician has written so far."""
    if own.visited_us is None:
        return None
    told = [f"{'mended' if own.state == 'closed' else 'mending'} {_listed(own.fitted)}"]
    told = told * bool(own.fitted) + [f"no part for {_listed(own.awaited)}"] * bool(own.awaited)
    return "; ".join(told) or NO_FAULT_FOUND


def _listed(every: list[Found]) -> str:
    groups: dict[tuple[Remedy, str], list[int]] = {}
    for found in every:
        devices = groups.setdefault((found.part, found.kind), [])
        devices += [] if found.device is None else [found.device]
    return ", ".join(
        f"the {part}{f' of device {ranges(devices)}' * bool(devices)} ({kind})"
        for (part, kind), devices in groups.items()
    )


def _note(world: World, own: Ticket, event: Event, what: str) -> None:
    node = WORLD if isinstance(own.where, Place) else own.where
    place = f" for {own.where.name}" if isinstance(own.where, Place) else ""
    actor = world.actor if event.journal_kind == "command" else None
    message = f"ticket {own.number}{place} {what}"
    world.journal.append(world.now_us, event, node, own.devices or (), message, actor=actor)
