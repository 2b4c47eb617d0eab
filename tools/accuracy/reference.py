"""The published measurements as cases: ops.csv, models.csv and collectives.csv."""

import os
import re

from npucli.catalog.chips import Chip, load_chip
from npucli.compiler import zoo
from npucli.compiler.kernels import Kernel
from npucli.compiler.pipeline import compile_graph
from npucli.ops.work import Collective, Conv, MatMul, Move, Passes, Vector, Work, itemsize
from npucli.profiler.calibration.cases import Case, alone, group_of, in_model, looped, whole_model
from npucli.profiler.calibration.table import Operand, Row, read_cells, read_rows
from npucli.profiler.calibration.translate import translate

_CHIPS = {"Ascend910B-24core": "910B2", "Ascend910B-gen1": "910B"}
_COLUMNS = ("dataset", "chip", "family", "timing", "flags", "flops", "bytes")
_UNSCORED_FAMILIES = ("training", "other")
_UNSCORED_FLAGS = {"noisy", "host_floor", "flops_unknown"}
_CUBE_FAMILIES = ("matmul", "matmul_int8", "attention", "conv", "conv_dw")
# The GEMM loop of aiconfigurator rotates through this many sets of weights.
_WEIGHT_SETS = 6
# Its int8 loop takes longer for each row and each core that quantises, whatever the rows' length.
_ROWS_PER_QUANTISING_CORE = 4
_MAX_BATCH = 64
_MODEL_FAMILIES = ("resnet", "alexnet", "vgg", "inception", "mobilenet", "bert", "vit")
# The width of BERT-base, and the vocabulary that its Chinese form predicts.
_BERT_WIDTH, _CHINESE_VOCABULARY = 768, 21128


def operator_cases(folder: str) -> tuple[list[Case], int]:
    """The scored rows of ops.csv, and how many of them we have no operator for."""
    chips: dict[str, Chip] = {}
    cases, untranslated = [], 0
    for row in read_rows(os.path.join(folder, "ops.csv"), _COLUMNS):
        cells = row.cells
        flags = set(re.findall(r"\w+", cells["flags"]))
        if cells["family"] in _UNSCORED_FAMILIES or flags & _UNSCORED_FLAGS or not cells["bytes"]:
            continue
        name = _CHIPS.get(cells["chip"], cells["chip"])
        if name not in chips:
            chips[name] = load_chip(name)
        if works := translate(row):
            cases.append(_case(row, works, chips[name]))
        else:
            untranslated += 1
    return cases, untranslated


def _case(row: Row, works: tuple[Work, ...], chip: Chip) -> Case:
    work = works[0]
    cells = row.cells
    overheads: dict[str, float] = {}
    dataset, family = cells["dataset"], cells["family"]
    family = family if family in _CUBE_FAMILIES else "vector"
    if cells["timing"] == "kernel_in_model":
        launches = in_model(*works)
    elif cells["timing"] == "kernel_sum_isolated":
        if isinstance(work, Vector) and work.kind == "elementwise":
            # One call of the framework may take several kernels, which the source lists.
            counts = re.findall(r"\u00d7([0-9])", str(row.attrs.get("kernels")))
            works *= sum(map(int, counts)) or 1
        if isinstance(work, Conv):
            works = (_layout_change(row.inputs[0]), work, _layout_change(row.outputs[0]))
        launches = alone(*works)
        if isinstance(work, Conv):
            # The weights are converted too.
            overheads = {f"{dataset} {family}": 1, f"{dataset} warm indexing start": -2}
        elif isinstance(work, Vector | Move):
            # Run over and over, a kernel starts its cores sooner than inside a model.
            kind = "flat" if work.kind == "elementwise" else "indexing"
            overheads = {f"{dataset} warm {kind} start": -len(works)}
    else:
        # A replayed graph of plain products has nothing between its kernels.
        overheads = {} if family == "matmul" else {f"{dataset} {family}": 1}
        weights = row.inputs[1].nbytes if isinstance(work, MatMul) else 0
        if isinstance(work, MatMul) and "includes_dynamic_quant" in cells["flags"]:
            works = _with_dynamic_quantisation(work)
            cores = min(chip.cores.vector_cores, work.m / _ROWS_PER_QUANTISING_CORE)
            overheads[f"{dataset} quantising core"] = cores
            overheads[f"{dataset} quantised row"] = work.m / chip.cores.vector_cores
            if weights * _WEIGHT_SETS > chip.buffers.l2_bytes:
                # They stream at 1,550 GB/s, as nothing else does: packed beforehand, we suppose.
                overheads[f"{dataset} packed megabyte"] = -weights / 1e6
        launches = looped(*works, weight_bytes=weights, sets=_WEIGHT_SETS, chip=chip)
    return Case(
        name=f"{dataset} {family}",
        group=group_of(work),
        part=cells["family"] + (" fused" if "fused" in cells["flags"] and family == "conv" else ""),
        chip=chip,
        measured_us=row.duration_us,
        launches=launches,
        overheads=overheads,
        work=work,
        family=cells["family"],
        flops=float(cells["flops"] or 0),
        size_bytes=float(cells["bytes"]),
    )


