"""A run of chaos, or a comparison of several, in a terminal."""

from npucli.cli.rehearse.debrief_tables import last_words
from npucli.cli.render import draw, fields, paragraph, table
from npucli.drills.chaos import report_text
from npucli.drills.chaos.comparison import Comparison
from npucli.drills.chaos.report import USES, ChaosReport
from npucli.drills.chaos.report_text import span

# With more than so many, only a summary is drawn. --json has them all.
_MOST_FAULTS, _MOST_JOBS, _MOST_CAUSES = 40, 8, 8


def draw_report(report: ChaosReport) -> None:
    is_fleet = report.nodes > 1
    if len(report.faults) <= _MOST_FAULTS:
        headers = ["Time", *["Node"] * is_fleet, ">Device", "~Fault", ">Ended after"]
        rows = [
            [
                fault.time[:16].replace("T", " "),
                *[fault.node] * is_fleet,
                fault.device,
                f"{fault.kind} ({fault.variant})",
                span(fault.cured_after_s),
            ]
            for fault in report.faults
        ]
    else:
        headers = ["~Commonest causes", ">Faults"]
        rows = [[*pair] for pair in report.commonest("cause", _MOST_CAUSES)]
    jobs = [
        (j.name, f"{j.availability:.2%}", f"{j.lost_hours:.1f}", j.outages) for j in report.jobs
    ]
    uses = [(USES[use], f"{share:.2%}") for use, share in report.time_shares.items() if share]
    draw(
        report_text.heading(report),
        *[table(headers, rows)] * bool(rows),
        *[table(["~Job", ">Available", ">Lost hours", ">Outages"], jobs)]
        * (len(jobs) <= _MOST_JOBS),
        table(["The jobs' time", ">Share"], uses),
        *map(last_words, report.failed_runs[-1:]),
        fields(report_text.totals(report)),
    )


def draw_comparison(result: Comparison) -> None:
    first, *others = report_text.COMPARED
    headers = [f"~{first}", *(f">{header}" for header in others)]
    draw(
        paragraph(report_text.comparison_heading(result)),
        table(headers, map(report_text.compared, result.alternatives)),
        *map(paragraph, report_text.conclusions(result)),
    )
