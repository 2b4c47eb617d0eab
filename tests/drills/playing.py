"""Playing drills from tests."""

from functools import cache

from npucli.catalog.shipped import shipped_names
from npucli.drills.scenario.plan import Drill

NAMES = shipped_names("drills")


@cache
def plan_of(name, seed=0):
    return Drill.load(name).plan(seed)


# The drills of one server whose cause lies in a device.
IN_ONE_CHIP = [
    name
    for name in NAMES
    if not plan_of(name).cluster and plan_of(name).fault_meant(None).variant.at == "device"
]


def start(npu, name, seed=0, options="--virtual"):
    """Start a drill, and give what the trainee has to find out, for use in commands."""
    npu.ok(f"drill start {name} --seed {seed} {options}")
    plan = plan_of(name, seed)
    device = plan.fault_meant(None).device
    hit = next((job for job in plan.jobs if device in job.devices), plan.jobs[0])
    healthy = next((job for job in plan.jobs if job is not hit), hit)
    taken = {d for job in plan.jobs for d in job.devices}
    spare = next((slot.id for slot in plan.definition.slots if slot.id not in taken), None)
    faults, used = plan.faults, {node for _, nodes in plan.placed_jobs() for node in nodes}
    return {
        "node": plan.name_of(faults[0].node),
        "second": plan.name_of(faults[1 % len(faults)].node),
        "well": plan.name_of(min(used - {fault.node for fault in faults[:2]}, default=0)),
        "place": faults[0].how.place,
        "d": device,
        "job": hit.name,
        "healthy": healthy.name,
        "good": healthy.devices[0],
        "moved": ",".join(str(spare if d == device else d) for d in hit.devices),
        "ranks": ",".join(map(str, hit.devices)),
    }


def check(npu):
    result = npu("--json drill check")
    assert result.exit_code == (not result.json["passed"])
    return result.json


def play(npu, name, commands, seed=0):
    """The debrief after some commands, with `;` between them. One after `-` may be refused."""
    facts = start(npu, name, seed)
    for command in filter(None, map(str.strip, commands.format(**facts).split(";"))):
        (npu if command.startswith("-") else npu.ok)(command.removeprefix("-"))
    return check(npu)


def criterion(debrief, name):
    return next(found for found in debrief["criteria"] if found["name"] == name)


def failed(debrief):
    """The required criteria that were not met."""
    return {c["name"] for c in debrief["criteria"] if c["required"] and not c["passed"]}
