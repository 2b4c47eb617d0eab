"""CSV files, in which a name stays text."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence

from msgspec import structs

from npucli.profiler.exports.tracks import PIPES
from npucli.profiler.report import Profile
from npucli.text import spreadsheet_cell


def table(rows: Sequence[Mapping[str, object]]) -> bytes:
    """The first row's keys are the header."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerows([*(row.keys() for row in rows[:1]), *(row.values() for row in rows)])
    return text.getvalue().encode()


def operator_table(profiles: Sequence[Profile]) -> bytes:
    """A line for each operator, with the report's names for its fields."""
    return table([row for profile in profiles for row in _rows(profile)])


def _rows(profile: Profile) -> Iterator[dict[str, object]]:
    for op in profile.operators:
        row = {"chip": profile.chip, "batch": profile.batch, **structs.asdict(op)}
        del row["pipes_ms"], row["range_ms"]
        row |= {f"{pipe}_ms": op.pipes_ms.get(pipe, 0.0) for pipe in PIPES}
        row["low_ms"], row["high_ms"] = op.range_ms or (None, None)
        for field in ("inputs", "outputs", "fused"):
            row[field] = "; ".join(map(str, getattr(op, field)))
        yield {key: spreadsheet_cell(c) if isinstance(c, str) else c for key, c in row.items()}
