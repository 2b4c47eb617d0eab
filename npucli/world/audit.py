"""The invariants of a world, checked from what it stores."""

from collections.abc import Iterator

from npucli.node.health import summarise
from npucli.node.node import Node
from npucli.sip import audit
from npucli.world import registry
from npucli.world.world import World


def problems_of(world: World) -> Iterator[str]:
    # A world that was just migrated has its first settling still to come.
    is_at_rest = (world.queue.next_due() or world.now_us + 1) > world.now_us
    for row in world.rows():
        node, where = world.node(row.number), f"{row.name} " * (world.node_count > 1)
        for problem in (*audit.problems(node.sip), *_job_problems(world, node)):
            yield where + problem
        if is_at_rest and summarise(node, row) != row:
            yield f"the summary of {row.name} is out of date"
    for handle in world.tables.contents.orphans():
        yield f"bytes are stored for buffer {handle}, which does not exist"


def _job_problems(world: World, node: Node) -> Iterator[str]:
    placed = {job.on(node.number).process for job in registry.live_jobs(world, node)}
    if placed != {process.number for process in node.sip.state.processes if process.kind == "job"}:
        yield "its live jobs do not match its processes"
