"""How fast a job's steps go: each waits for the slowest rank, and then for an all-reduce."""

from npucli.catalog.chips import Chip
from npucli.interconnect import Fabric, Network, exchange
from npucli.world import jobs
from npucli.world.state import Job, JobSpec
from npucli.world.world import World

# Of a rank's memory, what a step exchanges unless the job says. Training with Adam keeps 16 bytes
# a weight, of which the gradient is 2. The figure for serving is ours.
_EXCHANGED_SHARE = {"train": 1 / 8, "infer": 1 / 256}
# A job that only says how fast it steps is taken to compute for at least half of that time.
_MOST_OF_A_STEP = 0.5


def step_rate(world: World, job: Job) -> float:
    """Steps a second. The job's own rate is that of sound chips and links."""
    spec = job.spec
    slowdown = 1 / min(placement.speed for placement in job.placements)
    if (link_rate := min(placement.link_rate for placement in job.placements)) < 1:
        first = world.node(job.nodes[0])
        chip, size = first.definition.chip, spec.exchange_bytes
        if size is None:
            size = int(jobs.rank_bytes(first, spec, spec.devices[0]) * _EXCHANGED_SHARE[spec.kind])
        rated, slow = (_exchange_steps(spec, chip, size, rate) for rate in (1.0, link_rate))
        scale = min(1, _MOST_OF_A_STEP / rated) if spec.exchange_bytes is None else 1
        slowdown += (slow - rated) * scale
    return spec.steps_per_s / slowdown


def _exchange_steps(spec: JobSpec, chip: Chip, size_bytes: int, link_rate: float) -> float:
    """The time of one all-reduce, in steps of the job's own length."""
    rated = Fabric.typical(chip, len(spec.devices))
    fabric = Fabric(
        {pair: gb_s * link_rate for pair, gb_s in rated.direct.items()},
        tuple(gb_s * link_rate for gb_s in rated.port_gb_s),
    )
    network = Network(spec.nodes, port_share=link_rate)
    time_us = exchange("all_reduce", size_bytes, chip, fabric, network=network).time_us
    return time_us / 1e6 * spec.steps_per_s
