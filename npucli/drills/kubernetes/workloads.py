"""A drill's jobs as Kubernetes objects: a Deployment for a service, and a Job for training."""

from collections.abc import Iterator

from npucli.drills.scenario.schema import Kubernetes
from npucli.errors import BadInput
from npucli.faces.kubernetes.node import naming
from npucli.faces.kubernetes.node.demand import PREFIX
from npucli.faces.kubernetes.objects import Json, Write
from npucli.names import dns_name
from npucli.world import registry
from npucli.world.state import Job
from npucli.world.world import World

_HOST = "kubernetes.io/hostname"
_NEVER_GIVES_UP = 1_000_000


def writes(world: World, extras: Kubernetes) -> Iterator[Write]:
    jobs = [job for job in registry.all_jobs(world) if job.is_live]
    places = [(node, device) for job in jobs for node in job.nodes for device in job.spec.devices]
    if len({*places}) < len(places) or len({dns_name(j.spec.name) for j in jobs} - {""}) < len(
        jobs
    ):
        message = "As pods, jobs can share no device, and their names must differ in a-z and 0-9."
        raise BadInput("bad_drill", message, "Change the drill's jobs, or leave out --kubernetes.")
    for job in jobs:
        labels = {"app": dns_name(job.spec.name)}
        named, selector = {"name": labels["app"], "labels": labels}, {"matchLabels": labels}
        template = _template(world, job, labels, job.spec.name in extras.hides_exit)
        spec: Json = {"selector": selector, "template": template}
        if job.spec.kind == "infer":
            spec |= {"replicas": len(job.nodes), "strategy": {"type": "Recreate"}}
            path = "/apis/apps/v1/namespaces/default/deployments"
        else:
            template["spec"]["restartPolicy"] = "OnFailure"
            spec |= {"parallelism": len(job.nodes), "completions": len(job.nodes)}
            spec |= {"backoffLimit": _NEVER_GIVES_UP, "podReplacementPolicy": "Failed"}
            spec |= {"manualSelector": True}
            path = "/apis/batch/v1/namespaces/default/jobs"
        yield Write("POST", path, {"metadata": named, "spec": spec})
        if job.spec.name in extras.budgets:
            budget = {"selector": selector, "minAvailable": len(job.nodes)}
            path = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
            yield Write("POST", path, {"metadata": named, "spec": budget})


def _template(world: World, job: Job, labels: dict[str, str], hides_exit: bool) -> Json:
    """Its first pods go where the job already is, and later ones prefer that."""
    spec, node = job.spec, world.node(job.nodes[0])
    said = {
        "job": spec.name,
        "kind": spec.kind,
        "memory": spec.memory_bytes,
        "load": spec.load_percent,
        "pods": len(job.nodes) if len(job.nodes) > 1 else None,
    }
    annotations = {PREFIX + key: str(value) for key, value in said.items() if value is not None}
    annotations[naming.resource_of(node)] = naming.listed(node, spec.devices)
    hosts = {
        "key": _HOST,
        "operator": "In",
        "values": [dns_name(world.name_of(n)) for n in job.nodes],
    }
    preferred = [{"weight": 100, "preference": {"matchExpressions": [hosts]}}]
    affinity: Json = {
        "nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}
    }
    if len(job.nodes) > 1:
        apart = [{"labelSelector": {"matchLabels": labels}, "topologyKey": _HOST}]
        affinity["podAntiAffinity"] = {"requiredDuringSchedulingIgnoredDuringExecution": apart}
    container = {
        "name": "main",
        "image": f"registry.invalid/{labels['app']}",
        "command": ["bash", "-c", f"python {spec.kind}.py" + " 2>&1 | tee run.log" * hides_exit],
        "resources": {"limits": {naming.resource_of(node): len(spec.devices)}},
    }
    return {
        "metadata": {"labels": labels, "annotations": annotations},
        "spec": {"containers": [container], "affinity": affinity},
    }
