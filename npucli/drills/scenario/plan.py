"""From a drill's file and a seed to a plan."""

import os

from msgspec.structs import replace

from npucli.catalog.alerts import load_rules
from npucli.catalog.shipped import KUBERNETES_DRILLS, locate, shipped_names
from npucli.catalog.toml import Document
from npucli.chance import draw
from npucli.drills.scenario.layout import Layout
from npucli.drills.scenario.plan_records import Plan, PlannedStep
from npucli.drills.scenario.references import check_references, check_steps
from npucli.drills.scenario.schema import FORMAT, Scenario, Step
from npucli.drills.scenario.site import cluster_of, mistake_at, reseeded
from npucli.nodesets import compress
from npucli.units import MINUTE, SECOND
from npucli.world import injection

# `npu info` shows the server's seed. It is one of so few that it leads back to no drill's seed,
# and nothing that is hidden is placed by it.
_SHOWN_SEEDS = 16


class Drill:
    """A drill's file, read and checked."""

    def __init__(self, document: Document) -> None:
        self._document = document
        document.check_format(FORMAT)
        self.scenario = document.decode(Scenario)
        changes, folder = self.scenario.alerts, os.path.dirname(document.origin)
        self._rules = load_rules(changes and os.path.join(folder, changes))
        check_references(document, self.scenario, self._rules)
        self.node_count = len(cluster_of(document, self.scenario.server, 0).nodes())
        self._kinds = []
        for index, entry in enumerate(self.scenario.fault):
            with mistake_at(document, "fault", index, "kind"):
                self._kinds.append(injection.find_fault(document.beside(entry.kind)))

    @classmethod
    def load(cls, name: str) -> "Drill":
        """A shipped drill by its name, or a user's by its path."""
        is_for_pods = name.strip().lower() in shipped_names(KUBERNETES_DRILLS)
        folder = KUBERNETES_DRILLS if is_for_pods else "drills"
        return cls(Document.open(locate(folder, name, "drill")))

    def plan(self, seed: int) -> Plan:
        document, scenario, extras = self._document, self.scenario, self.scenario.kubernetes
        hidden = cluster_of(document, scenario.server, int(draw(seed, "server") * (1 << 31)))
        layout = Layout(document, scenario, self._kinds, hidden)
        cluster = reseeded(hidden, int(draw(seed, "shown") * _SHOWN_SEEDS))
        plan = Plan(
            scenario=scenario,
            seed=seed,
            definition=cluster.groups[0].definition,
            cluster=cluster if self.node_count > 1 else None,
            jobs=layout.jobs,
            placements=layout.placements if self.node_count > 1 else (),
            faults=layout.faults,
            solution=(),
            calm_us=20 * MINUTE + int(draw(seed, "calm") * 2400) * SECOND,
            rules=self._rules,
            in_kubernetes=extras is not None,
        )
        check_steps(document, plan)
        return replace(
            plan,
            solution=tuple(_aim(step, plan) for step in scenario.solution),
            before=tuple(_aim(step, plan) for step in extras.before) if extras else (),
        )


def _aim(step: Step, plan: Plan) -> PlannedStep:
    fault, definition, nodes = plan.fault_meant(step.fault), plan.definition, None
    variant = fault.variant
    here = [job for job, numbers in plan.placed_jobs() if fault.node in numbers]
    job = next((job for job in here if fault.device in job.devices), (here or plan.jobs)[0])
    if cluster := plan.cluster:
        names, numbers = list(every := cluster.nodes()), range(fault.node, fault.node + 1)
        definition = every[names[fault.node]]
        if step.do in ("cordon", "drain", "uncordon") and variant.at in ("leaf", "rack"):
            place = cluster.topology.place_of(
                "leaf" if variant.at == "leaf" else "rack", fault.node
            )
            numbers = cluster.topology.nodes_at(place, len(names))
        nodes = compress(names[number] for number in numbers)
    values = {
        "port": (step.query or "",),
        "diag-nodes": (str(step.level or 2),),
        "set-port": tuple(variant.port),
        "set-toolkit": (definition.toolkit.version,),
        "set-driver": (definition.driver_version,),
    }
    return PlannedStep(
        do=step.do,
        why=step.why,
        device=fault.device,
        job=step.job or job.name,
        core=fault.how.core or 0,
        for_us=step.for_us or 0,
        unit=step.unit or "",
        node=fault.node,
        nodes=nodes,
        place=fault.how.place,
        is_node_wide=variant.at == "node",
        values=values.get(step.do, ()),
    )
