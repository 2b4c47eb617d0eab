"""`npu ops`."""

from collections import Counter
from typing import TYPE_CHECKING

import click

from npucli.cli.base import App, command

if TYPE_CHECKING:
    from npucli.compiler.coverage import ImplementationInfo, OperatorInfo

_UNITS = ["cube", "vector", "aicpu", "host", "none"]
_PLACES = {
    "none": "free view",
    "host": "host (fallback)",
    "expansion": "as its parts",
    "compiler": "in the compiler",
}


@command()
@click.argument("names", metavar="[OPERATOR]...", nargs=-1)
@click.option(
    "--unit", type=click.Choice(_UNITS, case_sensitive=False), help="Only those that run there."
)
@click.option("--chains", is_flag=True, help="List the kernels that a chain may name instead.")
@click.option("--models", is_flag=True, help="List the built-in models instead.")
def ops(app: App, names: tuple[str, ...], unit: str | None, chains: bool, models: bool) -> None:
    """List the operators and where each runs.

    The unit is the usual one. Name an operator to see its other implementations, and which nodes
    get them. `npu compile --explain` shows what a model's nodes got.

    Examples:
        npu ops
        npu ops Resize MatMul
        npu ops --unit host
        npu ops --models
    """
    if chains + models + bool(names or unit) > 1:
        raise click.UsageError("--chains and --models each stand alone.")
    if chains or models:
        from npucli.compiler import zoo

        listed = zoo.kernel_names() if chains else zoo.names()
        app.show(
            {"kernels" if chains else "models": listed}, lambda _: click.echo("\n".join(listed))
        )
        return
    from npucli.compiler.coverage import list_operators

    found = [info for info in list_operators(names) if unit in (None, info.unit)]
    app.show({"operators": found}, lambda _: (_draw_each if names else _draw_all)(found))


def _place(info: "OperatorInfo") -> str:
    word = info.unit or info.route
    return _PLACES.get(word, word)


def _choices(info: "OperatorInfo") -> str:
    return ", ".join(each.name for each in info.implementations) if info.implementations[1:] else ""


def _described(each: "ImplementationInfo") -> tuple[str, str]:
    asked = f" with --prefer {each.prefer}," if each.prefer else ""
    return (
        f"Implementation {each.name}",
        f"{_PLACES.get(each.unit, each.unit)};{asked} for {each.suits}",
    )


def _draw_all(found: list["OperatorInfo"]) -> None:
    from npucli.cli.render import draw, table

    rows = [
        (i.name, _place(i), i.since_opset, "yes" if i.fuses else "", _choices(i)) for i in found
    ]
    counts = Counter(map(_place, found)).most_common()
    total = f"{len(found)} operators: {', '.join(f'{n} {place}' for place, n in counts)}."
    draw(table(["Operator", "Runs", ">From opset", "Chains", "Implementations"], rows), total)


def _draw_each(found: list["OperatorInfo"]) -> None:
    from npucli.cli.render import draw, fields

    draw(
        *(
            fields(
                [
                    ("Operator", info.name),
                    ("Runs", _place(info)),
                    ("From opset", info.since_opset),
                    ("Joins chains", "yes" if info.fuses else "no"),
                    ("Attributes", ", ".join(info.attributes) or None),
                    *((key, " | ".join(values)) for key, values in info.constraints.items()),
                    *map(_described, info.implementations if _choices(info) else ()),
                ]
            )
            for info in found
        )
    )
