"""Reading tables of measured kernels: msprof's op_summary, torch_npu's kernel_details, or ours."""

import csv
import io
import json
import math
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from msgspec import Struct

from npucli.errors import BadInput
from npucli.host.reading import decode_text, read_bytes
from npucli.ops.work import itemsize
from npucli.units import MIB

MAX_TABLE_BYTES = 256 * MIB
MAX_ELEMENTS = 1 << 40

# Our name for a column, and its headers in the files that we read.
_COLUMNS = {
    "op_type": ("OP Type", "Type", "op_type"),
    "duration_us": ("Task Duration(us)", "Duration(us)", "duration_us"),
    "input_shapes": ("Input Shapes",),
    "input_dtypes": ("Input Data Types", "input_dtypes"),
    "output_shapes": ("Output Shapes",),
    "output_dtypes": ("Output Data Types", "output_dtypes"),
}
_DTYPES = {"float": "float32", "bf16": "bfloat16", "double": "float64", "half": "float16"}
_GROUPED = r"[1-9][0-9]{0,2}([.,])[0-9]{3}(\1[0-9]{3})*"
_EXPORT_HINT = "Export again with shapes recorded (msprof, or torch_npu's profiler at Level1)."

Shape = tuple[int, ...]


class Operand(Struct, frozen=True):
    shape: Shape
    dtype: str

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * itemsize(self.dtype)


class Row(Struct, frozen=True, kw_only=True):
    op_type: str
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    duration_us: float
    # Only our own tables have these: profilers record no attributes.
    attrs: Mapping[str, Any]
    cells: Mapping[str, str]


def _key(header: str) -> str:
    return re.sub(r"[^a-z0-9]", "", header.lower())


def _refuse(path: str, line: int, problem: str, hint: str = _EXPORT_HINT) -> BadInput:
    return BadInput("bad_measurements", f"{path}, line {line}: {problem}.", hint)


def read_cells(path: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Each line's number and its cells, by headers stripped of case, blanks and punctuation."""
    data = read_bytes(path, MAX_TABLE_BYTES)
    if data[:4] in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        raise _refuse(path, 1, "this is a workbook, not CSV", "Save it as CSV (UTF-8).")
    text = decode_text(data, path)
    # Spreadsheets may name their separator, and separate by semicolons or tabs.
    text = re.sub(r"\A\s*sep=.\n", "\n", text, flags=re.IGNORECASE)
    starts = text.lstrip()[: 1 << 16].split("\n")
    first = next((line for line in starts if len(re.findall("[,;\t]", line)) > 1), "")
    reader = csv.reader(io.StringIO(text), delimiter=max(",;\t", key=first.count), strict=True)
    headers: list[str] = []
    try:
        for cells in reader:
            if not any(cell.strip() for cell in cells):
                continue
            if not headers:
                # A title above the table fills only a cell or two.
                headers = [_key(cell) for cell in cells] if sum(map(bool, cells)) > 2 else []
            elif any(cell.strip() for cell in cells[len(headers) :]):
                problem = f"{len(cells)} cells stand under {len(headers)} headers"
                raise _refuse(path, reader.line_num, problem, "Keep the quotes around shapes.")
            else:
                values = [*map(str.strip, cells), *[""] * len(headers)]
                yield reader.line_num, dict(zip(headers, values, strict=False))
    except csv.Error as error:
        raise _refuse(path, reader.line_num, f"this is not CSV ({error})") from None


def _operands(shapes: str, dtypes: str) -> tuple[Operand, ...]:
    shapes = shapes.strip("\"' ")
    if shapes.upper() == "N/A":
        return ()
    names = [name.strip().lower().removeprefix("dt_") for name in dtypes.strip("\"' ").split(";")]
    operands = []
    for index, text in enumerate(shapes.split(";")):
        sizes = [size.strip() for size in text.split(",") if size.strip()]
        if not all(re.fullmatch("-?[0-9]{1,13}", size) for size in sizes):
            raise ValueError(f"{text!r} is not a shape; a spreadsheet may have made it a number")
        name = names[min(index, len(names) - 1)]
        operand = Operand(tuple(map(int, sizes)), _DTYPES.get(name, name))
        if abs(operand.size) > MAX_ELEMENTS:
            raise ValueError(f"the shape {text!r} has more than 2^40 elements")
        operands.append(operand)
    return tuple(operands)


def _decimal_mark(numbers: list[str]) -> str | None:
    """The mark of a whole column, from the cells that can be read only one way."""
    for text in numbers:
        marks = re.findall("[.,]", text)
        if marks and not re.fullmatch(_GROUPED, text):
            return marks[-1]
    # Profilers write points, with three decimals. Commas could be either.
    return None if any("," in text for text in numbers) else "."


def _duration(text: str, decimal_mark: str | None) -> float:
    """A kernel with no recorded time gets 0."""
    if text.upper() in ("", "N/A"):
        return 0.0
    if decimal_mark is None and "," in text:
        raise ValueError(f"the comma in {text!r} could mark decimals or thousands")
    whole, _, fraction = text.partition(decimal_mark or ".")
    if re.fullmatch(_GROUPED, whole):
        whole = re.sub("[.,]", "", whole)
    try:
        value = float(f"{whole}.{fraction}" if fraction else whole)
    except ValueError:
        value = math.nan
    if not 0 <= value < 1e12:
        raise ValueError(f"{text!r} is not a duration")
    return value


def read_rows(path: str, more_columns: Collection[str] = ()) -> list[Row]:
    """A capture has dozens of columns; of those beyond a row's own fields, only these are kept."""
    kept = {"attrs", *more_columns, *(_key(name) for names in _COLUMNS.values() for name in names)}
    lines = [
        (line, {key: cells[key] for key in kept & cells.keys()}) for line, cells in read_cells(path)
    ]
    if not lines:
        raise _refuse(path, 1, "there are no kernels under a row of headers")
    columns: dict[str, str] = {}
    for name, headers in _COLUMNS.items():
        found = [_key(header) for header in headers if _key(header) in lines[0][1]]
        if not found:
            wanted = " or ".join(repr(header) for header in headers if "_" not in header)
            raise _refuse(path, 1, f"there is no column {wanted}")
        columns[name] = found[0]
    durations = [re.sub(r"[\s']", "", cells[columns["duration_us"]]) for _, cells in lines]
    mark, rows = _decimal_mark(durations), []
    for (line, cells), duration in zip(lines, durations, strict=True):
        cell = {name: cells[header] for name, header in columns.items()}
        try:
            attrs = json.loads(cells.get("attrs") or "{}")
            row = Row(
                op_type=cell["op_type"],
                inputs=_operands(cell["input_shapes"], cell["input_dtypes"]),
                outputs=_operands(cell["output_shapes"], cell["output_dtypes"]),
                duration_us=_duration(duration, mark),
                attrs=attrs if isinstance(attrs, dict) else {},
                cells=cells,
            )
        except (ValueError, RecursionError) as error:
            hint = "Use the file as the profiler wrote it, or import its columns as text."
            raise _refuse(path, line, str(error), hint) from None
        rows.append(row)
    return rows
