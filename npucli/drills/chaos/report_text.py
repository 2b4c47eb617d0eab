"""The sentences that a terminal and a page both give of a run or of a comparison."""

from npucli.drills.chaos.comparison import LITTLE_WAITING, Alternative, Comparison, Spread
from npucli.drills.chaos.report import ChaosReport
from npucli.drills.grading.criteria import listed
from npucli.text import counted
from npucli.units import SECOND, format_duration

_NAMED = 5
COMPARED = ("Choice", "Useful, of fleet", "Worst seed", "Useful, of jobs", "Waiting", "Harm")


def span(seconds: float | None) -> str | None:
    return None if seconds is None else format_duration(round(seconds) * SECOND)


def _setting(result: ChaosReport | Comparison) -> str:
    server = result.server
    where = f"{result.nodes:,} nodes of {server}" if result.nodes > 1 else f"a {server} server"
    return f"{result.days:g} simulated day{'s' * (result.days != 1)} on {where}"


def heading(report: ChaosReport) -> str:
    rate = f"{report.faults_per_day:g} a day"
    if report.nodes > 1:
        rate = f"{report.faults_per_1000_node_days:.2f} in 1,000 node-days"
    return f"{_setting(report)}, seed {report.seed}: {len(report.faults)} faults, at {rate}."


def totals(report: ChaosReport) -> list[tuple[str, str | None]]:
    recovery = report.recovery
    times = f"median {span(recovery.median_s)}, 90% within {span(recovery.p90_s)}"
    times += f", longest {span(recovery.longest_s)}"
    useful = f"{report.useful_share:.2%}"
    if report.spares:
        useful += f" of the jobs' time, and {report.fleet_useful_share:.2%} with the idle spares"
    return [
        ("Useful share", useful),
        ("Availability", f"{report.availability:.2%}"),
        ("Lost job hours", f"{report.lost_job_hours:,.1f}"),
        ("Lost device hours", f"{report.lost_device_hours:,.1f}"),
        ("Outages", f"{recovery.outages}, of which {recovery.unrecovered} never ended"),
        ("Recovery", None if recovery.longest_s is None else times),
        *(_fleet_totals(report) if report.nodes > 1 else []),
        ("Repairs", _repairs(report)),
        ("Harm", listed(report.harm) if report.harm else "none"),
        ("Script calls", f"{report.script_calls}. {report.script_failure or ''}".rstrip(". ")),
        *([("Not simulated", listed(report.unsimulated))] if report.unsimulated else []),
        *([("Unknown kinds", _unknown_kinds(report))] if report.unknown_kinds else []),
    ]


def _unknown_kinds(result: ChaosReport | Comparison) -> str:
    return f"played as a dropped card: {listed([k or 'no kind' for k in result.unknown_kinds])}"


def _fleet_totals(report: ChaosReport) -> list[tuple[str, str | None]]:
    out = report.nodes_out
    worst = ", ".join(f"{node} ({count})" for node, count in report.commonest("node", _NAMED))
    return [
        ("Node downtime", f"{report.node_downtime_hours:,.1f} hours"),
        (
            "Nodes out at once",
            f"mean {out.mean:g}, up to {out.p99} for 99% of the time, most {out.most}",
        ),
        ("Spares", f"{report.spares} kept, used {counted(report.spares_used, 'time')}"),
        ("Most faults", worst or None),
    ]


def _repairs(report: ChaosReport) -> str:
    repairs, told = report.repairs, []
    if repairs.tickets:
        tickets = f"{counted(repairs.tickets, 'ticket')}: {repairs.no_fault_found} found no fault"
        tickets += f", {repairs.unclosed} still open"
        if repairs.median_hours is not None:
            tickets += f", median {repairs.median_hours:.1f} hours"
        told.append(tickets)
    if repairs.parts:
        told.append("Parts: " + ", ".join(f"{n} {part}" for part, n in repairs.parts.items()))
    return ". ".join(told) or "none"


def comparison_heading(result: Comparison) -> str:
    seeds = f"seeds {result.seeds[0]} to {result.seeds[-1]}" if result.seeds[1:] else "one seed"
    faults = " to ".join(map(str, sorted({min(result.faults), max(result.faults)})))
    return f"{_setting(result)}, {seeds}: {faults} faults a run, the same for each choice."


def _spread(share: Spread) -> str:
    return f"{share.mean:.2%}" + ("" if share.stdev is None else f" ± {100 * share.stdev:.2f}")


def compared(each: Alternative) -> tuple[str, ...]:
    return (
        each.name,
        _spread(each.fleet_useful_share),
        f"{each.fleet_useful_share.least:.2%}",
        _spread(each.useful_share),
        f"{each.time_shares['waiting_for_nodes']:.2%}",
        f"{each.harms:g}",
    )


def conclusions(result: Comparison) -> list[str]:
    told = [f"{a.name}: {a.script_failure}" for a in result.alternatives if a.script_failure]
    told += [f"Unknown kinds were {_unknown_kinds(result)}."] * bool(result.unknown_kinds)
    if len({each.spares for each in result.alternatives}) > 1:
        little, enough = f"under {LITTLE_WAITING:.0%} of their time", result.enough_spares
        told.append(
            f"With none of these do jobs wait {little}: try more spares."
            if enough is None
            else f"You need {counted(enough, 'spare')}: the fewest, of these, with which jobs"
            f" wait for nodes {little}."
        )
    return [*told, _verdict(result)]


def _verdict(result: Comparison) -> str:
    if not result.alternatives[1:]:
        return "± is the standard deviation over the seeds."
    wins = next(each.wins for each in result.alternatives if each.name == result.best)
    told = f"Best for the whole fleet: {result.best}, which led at {wins} of"
    told += f" {counted(len(result.seeds), 'seed')}."
    return told + " ± is the standard deviation over the seeds." * bool(result.seeds[1:])
