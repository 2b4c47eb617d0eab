"""What becomes of the world when its cluster goes."""

from npucli.faces.kubernetes.node.checkpoint import DOCUMENT
from npucli.sip.manager import ESCALATION_DOCUMENT
from npucli.store.documents import WORLD
from npucli.world import jobs, registry
from npucli.world.world import World


def forget_cluster(world: World) -> None:
    """The pods' jobs end, and the cluster's fault rules hold no more."""
    for job in registry.all_jobs(world):
        if job.pods and job.is_live:
            jobs.kill(world, job, "Kubernetes was taken down")
    world.documents.remove(WORLD, ESCALATION_DOCUMENT)
    for number in range(world.node_count):
        world.documents.remove(number, DOCUMENT)
