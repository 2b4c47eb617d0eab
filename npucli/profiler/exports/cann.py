"""Our kernels as CANN's profiler would record them: its names, its rows and its tables."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count

from msgspec import Struct

from npucli.compiler.layouts import stored_shape
from npucli.profiler.exports.tracks import kernel_spans
from npucli.profiler.report import Operator, Profile, Rank, TensorInfo
from npucli.text import spreadsheet_cell
from npucli.world.clock import MANUAL_EPOCH_US

Row = dict[str, str | int]

# What the profiler writes for a task that belongs to no loaded model.
NO_MODEL = 4294967295
STREAMS = {"cube": 0, "vector": 1, "aicpu": 2, "link": 3}
# Where CANN's name for a kernel is not ONNX's.
_TYPES = {
    "Attention": "FusedInferAttentionScore",
    "AveragePool": "AvgPool",
    "Clip": "ClipByValue",
    "Concat": "ConcatD",
    "ConvTranspose": "Conv2DTranspose",
    "Div": "RealDiv",
    "Expand": "BroadcastTo",
    "Gather": "GatherV2",
    "Gemm": "MatMulV2",
    "GlobalAveragePool": "ReduceMean",
    "GlobalMaxPool": "ReduceMax",
    "GroupNormalization": "GroupNorm",
    "LayerNormalization": "LayerNormV3",
    "LogSoftmax": "LogSoftmaxV2",
    "MatMul": "MatMulV2",
    "MatMulInteger": "QuantBatchMatmulV3",
    "Max": "Maximum",
    "Min": "Minimum",
    "QLinearMatMul": "QuantBatchMatmulV3",
    "RMSNormalization": "RmsNorm",
    "Softmax": "SoftmaxV2",
    "SwiGLU": "SwiGlu",
    "Where": "SelectV2",
    "AllGather": "hcom_allGather_",
    "AllReduce": "hcom_allReduce_",
}
_DTYPES = {"float32": "FLOAT", "float64": "DOUBLE", "bfloat16": "DT_BF16"}
# msprof's headers for the columns that torch_npu renames.
_SUMMARY_HEADERS = {
    "Name": "Op Name",
    "Type": "OP Type",
    "Accelerator Core": "Task Type",
    "Start Time(us)": "Task Start Time(us)",
    "Duration(us)": "Task Duration(us)",
    "Wait Time(us)": "Task Wait Time(us)",
    "Block Dim": "Block Num",
    "Mix Block Dim": "Mix Block Num",
}


class Task(Struct, frozen=True, kw_only=True):
    id: int
    op: Operator
    name: str
    type: str
    core: str
    stream: int
    # From the start of the run.
    start_ns: int
    end_ns: int
    # Since the device's last task ended.
    wait_ns: int


def micros(time_ns: int) -> str:
    return f"{time_ns // 1000}.{time_ns % 1000:03}"


def timestamp(time_ns: int) -> str:
    """Real captures count from 1970. Ours start with the manual clock, so that they repeat."""
    return micros(MANUAL_EPOCH_US * 1000 + time_ns)


def tasks(profile: Profile, rank: int) -> list[Task]:
    """What ran on one device. A fallback runs on the host, and shows as a wait."""
    found: list[Task] = []
    free_ns, collectives = 0, count()
    for lane, span in kernel_spans(profile):
        op = profile.operators[span.operator]
        if op.rank != rank or op.unit not in STREAMS:
            continue
        kind = _type(op)
        task = Task(
            id=len(found),
            op=op,
            # Tools pair the ranks' collectives by these numbered names.
            name=f"{kind}_0_{next(collectives)}_1" if op.unit == "link" else op.name,
            type=kind,
            core=_core(op, profile.ranks[rank]),
            # A stream runs one task at a time, so the AI CPU's further lanes get their own.
            stream=max(STREAMS.values()) + lane if lane else STREAMS[op.unit],
            start_ns=span.start_ns,
            end_ns=span.end_ns,
            wait_ns=max(0, span.start_ns - free_ns),
        )
        found.append(task)
        free_ns = max(free_ns, span.end_ns)
    return found


def _type(op: Operator) -> str:
    first, *fused = op.type.split("+")
    name = _TYPES.get(first, first)
    shapes = [tensor.shape for tensor in op.inputs]
    if first == "Conv" and shapes[1:]:
        # Weights are output channels, a group's input channels, then the window.
        is_depthwise = shapes[1][1:2] == (1,) != shapes[0][1:2]
        name = "Conv3D" if len(shapes[0]) > 4 else "DepthwiseConv2D" if is_depthwise else "Conv2D"
    elif first == "MatMul" and shapes[1:] and len(shapes[1]) > 2:
        name = "BatchMatMulV2"
    # Huawei's tools tell a kernel's class by the start of its type.
    return "_".join([name, *(_TYPES.get(part, part) for part in fused)])


def _core(op: Operator, rank: Rank) -> str:
    if op.unit in ("aicpu", "link"):
        return "AI_CPU" if op.unit == "aicpu" else "HCCL"
    if not rank.vector_cores:
        return "AI_CORE"
    if op.unit == "vector":
        return "AI_VECTOR_CORE"
    return "MIX_AIC" if op.pipes_ms.get("vector") or op.pipes_ms.get("mte3") else "AI_CORE"


def _tensors(side: str, tensors: Sequence[TensorInfo]) -> Row:
    """Shapes are as they are stored, padding included."""
    shapes, formats = [], []
    for tensor in tensors:
        shape, layout = tensor.shape, "ND"
        if tensor.layout == "NC1HWC0" and len(shape) == 4:
            shape, layout = stored_shape(shape, "NC1HWC0"), tensor.layout
        elif tensor.layout == "FRACTAL_NZ" and len(shape) >= 2:
            shape, layout = stored_shape(shape, "FRACTAL_NZ"), tensor.layout
        shapes.append(",".join(map(str, shape)))
        formats.append(layout)
    dtypes = (_DTYPES.get(tensor.dtype, tensor.dtype.upper()) for tensor in tensors)
    cells: Row = {
        f"{side} Shapes": '"' + ";".join(shapes) + '"',
        f"{side} Data Types": spreadsheet_cell(";".join(dtypes)),
        f"{side} Formats": ";".join(formats),
    }
    return cells if tensors else dict.fromkeys(cells, "N/A")


def _counters(task: Task, rank: Rank) -> Row:
    """The PipeUtilization columns. We model no instruction cache, so its miss rates are 0."""
    op = task.op
    duration_us = (task.end_ns - task.start_ns) / 1e3
    core_us = max(0.0, duration_us - op.launch_ms * 1e3) if op.unit in ("cube", "vector") else 0.0
    busy = {pipe: min(time_ms * 1e3, core_us) for pipe, time_ms in op.pipes_ms.items()}

    def core(time: str, prefix: str, cores: int, **pipes: str) -> Row:
        time_us = core_us if cores else 0.0
        cells: Row = {
            f"{time}(us)": f"{time_us:.3f}",
            f"{prefix}total_cycles": round(time_us * rank.clock_mhz * cores),
        }
        for column, pipe in pipes.items():
            pipe_us = busy.get(pipe, 0.0) if time_us else 0.0
            cells[f"{prefix}{column}_time(us)"] = f"{pipe_us:.3f}"
            cells[f"{prefix}{column}_ratio"] = f"{pipe_us / (time_us or 1):.3f}"
        return cells | {f"{prefix}icache_miss_rate": 0}

    cubes = op.cores if task.core in ("AI_CORE", "MIX_AIC") else 0
    occupancy = {
        "cube_utilization(%)": f"{100 * core_us * cubes / rank.cores / (duration_us or 1):.3f}"
    }
    loads = {"scalar": "scalar", "mte1": "mte1", "mte2": "mte2"}
    if not rank.vector_cores:
        arithmetic = max(busy.get("cube", 0), busy.get("vector", 0))
        bound = busy.get("mte2", 0) / arithmetic if arithmetic else 0
        cells = core("aicore_time", "", cubes, vec="vector", mac="cube", **loads, mte3="mte3")
        return {**cells, "memory_bound": f"{bound:.3f}", **occupancy}
    vectors = op.cores if task.core == "AI_VECTOR_CORE" else _mixed_cores(task, rank)
    # In a mixed kernel the set-up and the loads are counted on the cube's side.
    own = {pipe: pipe if op.unit == "vector" else "" for pipe in ("scalar", "mte2")}
    return {
        **core("aicore_time", "aic_", cubes, mac="cube", **loads, fixpipe="fixpipe"),
        **core("aiv_time", "aiv_", vectors, vec="vector", **own, mte3="mte3"),
        **occupancy,
    }


def _mixed_cores(task: Task, rank: Rank) -> int:
    return task.op.cores * rank.vector_cores // rank.cores if task.core == "MIX_AIC" else 0


def kernel_row(task: Task, rank: Rank, device: int) -> Row:
    """A line of kernel_details.csv. Chips with one kind of core have fewer columns."""
    op = task.op
    row: Row = {
        "Step Id": 1,
        "Device_id": device,
        "Model ID": NO_MODEL,
        "Task ID": task.id,
        "Stream ID": task.stream,
        "Name": spreadsheet_cell(task.name),
        "Type": spreadsheet_cell(task.type),
        "OP State": "static",
        "Accelerator Core": task.core,
        # The tab keeps a spreadsheet from rounding it.
        "Start Time(us)": timestamp(task.start_ns) + "\t",
        "Duration(us)": micros(task.end_ns - task.start_ns),
        "Wait Time(us)": micros(task.wait_ns),
        "Block Dim": op.cores,
        "Mix Block Dim": _mixed_cores(task, rank),
        "HF32 Eligible": "NO",
        **_tensors("Input", op.inputs),
        **_tensors("Output", op.outputs),
        "Context ID": 0 if task.core == "MIX_AIC" else "N/A",
        **_counters(task, rank),
    }
    for header in () if rank.vector_cores else ("Device_id", "Mix Block Dim", "Context ID"):
        del row[header]
    return row


def summary_row(row: Row, device: int) -> Row:
    """The same kernel as a line of op_summary.csv."""
    cells = {_SUMMARY_HEADERS.get(header, header): cell for header, cell in row.items()}
    del cells["Step Id"]
    return {"Device_id": device, **cells}


def statistic_rows(every: Iterable[Task]) -> Iterator[Row]:
    times: dict[tuple[str, str], list[int]] = defaultdict(list)
    for task in every:
        if task.op.unit != "link":
            times[task.type, task.core].append(task.end_ns - task.start_ns)
    total_ns = sum(map(sum, times.values())) or 1
    for (kind, core), own in sorted(times.items(), key=lambda item: -sum(item[1])):
        yield {
            "OP Type": spreadsheet_cell(kind),
            "Core Type": core,
            "Count": len(own),
            "Total Time(us)": micros(sum(own)),
            "Min Time(us)": micros(min(own)),
            "Avg Time(us)": micros(round(sum(own) / len(own))),
            "Max Time(us)": micros(max(own)),
            "Ratio(%)": f"{100 * sum(own) / total_ns:.3f}",
        }
