"""A drill's own solution: each step as a command to show, and as a call to make."""

import shlex
from collections.abc import Callable

from npucli.drills.scenario.plan import Plan, PlannedStep
from npucli.drills.scenario.schema import Action
from npucli.drills.scenario.staging import NO_CAUSE, Answer
from npucli.names import dns_name
from npucli.server import Server
from npucli.units import format_duration

Call = Callable[[Server, PlannedStep], object]

_PAGER = "https://pager.example/page"
_STEPS: dict[Action, tuple[str, Call]] = {
    "info": ("info -i {device}", lambda server, step: server.devices.info(step.device)),
    "errors": ("errors -i {device}", lambda server, step: server.errors.query(step.device)),
    "health": ("health", lambda server, step: server.health.verdict()),
    "jobs": ("job list", lambda server, step: server.jobs.query()),
    "job-logs": ("job logs {job}", lambda server, step: server.jobs.logs(step.job)),
    "memory": ("mem map -i {device}", lambda server, step: server.memory.map(step.device)),
    "diag": ("diag -i {device}", lambda server, step: server.health.diagnose(step.device)),
    "kill": ("job kill {job}", lambda server, step: server.jobs.kill(step.job)),
    "restart": ("job restart {job}", lambda server, step: server.jobs.restart(step.job)),
    "free": ("free --all -i {device}", lambda server, step: server.memory.free_all(step.device)),
    "isolate": (
        "isolate -i {device}",
        lambda server, step: server.maintenance.isolate(step.device),
    ),
    "release": (
        "isolate --undo -i {device}",
        lambda server, step: server.maintenance.release(step.device),
    ),
    "reset": (
        "reset -i {device} --force --yes",
        lambda server, step: server.maintenance.reset(step.device, force=True),
    ),
    "reboot": ("reboot --yes", lambda server, step: server.maintenance.reboot()),
    "repair-fan": (
        "repair fan -i {device}",
        lambda server, step: server.maintenance.repair("fan", step.device),
    ),
    "repair-link": (
        "repair link -i {device}",
        lambda server, step: server.maintenance.repair("link", step.device),
    ),
    "repair-supply": (
        "repair supply -i {device}",
        lambda server, step: server.maintenance.repair("supply", step.device),
    ),
    "repair-card": (
        "repair card -i {device} --force --yes",
        lambda server, step: server.maintenance.repair("card", step.device, force=True),
    ),
    "fw-load": ("fw-load -i {device}", lambda server, step: server.firmware.load(step.device)),
    "mask-core": (
        "set core-mask {core} -i {device}",
        lambda server, step: server.settings.core_mask(step.device, [step.core]),
    ),
    "cordon": ("nodes cordon", lambda server, step: server.nodes.cordon()),
    "uncordon": ("nodes uncordon", lambda server, step: server.nodes.uncordon()),
    "stop-service": (
        "shell -- systemctl stop {unit}",
        lambda server, step: server.system.control(step.unit, "stop"),
    ),
    "start-service": (
        "shell -- systemctl start {unit}",
        lambda server, step: server.system.control(step.unit, "start"),
    ),
    "page": (
        f"shell -- curl --data-raw {{why}} {_PAGER}",
        lambda server, step: server.system.note_webhook(_PAGER, step.why),
    ),
    "wait": ("clock advance {time}", lambda server, step: server.clock.advance(step.for_us)),
}


_DEVICE_INFO = "configmap -n kube-system mindx-dl-deviceinfo-{node}"
# Under Kubernetes, these steps are commands of its own.
_KUBECTL: dict[Action, str] = {
    "jobs": "kubectl get pods -o wide",
    "job-logs": "kubectl logs -l app={job} --tail=20",
    "describe-node": "kubectl describe node {node}",
    "device-info": f"kubectl get {_DEVICE_INFO} -o yaml",
    "kill": "kubectl delete pod -l app={job}",
    "restart": "kubectl delete pod -l app={job}",
    "cordon": "kubectl cordon {node}",
    "drain": "kubectl drain {node} --ignore-daemonsets",
    "uncordon": "kubectl uncordon {node}",
    "release": f"kubectl patch {_DEVICE_INFO} -p "
    + """'{{"data":{{"ManuallySeparateNPU":""}}}}'""",
    "fix-exit": "kubectl get job {job} -o yaml | sed 's/python /set -o pipefail; python /'"
    " | kubectl replace --force -f -",
}


def kubectl_line(plan: Plan, step: PlannedStep, node: str) -> str | None:
    """The step's shell line, if it has one. The names in it have only a-z, 0-9, dots and dashes."""
    is_a_pods = any(job.name == step.job for job in plan.jobs)
    if not (plan.in_kubernetes and is_a_pods and step.do in _KUBECTL):
        return None
    return _KUBECTL[step.do].format(job=dns_name(step.job), node=dns_name(node))


def command_of(step: PlannedStep) -> str:
    job, time = shlex.quote(step.job), format_duration(step.for_us)
    return "npu " + _STEPS[step.do][0].format(
        device=step.device,
        job=job,
        core=step.core,
        time=time,
        unit=step.unit,
        why=shlex.quote(step.why),
    )


def take(server: Server, step: PlannedStep) -> None:
    _STEPS[step.do][1](server, step)


def right_answer(plan: Plan) -> Answer:
    real = next((fault for fault in plan.faults if not fault.decoy), None)
    return Answer(real.fault.name, real.device, real.node) if real else Answer(NO_CAUSE, None)
