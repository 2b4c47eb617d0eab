"""A report as a JSON file: what `--output` writes, and what the history keeps."""

from collections.abc import Iterator

import msgspec

from npucli.errors import BadInput
from npucli.host.formats import refuse_newer
from npucli.host.reading import read_text
from npucli.profiler.report import FORMAT_VERSION, Comparison, Profile
from npucli.units import MIB

MAX_REPORT_BYTES = 512 * MIB
# Thirty years, in the nanoseconds of a trace, still fit 64 bits.
_MAX_TIME_MS = 1e12
_HINT = "Give a file that `npu profile --output` or `--json` wrote."


class _Header(msgspec.Struct):
    format_version: int | None = None
    profiles: list["_Header"] = []


def profiles_in(report: Profile | Comparison) -> tuple[Profile, ...]:
    return report.profiles if isinstance(report, Comparison) else (report,)


def read_report(path: str) -> Profile | Comparison:
    text = read_text(path, MAX_REPORT_BYTES)
    report: Profile | Comparison
    try:
        header = msgspec.json.decode(text, type=_Header)
        newest = max(each.format_version or 0 for each in (header, *header.profiles))
        refuse_newer(path, newest, FORMAT_VERSION)
        report = msgspec.json.decode(text, type=Comparison if header.profiles else Profile)
        for profile in profiles_in(report):
            for problem in _problems(profile):
                raise ValueError(problem)
    except (ValueError, RecursionError) as error:
        raise BadInput("bad_profile", f"{path} is not a profile: {error}.", _HINT) from None
    return report


def _problems(profile: Profile) -> Iterator[str]:
    """What the types allow, and no profile can hold."""
    if not profile.ranks or any(min(rank.cores, rank.clock_mhz) < 1 for rank in profile.ranks):
        yield "it needs a rank, and each rank its cores and a clock"
    totals = profile.time_ms, profile.energy_j, profile.peak_memory_bytes, profile.batch - 1
    if min(totals) < 0 or profile.time_ms > _MAX_TIME_MS:
        yield "its time, energy, memory or batch is out of range"
    for op in profile.operators:
        if not 0 <= op.rank < len(profile.ranks):
            yield f"{op.name!r} is on rank {op.rank}, which does not exist"
        times = op.time_ms, op.start_ms, op.launch_ms, *op.pipes_ms.values()
        if not op.time_ms or min(times) < 0 or max(times) > _MAX_TIME_MS:
            yield f"{op.name!r} has a time that is out of range"