def _layout_change(tensor: Operand) -> Move:
    return Move(
        kind="layout",
        elements=tensor.size,
        dtype=tensor.dtype,
        run_bytes=itemsize(tensor.dtype),
        read_bytes=tensor.nbytes,
        written_bytes=tensor.nbytes,
    )


def _with_dynamic_quantisation(work: MatMul) -> tuple[Work, ...]:
    """Scale each bf16 row to int8 first."""
    elements = work.batch * work.m * work.k
    quantise = Vector(
        kind="elementwise",
        elements=elements,
        dtype="bfloat16",
        passes=Passes(3),
        reductions=1,
        row_length=work.k,
        read_bytes=2 * elements,
        written_bytes=elements,
    )
    return quantise, work


def collective_cases(folder: str) -> list[Case]:
    """The source names no bin; all A2 chips have the same links."""
    chip, cases = load_chip("910B2"), []
    for _, cells in read_cells(os.path.join(folder, "collectives.csv")):
        size, ranks = int(cells["bytes"]), int(cells["ranks"])
        case = Case(
            name="all-reduce",
            group=f"{ranks} ranks",
            chip=chip,
            measured_us=float(cells["timeus"]),
            launches=alone(Collective(kind="all_reduce", size_bytes=size)),
            floor="all-reduce host floor",
            ranks=ranks,
            size_bytes=size * 2 * (ranks - 1) / ranks,
        )
        cases.append(case)
    return cases


def model_cases(folder: str) -> tuple[list[Case], int]:
    """The rows of models.csv up to batch 64, and how many of them we have no model for."""
    cases, missing = [], 0
    for _, cells in read_cells(os.path.join(folder, "models.csv")):
        name, batch = cells["model"], int(cells["batch"])
        if batch > _MAX_BATCH:
            continue
        if name.startswith("bert_base"):
            length = int(cells["input"].removeprefix("seq"))
            graph = zoo.build("bert-base", batch, {"input_ids": (batch, length)})
        elif name in zoo.names():
            graph = zoo.build(name, batch)
        else:
            missing += 1
            continue
        model = compile_graph(graph, load_chip(cells["chip"]))
        kernels = list(model.kernels)
        if name.endswith("_mlm"):
            kernels.append(_vocabulary_head(batch * length))
        works = [kernel.work for kernel in kernels]
        family = next(family for family in _MODEL_FAMILIES if family in name)
        case = Case(
            name=f"models on {model.chip.name}",
            group=family,
            part=family,
            chip=model.chip,
            measured_us=float(cells["latencyms"]) * 1e3,
            launches=whole_model(kernels, model.memory.on_chip),
            flops=sum(work.flops for work in works if work.unit == "cube"),
            size_bytes=sum(work.read_bytes + work.written_bytes for work in works),
        )
        cases.append(case)
    return cases, missing


def _vocabulary_head(tokens: int) -> Kernel:
    work = MatMul(
        m=tokens,
        n=_CHINESE_VOCABULARY,
        k=_BERT_WIDTH,
        dtype="float16",
        out_dtype="float16",
        read_bytes=2 * _BERT_WIDTH * (tokens + _CHINESE_VOCABULARY),
        written_bytes=2 * tokens * _CHINESE_VOCABULARY,
    )
    return Kernel("vocabulary", "MatMul", work, (), ())
