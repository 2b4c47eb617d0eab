"""A chip's definition: its cores and buffers, and the board that it sits on."""

from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import fields, replace

from npucli.catalog.boards import Board, Power, Thermal

Count = Annotated[int, Meta(ge=1, le=1024)]
Positive = Annotated[float, Meta(gt=0)]
Bytes = Annotated[int, Meta(ge=1, le=1 << 44)]
Rate = Annotated[float, Meta(ge=0.01, le=1e6)]
Cost = Annotated[float, Meta(ge=0, le=1e6)]
Share = Annotated[float, Meta(ge=0.001, le=1)]
Measured = Literal["matmul", "conv", "attention", "vector", "collective", "models"]
SpreadKind = Literal[Measured, "short_matmul"]

# People name a generation, and mean the chip of its usual server.
_GENERATIONS = {"A2": "910B3", "A3": "910_9392"}
# `npu calibrate` has always written these.
_OF_A_WHOLE_FIT = ("launch_us", "handoff_us", "link_sync_us", "measured", "measured_on")


class Cores(Struct, frozen=True, kw_only=True):
    ai_cores: Count
    # Separate vector cores. With none, each AI core's own vector unit does that work.
    vector_cores: Annotated[int, Meta(ge=0, le=1024)]
    ai_cpus: Count
    clock_mhz: Annotated[int, Meta(ge=1, le=100_000)]
    idle_clock_mhz: Annotated[int, Meta(ge=1, le=100_000)]
    # What the cube multiplies in one cycle, as m, k, n.
    cube_fp16: tuple[Count, Count, Count]
    cube_int8: tuple[Count, Count, Count]
    vector_lanes_fp16: Count
    # Kernels that auxiliary microcode can enable on this chip.
    features: tuple[str, ...] = ()


class Buffers(Struct, frozen=True, kw_only=True):
    """On-chip memory: of one core, but for the shared L2."""

    l0a_bytes: Bytes
    l0b_bytes: Bytes
    l0c_bytes: Bytes
    l1_bytes: Bytes
    ub_bytes: Bytes
    l2_bytes: Bytes


class Memory(Struct, frozen=True, kw_only=True):
    kind: Literal["HBM", "DDR"]
    capacity_bytes: Bytes
    # What the device's own system holds while nothing runs.
    system_bytes: Annotated[int, Meta(ge=0)]
    bandwidth_gb_s: Positive
    clock_mhz: Annotated[int, Meta(ge=0)]


class Links(Struct, frozen=True, kw_only=True):
    """Bandwidths in one direction."""

    pcie_gb_s: Positive
    hccs_links: Annotated[int, Meta(ge=0, le=64)] = 0
    hccs_link_gb_s: Annotated[float, Meta(ge=0)] = 0
    # Between the two dies of one card.
    sio_gb_s: Annotated[float, Meta(ge=0)] = 0
    network_port: bool = False
    # Of that RoCE port: 200 Gb/s.
    network_gb_s: Positive = 25


class Pipes(Struct, frozen=True, kw_only=True):
    """How one core is wired. Rates are bytes a cycle; the defaults are CANN's for a 910."""

    gm_to_l1: Rate = 110
    gm_to_ub: Rate = 110
    ub_to_gm: Rate = 64
    l1_to_l0a: Rate = 512
    l1_to_l0b: Rate = 256
    l0c_out: Rate = 256
    # The cube and the vector units are separate cores, and results leave the cube by FixPipe.
    fixpipe: bool = False
    # Of the fp16 rate. A cube without fp32 leaves such products to the vector unit's 64 lanes.
    cube_fp32_rate: Share = 1 / 64
    # An image's three channels are padded to this many, under windows of up to 7 x 7.
    image_channels: Count = 16
    # Convolutions split evenly, over a number of cores that is a power of two.
    conv_cores_power_of_two: bool = False


class Spread(Struct, frozen=True):
    """Eight in ten left-out measurements took from `low` to `high` times their prediction."""

    kind: SpreadKind
    low: Positive
    high: Positive


