"""What serving and training frameworks add to their kernels' cost: `state/frameworks.toml`."""

from functools import cache

from msgspec import Struct

from npucli.catalog.toml import read_shipped


class ServingOverheads(Struct, frozen=True, kw_only=True):
    """Of vLLM on Ascend. They hold for every model and chip."""

    # The host's work between two steps: for the step, each request in it, and each prompt.
    step_us: float
    sequence_us: float
    prompt_us: float
    # The device's pause between two kernels.
    gap_us: float
    # Outside a captured graph, the host's time to launch a block, a block of experts, and a
    # collective. The device works meanwhile.
    block_dispatch_us: float
    experts_dispatch_us: float
    collective_dispatch_us: float
    # What each request adds to launching an attention block, which is told every length.
    length_dispatch_us: float
    # From a client to the scheduler and back: HTTP, the tokeniser, the queues between processes.
    request_us: float
    # What the runtime and the captured graphs hold on each device.
    reserved_bytes: float


class TrainingOverheads(Struct, frozen=True, kw_only=True):
    """Of Megatron-style training on Ascend. They hold for every model and chip."""

    # A kernel's time inside a training step, over that of the same work alone.
    product_factor: float
    attention_factor: float
    vector_factor: float
    # Of the collectives inside a layer, the time that no compute hides.
    exposed_share: float
    # The device's idle time for each block and micro-batch.
    block_us: float
    # How much a stage's time varies, as a share of it. A pipeline waits for its slowest.
    stage_jitter: float


class Frameworks(Struct, frozen=True):
    serving: ServingOverheads
    training: TrainingOverheads


@cache
def load_frameworks() -> Frameworks:
    return read_shipped("frameworks.toml", Frameworks)
