"""What a run tells of itself."""

from msgspec import Struct

from npucli.compiler.prediction import Prediction
from npucli.runtime.overflow import Overflow


class Output(Struct, frozen=True):
    name: str
    shape: tuple[int, ...]
    dtype: str


class Fallback(Struct, frozen=True):
    operator: str
    type: str
    time_ms: float


class TraceStep(Struct, frozen=True):
    layer: str
    detail: str


class RunReport(Struct, frozen=True, kw_only=True):
    model: str
    chip: str
    devices: list[int]
    # How several devices shared the work: "data" or "weights".
    parallel: str | None
    # Simulated, from the first kernel's start to the last one's end.
    time_ms: float
    # Simulated: inputs to the device, and outputs back.
    host_copy_ms: float
    # The simulator's own.
    wall_ms: float
    launches: int
    # On the device that holds most: weights and arena.
    memory_bytes: int
    outputs: list[Output]
    overflow: Overflow | None
    fallbacks: list[Fallback]
    cache_hits: int
    # The kernels that ran again after a soft error.
    replayed: list[str]
    # The kernel at which a checkpoint let the run begin.
    resumed_at: str | None
    trace: list[TraceStep] | None
    # Of If and Loop. None if the run had no such decision.
    prediction: Prediction | None = None
    # How many requests ran together in it.
    requests: int = 1
    # How often the executor's model has been through the compiler's passes.
    compilations: int = 1
