"""Checking that what a drill's file names exists, and that its keys go together."""

from collections.abc import Collection, Iterator

from npucli.catalog.alerts import Rules
from npucli.catalog.faults import places_of
from npucli.catalog.toml import Document, KeyPath
from npucli.catalog.topology import Tier
from npucli.drills.scenario.plan_records import Plan
from npucli.drills.scenario.schema import ONLY_IN_KUBERNETES, Action, Condition, Scenario, Step
from npucli.errors import NpuError, suggest
from npucli.names import check_name
from npucli.node.system import SERVICES
from npucli.server import events
from npucli.store.journal import Command
from npucli.world.tickets import STOCKED

# Where it is, what is wrong, and what to do.
Mistake = tuple[KeyPath, str, str]
# The steps that need a fault to lie in one of these.
_NEEDS: dict[Action, list[Tier]] = {
    "repair-switch": places_of("switch"),
    "balance": places_of("balance"),
    "repair-cooling": places_of("cooling"),
    "repair-power": places_of("power"),
}


def check_references(document: Document, scenario: Scenario, rules: Rules) -> None:
    for path, problem, hint in _mistakes(scenario, rules):
        raise document.error(path, problem, hint)


def check_steps(document: Document, plan: Plan) -> None:
    """Each step must have something to act on in its fault."""
    for index, step in enumerate(plan.scenario.solution):
        variant, tiers = plan.fault_meant(step.fault).variant, _NEEDS.get(step.do, [])
        is_misplaced = tiers and variant.at not in tiers
        if is_misplaced or (step.do == "set-port" and not variant.port):
            problem = f"is for a fault of a {' or '.join(tiers) or 'port setting'}"
            raise document.error(("solution", index, "do"), problem, "Name one with `fault`.")


def command_names() -> list[str]:
    """What the journal calls each thing that an operator can do."""
    kinds = (k for k in vars(events).values() if isinstance(k, type) and issubclass(k, Command))
    return sorted(str(tag) for kind in kinds if (tag := kind.__struct_config__.tag))


def _mistakes(scenario: Scenario, rules: Rules) -> Iterator[Mistake]:
    names = [job.name for job in scenario.job]
    paged_by, alerts = scenario.paged_by, [name for name, rule in rules.items() if rule.in_drills]
    if paged_by is not None and paged_by.lower() not in map(str.lower, alerts):
        yield ("paged_by",), f"{paged_by!r} is no alert", _known(paged_by, alerts, "alerts")
    if paged_by is not None and scenario.paged_after_us is not None:
        yield ("paged_by",), "goes without paged_after", "Give one."
    real = sum(not fault.decoy for fault in scenario.fault)
    if scenario.grading.causes > max(1, real):
        yield ("grading", "causes"), "is more than the faults that are no decoys", "Lower it."
    for part in scenario.tickets.stock.keys() - STOCKED if scenario.tickets else ():
        yield ("tickets", "stock"), f"{part!r} is no part", _known(part, STOCKED, "parts")
    for index, job in enumerate(scenario.job):
        try:
            check_name(job.name)
        except NpuError as error:
            yield ("job", index, "name"), error.message, error.hint
        if names.index(job.name) != index:
            yield ("job", index, "name"), "is taken", "Choose another name."
        if job.ranks and job.devices:
            yield ("job", index, "ranks"), "goes without devices", "Give one."
    for index, fault in enumerate(scenario.fault):
        if fault.job is not None and fault.job not in names:
            yield ("fault", index, "job"), "names no job", _known(fault.job, names, "jobs")
        if fault.job is not None and fault.device is not None:
            yield ("fault", index, "device"), "goes without job", "Give one."
        if (fault.job is not None) + (fault.node is not None) + fault.spare > 1:
            key = "spare" if fault.spare else "node"
            yield ("fault", index, key), "is one of job, node and spare", "Give one."
        if fault.rank_offset and fault.job is None:
            yield ("fault", index, "rank_offset"), "needs job", "Add it."
    for index, step in enumerate(scenario.solution):
        yield from _in_step(("solution", index), step, scenario)
    if extras := scenario.kubernetes:
        for index, step in enumerate(extras.before):
            yield from _in_step(("kubernetes", "before", index), step, scenario)
        for key, listed in (("budgets", extras.budgets), ("hides_exit", extras.hides_exit)):
            for name in (name for name in listed if name not in names):
                yield ("kubernetes", key), f"{name!r} is no job", _known(name, names, "jobs")
    for key, conditions in (("harm", scenario.grading.harm), ("require", scenario.grading.require)):
        for index, condition in enumerate(conditions):
            yield from _in_condition(("grading", key, index), condition, scenario)


def _in_step(path: KeyPath, step: Step, scenario: Scenario) -> Iterator[Mistake]:
    names = [job.name for job in scenario.job]
    yield from _in_fault_number(path, step.fault, scenario)
    if step.do in ONLY_IN_KUBERNETES and not scenario.kubernetes:
        yield (*path, "do"), "is for a drill under Kubernetes", "Add a [kubernetes] table."
    if (step.for_us is not None) != (step.do == "wait"):
        hint = 'Write such as { do = "wait", for = "5m" }.'
        yield (*path, "do"), "`for` goes with wait, and with nothing else", hint
    if (step.query is not None) != (step.do == "port"):
        hint = 'Write such as { do = "port", query = "tls" }.'
        yield (*path, "do"), "`query` goes with port, and with nothing else", hint
    if step.level is not None and step.do != "diag-nodes":
        yield (*path, "level"), "is not used here", "Remove it."
    if step.job is not None and step.do not in ("kill", "restart", "job-logs", "fix-exit"):
        yield (*path, "job"), "is not used here", "Remove it."
    # What is killed may also be a process that a fault brings, such as another container.
    if step.job and step.job not in names and (step.do != "kill" or suggest(step.job, names)):
        yield (*path, "job"), "names no job", _known(step.job, names, "jobs")
    yield from _in_unit(path, "do", step.unit, is_needed=step.do.endswith("-service"))


def _in_condition(path: KeyPath, condition: Condition, scenario: Scenario) -> Iterator[Mistake]:
    did, left = condition.did, condition.left
    if (did is None) == (left is None):
        yield (*path, "why"), "goes with either did or left", "Give one of the two."
    if did is not None and did not in command_names():
        yield (*path, "did"), "names no command", _known(did, command_names(), "commands")
    if condition.containing is not None and did is None:
        yield (*path, "containing"), "needs did", "Remove it."
    yield from _in_fault_number(path, condition.fault, scenario)
    yield from _in_unit(path, "left", condition.unit, is_needed=(left or "").startswith("service"))


def _in_fault_number(path: KeyPath, number: int | None, scenario: Scenario) -> Iterator[Mistake]:
    if (number or 1) > len(scenario.fault):
        yield (*path, "fault"), "names no fault", f"Give 1 to {len(scenario.fault)}."


def _in_unit(path: KeyPath, key: str, unit: str | None, *, is_needed: bool) -> Iterator[Mistake]:
    if unit is None and is_needed:
        yield (*path, key), "needs unit", 'Add such as unit = "kubelet".'
    elif unit is not None and not is_needed:
        yield (*path, "unit"), "is not used here", "Remove it."
    elif unit is not None and unit not in SERVICES:
        yield (*path, "unit"), "names no service", _known(unit, SERVICES, "services")


def _known(typed: str, names: Collection[str], what: str) -> str:
    return f"{suggest(typed, names)}The {what} are {', '.join(names)}."
