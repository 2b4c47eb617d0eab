"""Asking for a technician, and the stock of parts that one draws on."""

from msgspec import Struct

from npucli.catalog.topology import Place
from npucli.errors import BadInput, suggest
from npucli.names import check_text
from npucli.node.selection import Which
from npucli.server import events
from npucli.server.caller import Role
from npucli.server.operation import Operations, operation
from npucli.units import DAY, SECOND, format_time
from npucli.world import fabric, tickets
from npucli.world.tickets import Ticket, TicketState
from npucli.world.world import World

MAX_TEXT_CHARACTERS = 10_000
MAX_STOCK = 1_000_000
MAX_WAIT_US = 3650 * DAY


class TicketInfo(Struct, frozen=True, kw_only=True):
    id: int
    # One of the two: a node, or a switch, a rack or the storage.
    node: str | None
    place: str | None
    # Empty for all of the node.
    devices: list[int]
    text: str
    state: TicketState
    # None until the technician has come.
    finding: str | None
    parts_fitted: list[str]
    # An earlier ticket for the same parts, whose visit serves this one too.
    duplicate_of: int | None
    opened_by: str | None
    opened_at: str
    visited_at: str | None
    closed_at: str | None


class TicketList(Struct, frozen=True):
    tickets: list[TicketInfo]


class Shelf(Struct, frozen=True, kw_only=True):
    part: str
    in_stock: int
    on_order: int
    next_delivery_at: str | None


class Stock(Struct, frozen=True, kw_only=True):
    parts: list[Shelf]
    shortest_delay_s: float
    longest_delay_s: float
    restock_s: float


class TicketOperations(Operations):
    subject = "tickets"

    @operation(Role.OPERATOR)
    def open(self, text: str, devices: Which = None, *, place: str | None = None) -> TicketList:
        """Ask for a technician: a ticket for each node that was named, or one for a `place`.

        That is a switch, a rack or the storage, by its name.
        """
        text = check_text(text, "ticket's text", MAX_TEXT_CHARACTERS)
        if place is not None and devices is not None:
            message = "A ticket is for devices or for a place, and both were given."
            raise BadInput("bad_usage", message, "Open one for each.")
        with self.local.change() as world:
            if place is not None:
                opened = [tickets.open_ticket(world, fabric.place_named(world, place), None, text)]
            else:
                opened = []
                for node in self.local.target_nodes(world):
                    own = None if devices is None else tuple(node.select(devices))
                    opened.append(tickets.open_ticket(world, node.number, own, text))
            return TicketList([_describe(world, ticket) for ticket in opened])

    @operation(Role.READER)
    def query(self, *, unclosed: bool = False) -> TicketList:
        """The tickets of the nodes that were named and of places, or all; oldest first."""
        with self.local.look() as world:
            named = self.local.named_nodes(world)
            self.local.shows(world, "tickets", named, None)
            return TicketList(
                [
                    _describe(world, ticket)
                    for ticket in tickets.all_tickets(world)
                    if named is None or isinstance(ticket.where, Place) or ticket.where in named
                    if not (unclosed and ticket.state == "closed")
                ]
            )

    @operation(Role.READER)
    def stock(self) -> Stock:
        """The spare parts, and how long a technician and a delivery take."""
        with self.local.look() as world:
            return _stock(world)

    @operation(Role.DIRECTOR)
    def configure(
        self,
        *,
        stock: dict[str, int] | None = None,
        delay_us: int | None = None,
        restock_us: int | None = None,
    ) -> Stock:
        """Set what the shelves hold when they are full, and the times of tickets yet to come."""
        for part, count in (stock or {}).items():
            if part not in tickets.STOCKED:
                hint = f"{suggest(part, tickets.STOCKED)}Choose {', '.join(tickets.STOCKED)}."
                raise BadInput("bad_part", f"{part[:40]!r} is not a part that is stocked.", hint)
            if not 0 <= count <= MAX_STOCK:
                hint = f"Give 0 to {MAX_STOCK:,}."
                raise BadInput("bad_value", f"A shelf cannot hold {count} parts.", hint)
        if not all(0 < us <= MAX_WAIT_US for us in (delay_us, restock_us) if us is not None):
            hint = f"Give a time above zero, and up to {MAX_WAIT_US // DAY} days."
            raise BadInput("bad_duration", "Nobody can be waited for so long, or not at all.", hint)
        with self.local.change() as world:
            desk = tickets.desk(world)
            desk.shelves |= stock or {}
            desk.delays_us = (delay_us,) if delay_us else desk.delays_us
            desk.restock_us = restock_us or desk.restock_us
            world.record(events.DeskSet(), "set how tickets are handled")
            tickets.retry_waiting(world)
            world.settle()
            return _stock(world)


def _stock(world: World) -> Stock:
    desk = tickets.desk(world)
    return Stock(
        parts=[
            Shelf(
                part=part,
                in_stock=tickets.in_stock(world, part),
                on_order=len(coming := tickets.on_order(world, part)),
                next_delivery_at=format_time(coming[0]) if coming else None,
            )
            for part in tickets.STOCKED
        ],
        shortest_delay_s=min(desk.delays_us) / SECOND,
        longest_delay_s=max(desk.delays_us) / SECOND,
        restock_s=desk.restock_us / SECOND,
    )


def _describe(world: World, ticket: Ticket) -> TicketInfo:
    where, served = ticket.where, tickets.ticket(world, ticket.joins or ticket.number)
    return TicketInfo(
        id=ticket.number,
        node=None if isinstance(where, Place) else world.name_of(where),
        place=where.name if isinstance(where, Place) else None,
        devices=list(ticket.devices or ()),
        text=ticket.text,
        state=served.state,
        finding=tickets.finding(served),
        parts_fitted=[found.part for found in ticket.fitted],
        duplicate_of=ticket.joins,
        opened_by=ticket.actor,
        opened_at=format_time(ticket.opened_us),
        visited_at=None if served.visited_us is None else format_time(served.visited_us),
        closed_at=None if ticket.closed_us is None else format_time(ticket.closed_us),
    )
