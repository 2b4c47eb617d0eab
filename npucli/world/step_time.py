"""How fast a job's steps go: each waits for the slowest rank, and then for an all-reduce."""

from msgspec.structs import replace

from npucli.catalog.chips import Chip
from npucli.interconnect import Fabric, Network, exchange
from npucli.world import fabric, jobs
from npucli.world.state import Job
from npucli.world.world import World

# Of a rank's memory, what a step exchanges unless the job says. Training with Adam keeps 16 bytes
# a weight, of which the gradient is 2. The figure for serving is ours.
_EXCHANGED_SHARE = {"train": 1 / 8, "infer": 1 / 256}
# A job that only says how fast it steps is taken to compute for at least half of that time.
_MOST_OF_A_STEP = 0.5


def step_rate(world: World, job: Job) -> float:
    """Steps a second. The job's own rate is that of sound chips and links."""
    spec, placements = job.spec, job.placements
    slowdown = 1 / min(placement.speed for placement in placements)
    link_rate = min(placement.link_rate for placement in placements)
    shares = {
        "port_share": min(placement.port_share for placement in placements),
        "uplink_share": min(placement.uplink_share for placement in placements),
        "plane_share": fabric.plane_share(world, (placement.node for placement in placements)),
    }
    if min(link_rate, *shares.values()) < 1:
        first = world.node(placements[0].node)
        chip, size, ranks = first.definition.chip, spec.exchange_bytes, len(spec.devices)
        if size is None:
            size = int(jobs.rank_bytes(first, spec, spec.devices[0]) * _EXCHANGED_SHARE[spec.kind])
        sound = fabric.network(world, job.nodes)
        now = replace(sound, **shares)
        rated = all_reduce_us(chip, ranks, size, sound) / 1e6 * spec.steps_per_s
        slow = all_reduce_us(chip, ranks, size, now, link_rate) / 1e6 * spec.steps_per_s
        scale = min(1, _MOST_OF_A_STEP / rated) if spec.exchange_bytes is None else 1
        slowdown += (slow - rated) * scale
    return spec.with_checkpoints(spec.steps_per_s / slowdown)


def all_reduce_us(
    chip: Chip, ranks: int, size_bytes: int, network: Network, link_rate: float = 1.0
) -> float:
    """`ranks` are those of each node, whose own links run at `link_rate` of their rating."""
    rated = Fabric.typical(chip, ranks)
    inside = Fabric(
        {pair: gb_s * link_rate for pair, gb_s in rated.direct.items()},
        tuple(gb_s * link_rate for gb_s in rated.port_gb_s),
    )
    return exchange("all_reduce", size_bytes, chip, inside, network=network).time_us
