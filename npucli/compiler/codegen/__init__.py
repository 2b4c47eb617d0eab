"""From what a kernel does to tiles, instructions and simulated time."""

from npucli.compiler.codegen.conditions import Conditions
from npucli.compiler.codegen.exact import interpret
from npucli.compiler.codegen.instructions import listing
from npucli.compiler.codegen.plan import Plan
from npucli.compiler.codegen.search import plan_kernel
from npucli.compiler.codegen.tiling import Tiling
from npucli.compiler.codegen.timeline import (
    Schedule,
    Scheduled,
    Tilings,
    retimed_us,
    schedule,
    schedule_ranks,
)

__all__ = [
    "Conditions",
    "Plan",
    "Schedule",
    "Scheduled",
    "Tiling",
    "Tilings",
    "interpret",
    "listing",
    "plan_kernel",
    "retimed_us",
    "schedule",
    "schedule_ranks",
]