class Timing(Struct, frozen=True, kw_only=True):
    """What `npu calibrate` fits. The defaults are where a fit starts."""

    # From dispatch to the end of an empty kernel, and what each cube or vector core adds.
    launch_us: Cost = 1.0
    cube_start_us: Cost = 0.06
    vector_start_us: Cost = 0.06
    # What each core adds on top in a vector kernel that works out rows or strides.
    indexing_start_us: Cost = 0.06
    # Scalar work before the first load.
    cube_setup_us: Cost = 1.5
    attention_setup_us: Cost = 10
    # On top, for a matrix product that is too large to be a single tile.
    matmul_setup_us: Cost = 0
    # From the end of a load to its data being usable.
    latency_us: Cost = 0.3
    # What a transfer, and each contiguous run in it, holds the pipe for.
    transfer_cycles: Cost = 60
    burst_cycles: Cost = 2
    # Sustained, as a share of the memory's rated bandwidth.
    memory_efficiency: Share = 0.82
    # Of that, for an operand that several cores miss at once, and for a paged cache's blocks.
    shared_miss_efficiency: Share = 0.8
    paged_efficiency: Share = 0.9
    # What L2 sustains of all the cores' `gm_to_l1` together, and the share that holds tensors.
    l2_efficiency: Share = 0.75
    l2_usable: Share = 0.8
    # Of L2's rate, for a matrix whose rows lie a multiple of 32 KiB apart and so share banks.
    aliased_efficiency: Share = 0.8
    # What each 512 bytes along such rows hold a core's port for, as all cores queue at one bank.
    aliased_line_cycles: Cost = 0
    # How much faster memory gives a matrix whose rows are a power of two long, from 2 KiB up.
    even_pitch_gain: Rate = 1
    # Of L2's rate, for a vector kernel.
    stream_l2_efficiency: Share = 1
    # The share of the hits' time that does not hide behind the misses.
    stream_hit_exposure: Share = 1
    product_hit_exposure: Share = 1
    cube_efficiency: Share = 0.92
    # Of that, for a depthwise convolution.
    depthwise_efficiency: Share = 1
    # Of the cube's rate and of the loads', for a matrix product with a side of 1024 or less.
    narrow_cube_efficiency: Share = 1
    narrow_load_efficiency: Share = 1
    # L1 to L0A, while unfolding a convolution's windows.
    img2col_bytes_per_cycle: Rate = 256
    vector_efficiency: Share = 0.6
    # Of that, for an activation in a product's kernel, and for scaling its int8 sums by row.
    epilogue_efficiency: Share = 1
    rescale_efficiency: Share = 1
    # In simple vector instructions: an exp or divide, a reduction, a transposition of single
    # elements, a pool's tap, and all that fused attention does to one score.
    special_passes: Cost = 3
    reduce_passes: Cost = 3
    shuffle_passes: Cost = 8
    pool_passes: Cost = 2
    score_passes: Cost = 8
    # Scalar work for a row that ends in mid-block, and for a row of attention.
    ragged_row_cycles: Cost = 100
    attention_row_cycles: Cost = 60
    # Passing a tile between the cube and the vector unit.
    handoff_us: Cost = 0.2
    # Collectives: the share of a link's rating that they get, and meeting one peer.
    link_efficiency: Share = 0.7
    link_sync_us: Cost = 5
    # The kinds of kernel that these figures were fitted to, and the chips that ran them.
    measured: tuple[Measured, ...] = ()
    measured_on: tuple[str, ...] = ()
    spreads: tuple[Spread, ...] = ()

    def unmeasured(self) -> "Timing":
        """The same figures, lent to a chip that nothing is known of."""
        return replace(self, measured=(), measured_on=(), spreads=())


class Chip(Struct, frozen=True, kw_only=True):
    name: Annotated[str, Meta(min_length=1, max_length=32)]
    # Chips of one family take the same firmware.
    family: str
    # What whoever names this chip should be told.
    note: str = ""
    cores: Cores
    buffers: Buffers
    memory: Memory
    links: Links
    power: Power
    thermal: Thermal
    board: Board
    pipes: Pipes = Pipes()
    timing: Timing = Timing()


def load_chip(name: str) -> Chip:
    """Read a shipped chip (`910B3`, `Ascend910B3`, `A2`) or a user's TOML file."""
    from npucli.catalog.shipped import is_path, locate
    from npucli.catalog.toml import Document

    if not is_path(name) and name.strip().lower().startswith("ascend"):
        name = name.strip()[len("ascend") :].strip()
    name = _GENERATIONS.get(name.strip().upper(), name)
    document = Document.open(locate("chips", name, "chip"))
    chip = document.decode(Chip, folder="chips")
    own = document.table.get("timing", {})
    if all(key in own for key in _OF_A_WHOLE_FIT):
        # A fit holds as a whole. One that lacks later figures must not inherit them from its base.
        absent = (field for field in fields(Timing) if field.name not in own)
        chip = replace(chip, timing=replace(chip.timing, **{f.name: f.default for f in absent}))
    return chip
