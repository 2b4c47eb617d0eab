"""A vNPU: a slice of a chip, named after the chip and a template, as in 910B3vir05_1c_16g."""

import re

from msgspec import Struct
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


class Template(Struct, frozen=True):
    """What a slice has of its chip. The last five are media engines."""

    ai_cores: int
    memory_gib: int
    ai_cpus: int
    vpc: int
    venc: int
    vdec: int
    jpegd: int
    jpege: int


# By family. Those of 5 and 10 cores are from a capture of a 910B4, and the others are inferred.
# `{}` is the memory, which goes with the share of the cores.
_MEDIA = {"A2": (9, 0, 2, 24, 4), "310P": (12, 3, 12, 16, 8)}
_TEMPLATES = {
    "A2": {
        "vir12_3c_{}g": (12, 3, 5, 0, 1, 14, 2),
        "vir06_1c_{}g": (6, 1, 2, 0, 0, 7, 1),
        "vir10_3c_{}g": (10, 3, 4, 0, 1, 12, 2),
        "vir10_4c_{}g_m": (10, 4, 9, 0, 2, 24, 4),
        "vir10_3c_{}g_nm": (10, 3, 0, 0, 0, 0, 0),
        "vir05_1c_{}g": (5, 1, 2, 0, 0, 6, 1),
    },
    "310P": {
        "vir01": (1, 1, 1, 0, 1, 2, 1),
        "vir02": (2, 2, 3, 1, 3, 4, 2),
        "vir04": (4, 4, 6, 2, 6, 8, 4),
    },
}


def whole_template(chip: Chip) -> Template:
    """For a chip that has templates."""
    memory_gib = round(chip.memory.capacity_bytes / GIB)
    return Template(chip.cores.ai_cores, memory_gib, 7, *_MEDIA[chip.family])


def templates_of(chip: Chip) -> dict[str, Template]:
    """By name. Only a chip that divides evenly has any."""
    found = {}
    for name, (cores, *rest) in _TEMPLATES.get(chip.family, {}).items():
        whole = whole_template(chip)
        memory_gib = whole.memory_gib * cores // whole.ai_cores
        # The variants in media engines are known only of the 32 GB chip.
        if whole.ai_cores % cores == 0 and (whole.memory_gib <= 32 or not name.endswith("m")):
            found[name.format(memory_gib)] = Template(cores, memory_gib, *rest)
    return found
