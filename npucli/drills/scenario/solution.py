"""A drill's own solution: each step as a command to show, and as a call to make."""

import shlex
from collections.abc import Callable

from npucli.catalog.effects import Remedy
from npucli.drills.scenario.plan_records import Plan, PlannedStep
from npucli.drills.scenario.schema import Action
from npucli.names import dns_name
from npucli.node.state import Part
from npucli.nodesets import expand
from npucli.server import Server
from npucli.text import place_option
from npucli.units import format_duration

# A step's command line, and its call.
Way = tuple[str, Callable[[Server, PlannedStep], object]]

_PAGER = "https://pager.example/page"


def _repair(part: Part) -> Way:
    force = part == "card"
    line = f"repair {part} -i {{device}}" + " --force --yes" * force
    return line, lambda server, step: server.maintenance.repair(part, step.device, force=force)


def _work(line: str, remedy: Remedy) -> Way:
    return line, lambda server, step: server.fabric.work(remedy, step.place)


def _open_ticket(server: Server, step: PlannedStep) -> None:
    device = None if step.place or step.is_node_wide else step.device
    server.tickets.open(_ticket_text(step), device, place=step.place)


def _ticket_text(step: PlannedStep) -> str:
    return f"it hurts {step.job}"


def _anywhere() -> dict[Action, Way]:
    """The steps on a job, a switch or everything, which name no node."""
    return {
        "health": ("health", lambda server, step: server.health.verdict()),
        "nodes": ("nodes", lambda server, step: server.nodes.query()),
        "fabric": ("fabric", lambda server, step: server.fabric.query()),
        "jobs": ("job list", lambda server, step: server.jobs.query()),
        "job-logs": ("job logs {job}", lambda server, step: server.jobs.logs(step.job)),
        "diag-nodes": (
            "diag --level {values}",
            lambda server, step: server.health.diagnose(level=int(step.values[0])),
        ),
        "restart": ("job restart {job}", lambda server, step: server.jobs.restart(step.job)),
        "repair-switch": _work("repair switch {place}", "switch"),
        "repair-cooling": _work("repair cooling {place}", "cooling"),
        "repair-power": _work("repair power {place}", "power"),
        "repair-storage": ("repair storage", lambda server, step: server.fabric.work("storage")),
        "balance": _work("fabric balance {place}", "balance"),
        "wait": ("clock advance {time}", lambda server, step: server.clock.advance(step.for_us)),
    }


def _on_a_node() -> dict[Action, Way]:
    return {
        "info": ("info -i {device}", lambda server, step: server.devices.info(step.device)),
        "errors": ("errors -i {device}", lambda server, step: server.errors.query(step.device)),
        "memory": ("mem map -i {device}", lambda server, step: server.memory.map(step.device)),
        "diag": ("diag -i {device}", lambda server, step: server.health.diagnose(step.device)),
        "kernel-log": (
            "shell -- dmesg",
            lambda server, step: server.system.note_read("kernel-log"),
        ),
        "port": (
            "shell -- hccn_tool -i {device} -{values} -g",
            lambda server, step: server.devices.info(step.device),
        ),
        "kill": ("job kill {job}", lambda server, step: server.jobs.kill(step.job)),
        "free": (
            "free --all -i {device}",
            lambda server, step: server.memory.free_all(step.device),
        ),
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
        "repair-fan": _repair("fan"),
        "repair-link": _repair("link"),
        "repair-optic": _repair("optic"),
        "repair-supply": _repair("supply"),
        "repair-card": _repair("card"),
        "repair-board": (
            "repair board --force --yes",
            lambda server, step: server.maintenance.replace_board(force=True),
        ),
        "ticket": ("ticket open {subject}{text}", _open_ticket),
        "fw-load": ("fw-load -i {device}", lambda server, step: server.firmware.load(step.device)),
        "mask-core": (
            "set core-mask {core} -i {device}",
            lambda server, step: server.settings.core_mask(step.device, [step.core]),
        ),
        "set-port": (
            "set port {autos} -i all",
            lambda server, step: server.settings.port(None, dict.fromkeys(step.values, "auto")),
        ),
        "set-rank-table": (
            "set rank-table auto",
            lambda server, step: server.settings.rank_table(),
        ),
        "set-toolkit": (
            "set toolkit-version {values}",
            lambda server, step: server.settings.toolkit_version(step.values[0]),
        ),
        "set-driver": (
            "set driver-version {values}",
            lambda server, step: server.settings.driver_version(step.values[0]),
        ),
        "clean": ("nodes clean", lambda server, step: server.nodes.clean()),
        "cordon": ("nodes cordon", lambda server, step: server.nodes.cordon()),
        "drain": ("nodes drain --yes", lambda server, step: server.nodes.drain()),
        "uncordon": ("nodes uncordon", lambda server, step: server.nodes.uncordon()),
        "stop-service": (
            "shell -- systemctl stop {unit}",
            lambda server, step: server.system.control(step.unit, "stop"),
        ),
        "start-service": (
            "shell -- systemctl start {unit}",
            lambda server, step: server.system.control(step.unit, "start"),
        ),
        "restart-service": (
            "nodes restart-service {unit}",
            lambda server, step: server.system.control(step.unit, "restart"),
        ),
        "page": (
            f"shell -- curl --data-raw {{why}} {_PAGER}",
            lambda server, step: server.system.note_webhook(_PAGER, step.why),
        ),
    }


_STEPS = _anywhere() | _on_a_node()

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
    nodes = " ".join(map(dns_name, expand(step.nodes or node)))
    return _KUBECTL[step.do].format(job=dns_name(step.job), node=nodes)


def _nodes(step: PlannedStep) -> str | None:
    is_elsewhere = step.do in _anywhere() or (step.do == "ticket" and step.place)
    return None if is_elsewhere else step.nodes


def command_of(step: PlannedStep) -> str:
    place = place_option(step.place or "")
    subject = f"{place} " if step.place else f"-i {step.device} " * (not step.is_node_wide)
    own, dashes, program = _STEPS[step.do][0].partition(" -- ")
    node = " --node {nodes}" * bool(_nodes(step))
    return f"npu {own}{node}{dashes}{program}".format(
        device=step.device,
        job=shlex.quote(step.job),
        core=step.core,
        time=format_duration(step.for_us),
        unit=step.unit,
        why=shlex.quote(step.why),
        nodes=shlex.quote(step.nodes or ""),
        place=place,
        subject=subject,
        text=shlex.quote(_ticket_text(step)),
        values=" ".join(step.values),
        autos=" ".join(f"{key}=auto" for key in step.values),
    )


def take(server: Server, step: PlannedStep) -> None:
    _STEPS[step.do][1](server.on(_nodes(step)), step)
