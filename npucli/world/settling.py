"""Working out all that follows at one instant, from what has changed and what is due."""

from npucli.node import repairs
from npucli.node.node import Node
from npucli.sip import polling
from npucli.store.documents import WORLD
from npucli.world import causes, fabric, progress, registry, scheduler
from npucli.world.state import Job
from npucli.world.world import World

# Far more rounds than any chain of consequences takes.
_MOST_ROUNDS = 100


def settle(world: World) -> None:
    nodes: set[int] = set()
    jobs: set[int] = set()
    due_tickets: list[int] = []
    for _ in range(_MOST_ROUNDS):
        _round(world, nodes, jobs, due_tickets)
        # A technician and the scheduler see the nodes at rest.
        while due_tickets and not world.touched_nodes:
            from npucli.world import tickets

            tickets.update(world, due_tickets.pop(0))
        if not world.touched_nodes:
            scheduler.update(world, jobs, nodes)
        if not world.touched_nodes:
            break
    else:
        raise AssertionError("the simulation does not come to rest")
    _rest(
        world,
        [world.node(number) for number in sorted(nodes)],
        [registry.job(world, number) for number in sorted(jobs) if registry.has_job(world, number)],
    )


def _round(world: World, all_nodes: set[int], all_jobs: set[int], due_tickets: list[int]) -> None:
    """Causes act on hardware, that on sip, sip on jobs, and jobs on the hardware again."""
    due_causes: dict[int, list[int]] = {}
    for kind, node_number, number in world.queue.take_due(world.now_us):
        if kind == "job":
            world.touched_jobs.add(number)
        elif kind == "ticket":
            due_tickets.append(number)
        else:
            world.touch(node_number)
        if kind == "cause":
            due_causes.setdefault(node_number, []).append(number)
    changed = set(world.touched_nodes)
    for node in map(world.node, sorted(changed)):
        repairs.update(node)
        causes.update(world, node, sorted(due_causes.get(node.number, ())))
        polling.poll(node.sip)
        world.touched_jobs.update(registry.roster(node).live)
    fabric.wake_neighbours(world, changed)
    for job in [registry.job(world, number) for number in sorted(world.touched_jobs)]:
        if job.is_live:
            progress.update(world, job, changed)
    all_nodes |= world.touched_nodes
    all_jobs |= world.touched_jobs
    world.touched_jobs.clear()
    for node in map(world.touch, sorted(world.touched_nodes)):
        polling.reconcile(node.sip)
        fabric.load_ports(world, node)
        if node.driver.is_settled and not causes.drop_cured(world, node):
            world.touched_nodes.remove(node.number)


def _rest(world: World, nodes: list[Node], jobs: list[Job]) -> None:
    """Queue when each of these next needs attention."""
    alerts_due: dict[int | str, int] = {}
    if world.is_monitored:
        from npucli.world import alerts

        alerts_due = alerts.update(world, nodes, jobs)
    if world.is_recorded:
        from npucli.world import recording

        recording.note(world, nodes, jobs)

    def earliest(*times: int | None) -> int | None:
        return min((t for t in times if t is not None and t > world.now_us), default=None)

    for node in nodes:
        due_us = earliest(
            node.driver.next_due(),
            polling.next_due(node.sip),
            node.chassis.boots_us,
            alerts_due.get(node.number),
            *(repair.due_us for repair in node.workshop.repairs),
        )
        world.queue.set(("node", node.number, 0), due_us)
    for job in jobs:
        due_us = earliest(job.due_us, scheduler.restart_due_us(job), alerts_due.get(job.spec.name))
        world.queue.set(("job", WORLD, job.number), due_us)
