"""npu-smi's tables of vNPUs: the templates, and what a chip has been cut into."""

from collections.abc import Callable

from npucli.catalog.slices import Template, templates_of, whole_template
from npucli.faces.smi.grammar import Options
from npucli.faces.view import ChipView

_WIDE, _NARROW = 90, 79


def _boxed(width: int, *lines: str) -> list[str]:
    """`-` stands for a rule, and `=` for the one under the headings."""
    rules = {"-": f"+{'-' * width}+", "=": f"|{'=' * width}|"}
    return [rules.get(line) or f"|{line:{width}}|" for line in lines]


def _template_row(*cells: object) -> str:
    return "{:20}{:<10}{:<10}{:<10}{:<15}{:<15}{:<10}".format(*map(str, cells))


def template_table(chip: ChipView) -> list[str]:
    rows = []
    for name, t in templates_of(chip.model).items():
        rows += [
            _template_row(name, t.ai_cores, t.memory_gib, t.ai_cpus, t.vpc, t.venc, t.jpegd),
            _template_row("", "", "", "", 0, t.vdec, t.jpege),
            "-",
        ]
    head = [
        "NPU instance template info is:",
        _template_row("Name", "AICORE", "Memory", "AICPU", "VPC", "VENC", "JPEGD"),
        _template_row("", "", " GB", "", "PNGD", "VDEC", "JPEGE"),
    ]
    return _boxed(_WIDE, "-", *head, "=", *rows)


def _resource_row(*cells: str) -> str:
    return " {:10}{:10}{:9}{:7}{:8}{:8}{:9}{:9}{}".format(*cells)


def _slice_row(*cells: object) -> str:
    return "  {:<9}|  {:<14}|  {:<14}|  {:<8}|  {}".format(*cells)


def slice_table(chip: ChipView) -> list[str]:
    """No container ever has one of ours."""
    known, whole, slices = templates_of(chip.model), whole_template(chip.model), chip.access.slices
    cells = []
    for field in Template.__struct_fields__:
        total = getattr(whole, field)
        used = sum(getattr(known[each.template], field) for each in slices)
        cells.append(f"{max(0, total - used)}/{total}")
    rows = [_slice_row(each.id, each.group, "0" * 12, 0, each.template) for each in slices]
    return _boxed(
        _NARROW,
        "-",
        " NPU resource static info as follow:",
        " Format:Free/Total                   NA: Currently, query is not supported.",
        _resource_row("AICORE", "Memory", "AICPU", "VPC", "VENC", "VDEC", "JPEGD", "JPEGE", "PNGD"),
        f"{'':12}GB",
        "=",
        _resource_row(*cells, "NA/NA"),
        "-",
        f" Total number of vnpu: {len(slices)}",
        "-",
        _slice_row("Vnpu ID", "Vgroup ID", "Container ID", "Status", "Template Name"),
        "-",
        *(line for row in rows for line in (row, "-")),
    )


def answer(kind: str, options: Options) -> list[str]:
    """Empty where the chip cannot be cut."""
    if kind == "info-vnpu" and options.chip_id is None:
        raise options.missing("chip id")
    chips = options.chips
    return QUERIES[kind](chips[0]) if chips and templates_of(chips[0].model) else []


QUERIES: dict[str, Callable[[ChipView], list[str]]] = {
    "template-info": template_table,
    "info-vnpu": slice_table,
    "vnpu-mode": lambda chip: [f"\t{'vnpu-mode':30} : docker"],
    "vnpu-cfg-recover": lambda chip: [f"\t{'VNPU config recover mode':30} : Enable"],
}
