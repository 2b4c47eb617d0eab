"""Finding jobs and causes among the world's documents, and filing them there."""

from npucli.node.node import Node
from npucli.store.documents import WORLD
from npucli.world.pods import Pod
from npucli.world.state import Afflicted, Cause, Causes, Job, Roster, Workload
from npucli.world.world import World

# On each node.
MAX_ENDED_JOBS = 100


def workload(world: World) -> Workload:
    return world.documents.get(WORLD, "workload", Workload)


def roster(node: Node) -> Roster:
    return node.document("roster", Roster)


def job(world: World, number: int) -> Job:
    return world.documents.get(WORLD, f"job/{number}", Job)


def has_job(world: World, number: int | None) -> bool:
    return world.documents.has(WORLD, f"job/{number}")


def job_named(world: World, name: str) -> Job | None:
    key = f"job-name/{name}"
    if not name.isprintable() and any("\ud800" <= character <= "\udfff" for character in name):
        return None
    exists = world.documents.has(WORLD, key)
    return job(world, world.documents.get(WORLD, key, int)) if exists else None


def all_jobs(world: World) -> list[Job]:
    numbers = (int(key.removeprefix("job/")) for key in world.documents.keys(WORLD, "job/"))
    return [job(world, number) for number in sorted(numbers)]


def live_jobs(world: World, node: Node) -> list[Job]:
    return [job(world, number) for number in sorted(roster(node).live)]


def jobs_of(world: World, node: Node) -> list[Job]:
    """The jobs that are on a node, and the latest that ended there."""
    return [job(world, number) for number in sorted(roster(node).live + roster(node).ended)]


def job_behind(world: World, node: Node, process: int) -> Job | None:
    live = live_jobs(world, node)
    return next((each for each in live if each.on(node.number).process == process), None)


def pod_on(world: World, node: Node, device: int) -> Pod | None:
    pods = (pod for each in live_jobs(world, node) for pod in each.pods)
    return next((pod for pod in pods if pod.node == node.number and device in pod.devices), None)


def add_job(world: World, new: Job) -> None:
    """File a job in place of an ended one of its name, and of the oldest past the limit."""
    if earlier := job_named(world, new.spec.name):
        new.is_scheduled |= earlier.is_scheduled
        _forget_job(world, earlier)
    ended = roster(world.node(new.placements[0].node)).ended if new.placements else []
    for number in sorted(ended)[:-MAX_ENDED_JOBS]:
        _forget_job(world, job(world, number))
    world.documents.put(WORLD, f"job/{new.number}", new)
    world.documents.put(WORLD, f"job-name/{new.spec.name}", new.number)


def leave_rosters(world: World, ended: Job) -> None:
    for node in ended.nodes:
        roster(world.node(node)).ended.remove(ended.number)


def _forget_job(world: World, ended: Job) -> None:
    leave_rosters(world, ended)
    world.documents.remove(WORLD, f"job/{ended.number}")
    world.documents.remove(WORLD, f"job-name/{ended.spec.name}")
    world.queue.set(("job", WORLD, ended.number), None)
    world.touched_jobs.discard(ended.number)
    if ended.number in workload(world).waiting:
        workload(world).waiting.remove(ended.number)


def cause_index(node: Node) -> Causes:
    return node.document("causes", Causes)


def cause(node: Node, number: int) -> Cause:
    return node.document(f"cause/{number}", Cause)


def causes_on(node: Node, devices: list[int]) -> list[Cause]:
    """Those that are armed or not yet cured."""
    index = cause_index(node).devices
    return [cause(node, number) for number in sorted(index) if index[number] in devices]


def struck_causes(node: Node) -> list[Cause]:
    return [cause(node, number) for number in sorted(cause_index(node).struck)]


def places(world: World) -> list[tuple[int, int]]:
    """The node and the number of each cause that has struck a switch, a rack or the storage."""
    return world.documents.get(WORLD, "places", Afflicted).causes


def place_causes(world: World) -> list[tuple[Node, Cause]]:
    return [(world.node(node), cause(world.node(node), number)) for node, number in places(world)]


def add_cause(node: Node, new: Cause) -> None:
    cause_index(node).devices[new.number] = new.device
    node.tables.documents.put(node.number, f"cause/{new.number}", new)
    schedule_cause(node, new)


def schedule_cause(node: Node, armed: Cause) -> None:
    times = [time_us for time_us in (armed.strike_us, armed.ends_us) if time_us is not None]
    node.tables.queue.set(("cause", node.number, armed.number), min(times, default=None))


def forget_cause(node: Node, ended: Cause) -> None:
    index = cause_index(node)
    del index.devices[ended.number]
    if ended.number in index.struck:
        index.struck.remove(ended.number)
    node.tables.documents.remove(node.number, f"cause/{ended.number}")
    node.tables.queue.set(("cause", node.number, ended.number), None)
