"""`npu ticket`."""

import re

import click

from npucli.cli.base import App, command, group
from npucli.cli.options import SPAN, Parsed, device_option, place_options
from npucli.errors import BadInput
from npucli.server import Which
from npucli.server.operations.tickets import Stock, TicketInfo, TicketList
from npucli.text import plain, ranges
from npucli.units import SECOND, format_duration, short_time


@group()
def ticket(app: App) -> None:
    """Ask for a technician, who comes later, looks, and mends what is really broken.

    Examples:
        npu ticket open -i 3 "its link keeps dropping"
        npu ticket list
    """


@command(ticket, name="open")
@click.argument("words", nargs=-1, required=True, metavar="TEXT")
@device_option("all")
@place_options
@click.option("--storage", is_flag=True, help="The store of checkpoints.")
def open_(
    app: App, words: tuple[str, ...], devices: Which, place: str | None, storage: bool
) -> None:
    """Open a ticket for some devices, a whole node, a switch, a rack or the storage.

    The technician looks only there, and mends only hardware. Move the work first: a new card or
    mainboard ends the jobs on it. The node stays cordoned or isolated as you left it.

    Examples:
        npu ticket open -i 3 "off the bus again after a reboot"
        npu ticket open --switch leaf-0 "all of its ports went down at once"
    """
    if storage and place is not None:
        raise click.UsageError("Give one of --switch, --rack and --storage.")
    place = "storage-0" if storage else place
    opened = app.server.tickets.open(" ".join(words), devices, place=place)
    app.show(opened, _say_opened)


def _subject(info: TicketInfo) -> str:
    devices = f" device {ranges(info.devices)}" * bool(info.devices)
    return plain(f"{info.node or info.place}{devices}")


def _say_opened(opened: TicketList) -> None:
    for info in opened.tickets:
        joined = f" It joins ticket {info.duplicate_of}." if info.duplicate_of else ""
        click.echo(f"Opened ticket {info.id} for {_subject(info)}.{joined}")


@command(ticket, name="list")
@click.option("--active", is_flag=True, help="Only those that are not closed.")
def list_(app: App, active: bool) -> None:
    """List the tickets, with what the technician found.

    Examples:
        npu ticket list --active
    """
    app.show(app.server.tickets.query(unclosed=active), _draw)


def _draw(found: TicketList) -> None:
    from npucli.cli.render import draw, table

    rows = [
        (t.id, short_time(t.opened_at), _subject(t), t.state, t.text, t.finding)
        for t in found.tickets
    ]
    headers = [">Id", "Opened", "~For", "State", "~Text", "~Finding"]
    draw(table(headers, rows) if rows else "There are no tickets.")


@command(ticket)
def stock(app: App) -> None:
    """Show the spare parts, and how long a technician takes to come.

    Examples:
        npu ticket stock
    """
    app.show(app.server.tickets.stock(), _draw_stock)


def _parse_shelf(text: str) -> tuple[str, int]:
    if match := re.fullmatch(r"\s*(\w+)\s*=\s*([0-9]{1,9})\s*", text):
        return match[1].lower(), int(match[2])
    raise BadInput("bad_value", f"{text[:40]!r} is not a part and a count.", "Write it as card=2.")


@command(ticket, name="set")
@click.option(
    "--stock",
    "shelves",
    type=Parsed("part=n", _parse_shelf),
    multiple=True,
    help="What a full shelf holds, such as card=2.",
)
@click.option("--delay", type=SPAN, help="How long the technician takes to come.")
@click.option("--restock", type=SPAN, help="How long a part that was used takes to come again.")
def set_(
    app: App, shelves: tuple[tuple[str, int], ...], delay: int | None, restock: int | None
) -> None:
    """Set the stock of parts and the delays to those of your site.

    Examples:
        npu ticket set --stock card=1 --delay 8h --restock 14d
    """
    if not (shelves or delay or restock):
        raise click.UsageError("Give --stock, --delay or --restock.")
    done = app.server.tickets.configure(stock=dict(shelves), delay_us=delay, restock_us=restock)
    app.show(done, _draw_stock)


def _draw_stock(found: Stock) -> None:
    from npucli.cli.render import draw, table

    def span(seconds: float) -> str:
        return format_duration(round(seconds * SECOND))

    rows = [(p.part, p.in_stock, p.on_order, short_time(p.next_delivery_at)) for p in found.parts]
    delay = " to ".join(dict.fromkeys(map(span, (found.shortest_delay_s, found.longest_delay_s))))
    draw(
        table(["Part", ">In stock", ">On order", "Next delivery"], rows),
        f"A technician comes in {delay} of simulated time, and a part in {span(found.restock_s)}.",
    )
