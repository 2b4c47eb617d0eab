"""The captures here are made up: a chip of known figures runs a few kernels."""

import csv
import io
import math
import random

import msgspec
import pytest
import tomli_w
from msgspec import structs

from npucli.catalog.chips import load_chip
from npucli.errors import BadInput
from npucli.profiler.calibration.cases import Case, in_model
from npucli.profiler.calibration.fit import Fitted
from npucli.profiler.calibration.table import Operand, Row, read_rows
from npucli.profiler.calibration.translate import translate
from tests.support import FIXTURES

KERNEL_DETAILS = ["Step Id", "Name", "Type", "Duration(us)", "Input Shapes", "Input Data Types"]
KERNEL_DETAILS += ["Output Shapes", "Output Data Types"]
OP_SUMMARY = ["Device_id", "Op Name", "OP Type", "Task Duration(us)", *KERNEL_DETAILS[4:]]
ROWS = [
    ["1", "mm", "MatMulV2", "1234.5", '"64,1024;1024,512"', "DT_BF16", '"64,512"', "DT_BF16"],
    ["1", "mul", "Mul", "1.4", '"64;"', "FLOAT;FLOAT", '"64"', "FLOAT"],
    ["1", "hcom", "hcom_allReduce_", "90", "N/A", "N/A", "N/A", "N/A"],
]  # fmt: skip


