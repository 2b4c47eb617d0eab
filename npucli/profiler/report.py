"""What a profile says. Every time in it is simulated."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from npucli.compiler.prediction import Prediction
from npucli.ops.work import Unit

FORMAT_VERSION = 1

# What takes most of a kernel's time. "l1" is the way from L1 into the cube, "l2" the way from L2
# into the cores, and "latency" says that no pipe is busy even half of the time.
Bound = Literal[
    "cube", "vector", "l1", "l2", "memory", "latency", "launch", "aicpu", "host", "link"
]

# Where in a training step a script launched a kernel.
Stage = Literal["setup", "forward", "backward", "optimizer"]


# The low end and the high end.
Range = tuple[float, float]


class TensorInfo(Struct, frozen=True):
    name: str
    shape: tuple[int, ...]
    dtype: str
    layout: str

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)} {self.layout}"


class Operator(Struct, frozen=True, kw_only=True):
    """One launch."""

    name: str
    type: str
    unit: Unit
    time_ms: float
    # See `Profile.range_ms`.
    range_ms: Range | None = None
    # Of the whole chip's peak: the cube's multiply-adds, or for vector work the larger of its
    # arithmetic and its memory bandwidth.
    utilization: float
    # Its device's place in the profile's `ranks`.
    rank: int
    start_ms: float
    # Tile sizes, or a collective's algorithm.
    tiling: str | None
    cores: int
    flops: int
    # Between the cores and L2 or memory; and the part of that which reached memory.
    moved_bytes: int
    memory_bytes: int
    bandwidth_gb_s: float
    l2_hit_rate: float | None
    # These sum to 1. Movement is what the arithmetic does not hide; waiting includes the launch.
    compute_share: float
    movement_share: float
    wait_share: float
    bound: Bound
    energy_j: float
    launch_ms: float
    # The busy time of each pipe on the mean core. Pipes overlap.
    pipes_ms: Mapping[str, float]
    fallback: bool
    # Whether kernels of this kind were measured on this chip.
    measured: bool
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    # The model's nodes that were fused into it.
    fused: tuple[str, ...]
    # In a script: the part of the step, and the file and line that led to the launch.
    phase: Stage | None = None
    source: str | None = None


class Rank(Struct, frozen=True, kw_only=True):
    # None for a chip that is not in a server.
    device: int | None
    clock_mhz: int
    cores: int
    # Those that are cores of their own. With none, the AI cores do the vector work.
    vector_cores: int
    time_ms: float
    compute_ms: float
    communication_ms: float
    # The part of the communication that no compute hides.
    exposed_communication_ms: float
    peak_memory_bytes: int


class Advice(Struct, frozen=True, kw_only=True):
    """A change that was tried, by compiling and scheduling the model again."""

    code: str
    change: str
    how: str
    time_ms: float
    # In items a second.
    speedup: float


class Phase(Struct, frozen=True, kw_only=True):
    """Iterations that take the same time."""

    name: Literal["cold", "warm", "throttled"]
    iterations: int
    time_ms: float
    clock_mhz: int
    end_temperature_c: float


class Iterations(Struct, frozen=True, kw_only=True):
    count: int
    total_ms: float
    mean_ms: float
    energy_j: float
    phases: tuple[Phase, ...]


class Tuning(Struct, frozen=True, kw_only=True):
    kernels: int
    before_ms: float
    after_ms: float
    kept_in: str


class StageTime(Struct, frozen=True, kw_only=True):
    name: Stage
    kernels: int
    time_ms: float


class MemorySample(Struct, frozen=True, kw_only=True):
    rank: int
    time_ms: float
    # In tensors, and held by the caching allocator.
    allocated_bytes: int
    reserved_bytes: int


class Stall(Struct, frozen=True, kw_only=True):
    """One line of a script at which the host waited for a device."""

    operator: str
    source: str | None
    count: int
    time_ms: float
    needless: bool


class Script(Struct, frozen=True, kw_only=True):
    """What a PyTorch script's profile has beyond a model's."""

    # Whether the arithmetic was done.
    values: bool
    # The host's time to dispatch the kernels. It overlaps the device's.
    dispatch_ms: float
    # Between the host and the devices, or from device to device.
    copy_ms: float
    peak_reserved_bytes: int
    phases: tuple[StageTime, ...]
    memory: tuple[MemorySample, ...]
    fallbacks: tuple[Stall, ...]
    synchronizations: tuple[Stall, ...]


class Profile(Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    simulated: bool = True
    model: str
    chip: str
    precision: str
    level: int
    batch: int
    engine: Literal["closed-form", "events"]
    # From the first kernel's start to the last one's end, with a cold L2.
    time_ms: float
    # Where the real time is likely to lie, by the errors on left-out measurements of this family of
    # chips and these kinds of kernel. None in a report from before there were ranges.
    range_ms: Range | None = None
    throughput_per_s: float
    # Of the cubes' peak, over the whole run.
    utilization: float
    flops: int
    # Of the fullest device.
    peak_memory_bytes: int
    weight_bytes: int
    # What a device has free for it.
    capacity_bytes: int
    # Of all devices.
    energy_j: float
    power_w: float
    # The roofline of one device at its rated clock: fp16 on the cubes, and memory.
    peak_tflops: float
    peak_bandwidth_gb_s: float
    # Its lesser roofs: fp16 on the vector units, and L2.
    peak_vector_tflops: float
    peak_l2_gb_s: float
    parallel: str | None
    ranks: tuple[Rank, ...]
    operators: tuple[Operator, ...]
    advice: tuple[Advice, ...] = ()
    iterations: Iterations | None = None
    tuning: Tuning | None = None
    # Of If and Loop, on the inputs given or sampled.
    prediction: Prediction | None = None
    notes: tuple[str, ...] = ()
    script: Script | None = None

    @property
    def fits(self) -> bool:
        return self.peak_memory_bytes <= self.capacity_bytes


class Comparison(Struct, frozen=True):
    """Several chips or batch sizes."""

    profiles: tuple[Profile, ...]
