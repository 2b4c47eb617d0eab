"""A vNPU: a slice of a chip, named after the chip and a template, as in 910B3vir05_1c_16g."""

import re

from msgspec.structs import replace

from npucli.catalog.chips import Chip
from npucli.errors import BadInput
from npucli.units import GIB, MIB

# The AI cores, then perhaps the AI CPUs, the memory, and which media engines it has.
_NAME = re.compile(
    r"(?P<chip>[\w-]+?)[-_]?(?P<template>vir(?P<cores>\d\d)"
    r"(?:_(?P<cpus>\d)c)?(?:_(?P<gib>\d{1,3})g)?(?:_[a-z]{1,5})?)",
    re.IGNORECASE | re.ASCII,
)


def whole_name(name: str) -> str:
    """The name of the chip that a slice is of. Any other name stays as it is."""
    match = _NAME.fullmatch(name)
    return match["chip"] if match else name


def sliced(chip: Chip, name: str) -> Chip:
    """The part of a chip that a name gives, which is all of it unless the name is a slice's.

    What the template does not say goes with the share of the AI cores. For L2 and the memory's
    bandwidth that is our assumption, and no slice was measured.
    """
    if not (match := _NAME.fullmatch(name)):
        return chip
    cores, memory = chip.cores, chip.memory
    share = int(match["cores"]) / cores.ai_cores

    def part(size_bytes: int) -> int:
        return int(size_bytes * share) // MIB * MIB

    capacity_bytes = int(match["gib"]) * GIB if match["gib"] else part(memory.capacity_bytes)
    if not (0 < share <= 1 and part(memory.system_bytes) < capacity_bytes <= memory.capacity_bytes):
        has = f"{cores.ai_cores} AI cores and {memory.capacity_bytes // GIB} GiB"
        message = f"A {chip.name} has no slice {match['template']}."
        raise BadInput("bad_config", message, f"The whole chip has {has}.")
    return replace(
        chip,
        name=chip.name + match["template"].lower(),
        cores=replace(
            cores,
            ai_cores=int(match["cores"]),
            vector_cores=round(cores.vector_cores * share),
            ai_cpus=max(1, int(match["cpus"] or cores.ai_cpus * share)),
        ),
        buffers=replace(chip.buffers, l2_bytes=max(MIB, part(chip.buffers.l2_bytes))),
        memory=replace(
            memory,
            capacity_bytes=capacity_bytes,
            system_bytes=part(memory.system_bytes),
            bandwidth_gb_s=memory.bandwidth_gb_s * share,
        ),
        timing=chip.timing.unmeasured(),
    )
