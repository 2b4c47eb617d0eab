"""`npu inject`."""

import click

from npucli.catalog.faults import Fault, load_fault
from npucli.catalog.shipped import is_path, shipped_names
from npucli.cli.base import App, command
from npucli.cli.options import (
    ADDRESS,
    COUNT,
    DURATION,
    SPAN,
    Number,
    device_needed,
    device_option,
    place_options,
    require_alone,
)
from npucli.nodesets import compress
from npucli.server import Which
from npucli.server.operations.faults import CauseInfo, CauseList, InjectionReport
from npucli.text import aimed, at_node, at_place, device_label, plain, ranges
from npucli.units import parse_duration, short_time
from npucli.world.injection import find_fault


def _kinds(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    return [name for name in shipped_names("faults") if name.startswith(typed)]


@command()
@click.argument("kind", required=False, shell_complete=_kinds)
@device_option("unset")
@place_options
@click.option("--variant", metavar="NAME", help="Which form of the fault.")
@click.option("--count", type=COUNT, metavar="N", help="How many errors, cells, cores or tries.")
@click.option("--after", type=DURATION, default=0, help="Strike after this much simulated time.")
@click.option("--for", "lasts", type=SPAN, help="Pass by itself after this long.")
@click.option("--permanent", is_flag=True, help="The card is broken for good.")
@click.option("--address", type=ADDRESS, help="Where a memory error falls.")
@click.option("--core", type=Number(0, 1024), metavar="N", help="Which core is bad.")
@click.option("--list", "listing", is_flag=True, help="Explain the kinds, or only KIND.")
@click.option("--active", is_flag=True, help="Show the faults that are armed or not yet cured.")
def inject(
    app: App,
    kind: str | None,
    devices: Which | tuple[()],
    place: str | None,
    variant: str | None,
    count: int | None,
    after: int,
    lasts: int | None,
    permanent: bool,
    address: int | None,
    core: int | None,
    listing: bool,
    active: bool,
) -> None:
    """Inject a fault. It has a hidden cause, hurts the jobs on the device, and stays until cured.

    KIND is one from --list, a real event id, a raw status word, or a TOML file of your own. A fault
    of a whole node, a switch or a rack needs no -i.

    Examples:
        npu inject --list
        npu inject ecc-correctable -i 3 --count 500
        npu inject overheat -i 2 --after 5m
        npu inject power-fault --variant supply -i 1
        npu inject 80E18005 -i 0
        npu inject switch-down --switch leaf-0
    """
    if listing:
        require_alone("--list", beside=("kind",))
        kinds = [find_fault(name) for name in ([kind] if kind else shipped_names("faults"))]
        app.show({"kinds": kinds}, lambda _: _draw_kinds(kinds))
        return
    if active:
        require_alone("--active", beside=("device", "card", "chip_id"))
        selected = None if isinstance(devices, tuple) else devices
        causes = app.server.faults.causes(selected)
        app.show(causes, lambda _: _draw_causes(causes, app.is_cluster))
        return
    if kind is None:
        raise click.UsageError("Name a KIND. `npu inject --list` explains them.")
    fault = load_fault(kind) if is_path(kind) else kind
    if isinstance(devices, tuple):
        variants = (find_fault(fault) if isinstance(fault, str) else fault).variant
        if place is None and all(each.at == "device" for each in variants):
            raise device_needed()
        devices = None
    report = app.server.faults.inject(
        fault,
        devices,
        place=place,
        variant=variant,
        count=count,
        after_us=after,
        for_us=lasts,
        permanent=permanent,
        address=address,
        core=core,
    )
    app.show(report, lambda _: _draw_report(report, app.is_cluster))


def _draw_report(report: InjectionReport, is_cluster: bool) -> None:
    from npucli.cli.render import draw, fields

    first, lines = report.injected[0], dict[str, list[str]]()
    for fault in report.injected:
        where = device_label(fault.device, fault.card, fault.chip, fault.bus_id)
        done = f"{'Injected' if fault.struck else 'Armed'} {fault.kind} on"
        done += f" {where}{' of' * is_cluster}" if fault.at == "device" else ""
        lines.setdefault(plain(done), []).append(fault.place or fault.node)
    is_named = is_cluster or first.at != "device"
    said = [f"{done}{f' {compress(names)}' * is_named}." for done, names in lines.items()]
    cure = aimed(first.cure, list(dict.fromkeys(fault.device for fault in report.injected)))
    if first.place:
        cure = at_place(cure, first.place)
    elif is_cluster:
        cure = at_node(cure, compress(dict.fromkeys(fault.node for fault in report.injected)))
    pairs = [("Expect", first.symptom), ("Shows", _when(report)), ("Cure", cure)]
    pairs[1:1] = [("Decoy", first.decoy)] if first.decoy else []
    draw("\n".join(said), fields(pairs))


def _when(report: InjectionReport) -> str:
    """When the symptom has shown on all of the devices where it will."""
    unseen = [fault.device for fault in report.injected if fault.advance is None]
    needs = "load (`npu job start`)" + " or a longer --for" * bool(report.injected[0].ends_at)
    if report.injected[0].shows_as == "job-start":
        return "when a job next starts on this node and others (`npu job start NAME --nodes N`)"
    if len(unseen) == len(report.injected):
        return f"not as things stand: it needs {needs}"
    longest = max((fault.advance or "0s" for fault in report.injected), key=parse_duration)
    when = "now" if longest == "0s" else f"after `npu clock advance {longest}`"
    return f"{when}; on device {ranges(unseen)} it needs {needs}" if unseen else when


def _draw_kinds(kinds: list[Fault]) -> None:
    from npucli.cli.render import draw, fields
    from npucli.cli.styled import Styled

    for fault in kinds:
        pairs = []
        for variant in fault.variant:
            if len(fault.variant) > 1:
                pairs.append(("  Variant", variant.name))
            forever = " With --permanent, only a new card." * (
                variant.can_be_permanent and variant.cured_by != "card"
            )
            pairs.append(("  Follows", variant.symptom))
            pairs += [("  Decoy", variant.decoy)] if variant.decoy else []
            pairs.append(("  Cure", variant.cure + forever))
        draw(Styled((plain(fault.name), "bold"), f": {plain(fault.summary)}"))
        draw(fields(pairs))
        click.echo()
    draw("Each takes --after and --for. `npu errors codes` lists the event ids, which work too.")


def _state(cause: CauseInfo) -> str:
    state = "active" if cause.struck else f"due {short_time(cause.strikes_at)}"
    return state + ", permanent" * cause.permanent


def _draw_causes(result: CauseList, is_cluster: bool) -> None:
    from npucli.cli.render import device_table, draw

    rows = [
        (
            c.place or c.node,
            (
                c.device if c.at == "device" else c.at,
                *(c.kind, c.variant, _state(c), short_time(c.ends_at) or "when cured"),
            ),
        )
        for c in result.causes
    ]
    headers = [">ID", "~Kind", "Variant", "~State", "Ends"]
    draw(device_table(headers, rows, is_cluster) if rows else "No faults.")
