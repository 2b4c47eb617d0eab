"""What a pod asks for: chips, and through its annotations the job that stands for its command."""

import math
import re

from msgspec import Struct

from npucli.errors import BadInput, suggest
from npucli.faces.kubernetes.node.naming import RESOURCES
from npucli.faces.kubernetes.objects import Container, PodObject
from npucli.faces.kubernetes.plane.programs import YEAR_S
from npucli.names import MAX_NAME_CHARACTERS, check_name
from npucli.server.records import checked
from npucli.units import SECOND, parse_duration, parse_size
from npucli.world.state import JobSpec

PREFIX = "npucli/"
_KEYS = ("job", "kind", "load", "memory", "duration", "pods")
# Ascend Operator's mark on the pods of a distributed job.
RING_LABEL = "ring-controller.atlas"
_INDEX = "batch.kubernetes.io/job-completion-index"
# Kubernetes' usual toleration of a node that is not Ready.
_TOLERATED_S = 300
_ENDS_IN_TEE = re.compile(r"\|&?\s*tee\b(?:[^;&|\n]|>&)*[;\s]*\Z")


class Demand(Struct, frozen=True, kw_only=True):
    # Its devices are still to be chosen.
    job: JobSpec
    duration_us: int | None
    # How many pods run the job together, if the pod says.
    pods: int | None


def chips_of(container: Container) -> int:
    asked = (container.resources.limits.get(resource, "0") for resource in RESOURCES)
    # A thousand is written `1k`, which no node has.
    return sum(int(text) if text.isdigit() else 1000 for text in asked)


def chip_count(pod: PodObject) -> int:
    return sum(map(chips_of, pod.spec.containers))


def main_container(pod: PodObject) -> Container:
    return max(pod.spec.containers, key=chips_of)


def is_distributed(pod: PodObject) -> bool:
    said = f"{PREFIX}pods" in pod.metadata.annotations or RING_LABEL in pod.metadata.labels
    return said and chip_count(pod) > 0


def own_name(pod: PodObject, name: str | None = None) -> str:
    """The name of a job in the world, which has no namespaces."""
    name, namespace = name or pod.metadata.name, pod.metadata.namespace
    return (name if namespace == "default" else f"{namespace}/{name}")[-MAX_NAME_CHARACTERS:]


def group_name(pod: PodObject) -> str:
    """What the pods of one job share."""
    owners = [owner.name for owner in pod.metadata.owner_references if is_distributed(pod)]
    return pod.metadata.annotations.get(f"{PREFIX}job") or (*owners, pod.metadata.name)[0]


def order(pod: PodObject) -> tuple[int, str]:
    """Of the pods of a distributed job. An index, or the number that ends a name, comes first."""
    index = pod.metadata.annotations.get(_INDEX) or pod.metadata.name.rpartition("-")[2]
    return int(index) if index.isdecimal() else 0, pod.metadata.name


def hides_failure(pod: PodObject) -> bool:
    """A pipe exits as its last program does, so `train | tee log` exits with 0 after a crash."""
    container = main_container(pod)
    script = " ".join([*container.command, *container.args])
    return "pipefail" not in script and bool(_ENDS_IN_TEE.search(script[-1000:]))


def tolerance_us(pod: PodObject, taint: str) -> int | None:
    """How long it stays on a node that has this taint. None is for ever."""
    spans = [
        toleration.toleration_seconds
        for toleration in pod.spec.tolerations
        if toleration.key in ("", taint) and toleration.effect in ("", "NoExecute")
    ]
    if spans and all(span is None for span in spans):
        return None
    least = min((span for span in spans if span is not None), default=0)
    return (_TOLERATED_S if least == YEAR_S else least) * SECOND


def demand_of(pod: PodObject) -> Demand:
    """Raises BadInput for an annotation that is wrong."""
    annotations = pod.metadata.annotations.items()
    said = {key.removeprefix(PREFIX): text for key, text in annotations if key.startswith(PREFIX)}
    if unknown := sorted(said.keys() - _KEYS):
        hint = f"{suggest(unknown[0], _KEYS)}Known: {', '.join(_KEYS)}."
        raise BadInput("bad_annotation", f"There is no annotation {PREFIX}{unknown[0]}.", hint)
    kind = said.get("kind", "train").strip().lower()
    if kind not in ("train", "infer"):
        raise BadInput("bad_annotation", f"{kind!r} is no kind of job.", "Write train or infer.")
    duration_us = parse_duration(said["duration"]) if "duration" in said else None
    steps_per_s = JobSpec(name="", devices=()).steps_per_s
    job = JobSpec(
        name=check_name(own_name(pod, group_name(pod))),
        kind="infer" if kind == "infer" else "train",
        devices=(0,),
        memory_bytes=parse_size(said["memory"]) if "memory" in said else None,
        load_percent=_number(said, "load", 0, 100),
        steps=None if duration_us is None else math.ceil(duration_us / SECOND * steps_per_s) or 1,
    )
    return Demand(job=checked(job), duration_us=duration_us, pods=_number(said, "pods", 1, 65_536))


def _number(said: dict[str, str], key: str, least: int, most: int) -> int | None:
    if key not in said:
        return None
    text = said[key].strip().removesuffix("%").strip()
    if not (text.isdecimal() and len(text) < 10 and least <= int(text) <= most):
        hint = f"Write a whole number from {least} to {most}."
        raise BadInput("bad_annotation", f"{PREFIX}{key} is {said[key]!r}.", hint)
    return int(text)