def as_csv(rows, headers=KERNEL_DETAILS, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([headers, *rows])
    return text.getvalue()


def read(tmp_path, data):
    path = tmp_path / "kernels.csv"
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    rows = read_rows(str(path))
    return [(row.op_type, row.inputs, row.outputs, row.duration_us) for row in rows]


def edited(change):
    return [[change(cell) for cell in row] for row in ROWS]


@pytest.mark.parametrize(
    "saved",
    [
        as_csv(ROWS, OP_SUMMARY),
        as_csv(ROWS).encode("utf-8-sig"),
        as_csv(ROWS, delimiter="\t").encode("utf-16"),
        "sep=;\n" + as_csv(edited(lambda cell: cell.replace(".", ",")), delimiter=";"),
        as_csv(edited(lambda cell: cell.replace("1234.5", "1,234.5"))),
        "Step 3 of training\n\n" + as_csv(ROWS),
        as_csv(edited(lambda cell: cell.strip('"'))),
        as_csv(edited(lambda cell: f" {cell}\t"), [f" {h.upper()} " for h in KERNEL_DETAILS]),
        as_csv([*ROWS, [""] * 8], lineterminator="\r"),
    ],
    ids=lambda _: "",
)
def test_a_table_saved_again_reads_the_same(tmp_path, saved):
    original = read(tmp_path, as_csv(ROWS))
    assert original[0][1][1].nbytes == 1024 * 512 * 2 and original[0][3] == 1234.5
    assert read(tmp_path, saved) == original


@pytest.mark.parametrize(
    ("saved", "said"),
    [
        (as_csv([row[:4] for row in ROWS], KERNEL_DETAILS[:4]), "no column 'Input Shapes'"),
        (
            as_csv(edited(lambda cell: cell.replace('"64,512"', "4.10E+06"))),
            "line 2.*spreadsheet",
        ),
        (as_csv(edited(lambda cell: cell.replace("1.4", "01-Apr"))), "line 3.*not a duration"),
        (as_csv(edited(lambda cell: cell.replace("1.4", "nan"))), "not a duration"),
        (as_csv(ROWS).replace('"', ""), "cells stand under 8 headers"),
        (as_csv([[*ROWS[0][:3], "2,300", *ROWS[0][4:]]]), "decimals or thousands"),
        (as_csv([]), "no kernels"),
        (b"PK\x03\x04", "workbook"),
        (b"\x80\x81", "UTF-8"),
    ],
    ids=lambda _: "",
)
def test_a_damaged_table_is_refused_with_the_cause(tmp_path, saved, said):
    with pytest.raises(BadInput, match=said):
        read(tmp_path, saved)


@pytest.mark.parametrize(
    ("cells", "times"),
    [(["2,300", "1.5"], [2300, 1.5]), (["2.300", "1,5"], [2300, 1.5]), (["2.300", ""], [2.3, 0])],
)
def test_the_column_decides_what_a_mark_means(tmp_path, cells, times):
    rows = [[*ROWS[0][:3], cell, *ROWS[0][4:]] for cell in cells]
    assert [row[3] for row in read(tmp_path, as_csv(rows))] == times


def test_mangled_tables_are_read_or_refused(tmp_path):
    rng, text = random.Random(0), as_csv(ROWS)
    outcomes = set()
    for _ in range(300):
        at = rng.randrange(len(text))
        mangled = (
            text[:at] + rng.choice(['"', ",", ";", "\n", "\0", "-", "9" * 30]) + text[at + 3 :]
        )
        try:
            outcomes.add(bool(read(tmp_path, mangled)))
        except BadInput:
            outcomes.add(False)
    assert outcomes == {True, False}


def test_an_operator_is_known_in_any_letter_case():
    operand = Operand((64, 64), "float16")

    def works(op_type):
        sides = {"inputs": (operand, operand), "outputs": (operand,)}
        return translate(Row(op_type=op_type, **sides, duration_us=1, attrs={}, cells={}))

    for name in ("Add", "MatMulV3", "ReduceSumD", "FusionOp_MatMul_Add"):
        assert works(name) == works(name.upper()) == works(name.lower()) != ()


def test_any_shapes_are_timed_or_left_out():
    rng, chip, timed = random.Random(0), load_chip("910B3"), 0
    names = ["MatMul", "Conv2D", "DepthwiseConv2D", "Add", "SoftmaxV2", "ReduceSum", "GroupNorm"]
    names += ["TransData", "Tile", "MaxPool", "MHA", "FusionOp_Conv2D_BNTrainingReduce", "_"]
    odd_attrs = [{}, {}, {"dim": 9}, {"perm": 5}, {"num_groups": math.inf}]

    def operand():
        shape = rng.choices([0, 1, 3, 16, 64, 1000], [1, 9, 5, 20, 9, 2], k=rng.randrange(6))
        return Operand(tuple(shape), rng.choice(["float16", "float16", "int8", "int64", ""]))

    for _ in range(1000):
        x = operand()
        inputs, outputs = (x, rng.choice([x, operand()])), (rng.choice([x, operand()]),)
        fields = {"op_type": rng.choice(names), "attrs": rng.choice(odd_attrs), "cells": {}}
        if works := translate(Row(inputs=inputs, outputs=outputs, duration_us=1, **fields)):
            case = Case(name="", group="", chip=chip, measured_us=1, launches=in_model(*works))
            assert 0 < Fitted(chip.timing, {}).predict([case])[0] < math.inf
            timed += 1
    assert timed > 200


def test_a_fit_finds_a_slower_memory_and_predicts_other_shapes(blank, tmp_path):
    true_chip, capture, fitted = (tmp_path / name for name in ("true.toml", "k.csv", "fit.toml"))
    timing = structs.replace(load_chip("910B3").timing, memory_efficiency=0.4)
    true_chip.write_text(tomli_w.dumps({"extends": "910B3", "timing": msgspec.to_builtins(timing)}))

    def time_ms(chip, n, k):
        return blank.json(f"profile matmul 16x{k} {k}x{n} --no-advice --chip {chip}")["time_ms"]

    rows = [ROWS[2]]
    for n, k in [(n, k) for n in (2048, 5120, 8192) for k in (1024, 3072, 7168)]:
        shapes = [f'"16,{k};{k},{n}"', "FLOAT16;FLOAT16", f'"16,{n}"', "FLOAT16"]
        rows += [["1", "mm", "MatMulV3", time_ms(true_chip, n, k) * 1e3, *shapes]] * 2
    capture.write_text(as_csv(rows))
    result = blank.json(f"calibrate {capture} --chip 910B3 --output {fitted}")
    assert (result["rows"], result["kernels"]) == (19, 9)
    assert result["skipped"] == {"hcom_allReduce_": 1}
    assert result["before"]["median_percent"] > 30 > 3 > result["after"]["median_percent"]
    assert load_chip(str(fitted)).timing.memory_efficiency == pytest.approx(0.4, 0.05)
    assert time_ms(fitted, 6000, 6000) == pytest.approx(time_ms(true_chip, 6000, 6000), 0.05)
    assert blank.json(f"profile matmul --chip {fitted}")["notes"] == []
    assert "memory_efficiency" in blank.ok(f"calibrate {capture} --chip 910B3")


def test_kernels_that_wait_for_memory_leave_the_cube_as_it_was(blank, tmp_path):
    sizes = [(4096, 4096, 41), (4096, 8192, 77), (2048, 4096, 23), (8192, 8192, 148)]
    rows = [
        ["1", "mm", "MatMulV3", time_us, f"16,{k};{k},{n}", "FLOAT16", f"16,{n}", "FLOAT16"]
        for k, n, time_us in [*sizes, (4096, 6144, 58)]
    ]
    (tmp_path / "k.csv").write_text(as_csv(rows))
    timing = blank.json(f"calibrate {tmp_path}/k.csv --chip 910B3")["timing"]
    before = load_chip("910B3").timing
    assert timing["memory_efficiency"] < 0.85 * before.memory_efficiency
    assert timing["cube_efficiency"] == pytest.approx(before.cube_efficiency, rel=0.05)


def test_a_chip_file_of_the_first_release_still_opens():
    chip = load_chip(str(FIXTURES / "formats" / "calibrated-chip-1.toml"))
    assert (chip.name, chip.timing.measured_on) == ("910B3", ("910B3",))
    assert chip.timing.memory_efficiency < load_chip("910B3").timing.memory_efficiency


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("{csv} --chip 910B3", "needs 5"),
        ("{csv}", "--chip"),
        ("{csv} --chip 910B3 --output {csv}", "overwritten"),
        ("{csv} --chip 910B3 --output {csv}.txt", ".toml"),
        ("missing.csv --chip 910B3", "Cannot read"),
    ],
)
def test_bad_use_is_refused(blank, tmp_path, arguments, said):
    path = tmp_path / "k.csv"
    path.write_text(as_csv(ROWS))
    assert said in blank.fails(2, f"calibrate {arguments.format(csv=path)}")["message"]
