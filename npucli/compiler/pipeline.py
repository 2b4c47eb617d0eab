"""The compiler's driver: passes in order, each verified, then the memory plan and the kernels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from npucli.catalog.chips import Chip
from npucli.compiler.codegen import Tiling
from npucli.compiler.codegen.search import OVERLAP_LEVEL
from npucli.compiler.ir import Graph, Tensor, collector_paused, invalid
from npucli.compiler.kernels import Bound, bind_one, is_off_core, joins_of, list_kernels, views_of
from npucli.compiler.memory import (
    MemoryPlan,
    joined_bytes,
    lifetimes,
    outlasting,
    overwrites,
    plan_memory,
)
from npucli.compiler.model import CompiledModel, PassReport
from npucli.compiler.options import Options
from npucli.compiler.passes import PASSES
from npucli.compiler.verify import Verifier
from npucli.errors import BadInput, suggest

# It is a step of the memory plan, and is switched like a pass.
ON_CHIP = "on-chip"
OPTIONAL_PASSES = (*(step.name for step in PASSES if step.level), ON_CHIP)
SUMMARIES = {step.name: step.summary for step in PASSES} | {ON_CHIP: "Pin small, hot tensors in L2"}


@collector_paused()
def compile_graph(graph: Graph, chip: Chip, options: Options | None = None) -> CompiledModel:
    """Compile a copy of the graph. No weight is made, and no state is touched."""
    options = options or Options()
    graph = graph.copy()
    reports = optimise(graph, chip, options)
    return finish(graph, chip, options, reports)


def optimise(graph: Graph, chip: Chip, options: Options) -> list[PassReport]:
    _check(options, chip)
    verifier, reports = Verifier(graph), []
    verifier.trust()
    for step in PASSES:
        before, changes = len(graph), None
        if step.level <= options.level and step.name not in options.disabled:
            revision = graph.revision
            changes = step.run(graph, chip, options)
            try:
                if changes or graph.revision != revision:
                    graph.sort()
                    verifier.verify()
            except BadInput as error:
                way_round = f"Leave the pass out with --disable {step.name}"
                hint = f"{way_round if step.level else 'Try --precision fp32'}, and report this."
                message = f"The pass {step.name} broke the graph. {error.message}"
                raise invalid("pass_failed", message, hint) from error
        reports.append(PassReport(step.name, changes, before, len(graph)))
    return reports


def finish(
    graph: Graph,
    chip: Chip,
    options: Options,
    reports: Sequence[PassReport] = (),
    plan: MemoryPlan | None = None,
    tilings: Mapping[str, Tiling] | None = None,
    *,
    bound: Bound | None = None,
    rooms: Mapping[Tensor, int] | None = None,
) -> CompiledModel:
    """Plan the memory of a final graph, or check a stored plan, and list the kernels.

    `rooms` are the bytes to keep for tensors whose size will change while the plan is in use.
    """
    bound = bound or {node: bind_one(node, options.prefer) for node in graph.nodes}
    lives = lifetimes(graph, views_of(bound), rooms)
    slow = [node for node, (_, work) in bound.items() if is_off_core(work)]
    held = outlasting(lives, graph, slow) if options.level >= OVERLAP_LEVEL else lives
    if plan is None:
        pin = options.level >= 3 and ON_CHIP not in options.disabled
        plan = plan_memory(graph, held, chip, pin, rooms)
        pinned = PassReport(ON_CHIP, len(plan.on_chip) if pin else None, len(graph), len(graph))
        reports = [*reports, pinned]
    if joins := joins_of(bound):
        plan = replace(plan, joined_bytes=joined_bytes(held, joins))
    kernels = list_kernels(bound, overwrites(lives, plan))
    return CompiledModel(graph, chip, options, kernels, plan, reports, tilings or {})


def _check(options: Options, chip: Chip) -> None:
    if options.level not in range(4):
        message = f"There is no optimisation level {options.level!r}."
        raise invalid("bad_option", message, "Choose 0, 1, 2 or 3.")
    for name in sorted(options.disabled.difference(OPTIONAL_PASSES)):
        hint = f"{suggest(name, OPTIONAL_PASSES)}Choose among {', '.join(OPTIONAL_PASSES)}."
        raise invalid("unknown_pass", f"{name!r} is not a pass that can be left out.", hint)
    if options.precision == "bf16" and "bf16" not in chip.cores.features:
        message = f"The {chip.name} has no bf16 kernels."
        raise invalid("unsupported_precision", message, "Use --precision fp16 or fp32.")
