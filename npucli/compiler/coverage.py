"""Every operator that a model may use, and how the compiler runs it."""

import inspect
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, Literal

import onnx
from msgspec import Struct, field

from npucli.compiler.control import CONTROL
from npucli.compiler.frontend import contrib, sequences
from npucli.errors import NotFound, suggest
from npucli.ops.registry import Operator, Preference, operators
from npucli.ops.work import Unit

# By a device kernel; as the operators that it is made of; by the compiler itself; on the
# host's CPU; or not at all.
Route = Literal["kernel", "expansion", "compiler", "fallback", "refused"]


class ImplementationInfo(Struct, frozen=True):
    name: str
    unit: Unit
    suits: str
    # The preference that it needs, if any.
    prefer: Preference | None


class OperatorInfo(Struct, frozen=True, kw_only=True):
    name: str
    route: Route
    # With large operands of the AI cores' types. None where it is not one kernel.
    unit: Unit | None = None
    since_opset: int
    # Whether it can join a fused chain of element-wise operators.
    fuses: bool = False
    attributes: tuple[str, ...] = ()
    # The values that the kernel takes, for attributes where it does not take all.
    constraints: dict[str, list[str]] = field(default_factory=dict)
    # Of the newest form. The first that suits a node is taken.
    implementations: tuple[ImplementationInfo, ...] = ()


def _of_kernel(forms: list[Operator]) -> OperatorInfo:
    newest = forms[-1]
    return OperatorInfo(
        name=newest.name,
        route="kernel",
        unit=newest.cost.unit,
        since_opset=forms[0].since,
        fuses=newest.elementwise,
        attributes=tuple(sorted({key for form in forms for key in form.attributes})),
        constraints={
            key: [str(value) for value in values if value is not None]
            for key, values in newest.only.items()
        },
        implementations=tuple(
            ImplementationInfo(
                each.choice.name, each.cost.unit, each.choice.suits, each.choice.prefer
            )
            for each in (*newest.others, newest)
        ),
    )


def _route(name: str, schema: onnx.defs.OpSchema) -> Route:
    if name in CONTROL or name in sequences.OPERATORS or name in ("Constant", "SequenceMap"):
        return "compiler"
    if name.endswith(("Map", "DictVectorizer")):
        return "refused"  # Their operands or results are not tensors.
    if any(a.type == onnx.defs.OpSchema.AttrType.GRAPH for a in schema.attributes.values()):
        return "expansion" if _has_body(schema) else "refused"
    return "expansion" if _has_body(schema) else "fallback"


def _has_body(schema: Any) -> bool:
    return bool(schema.function_opset_versions or schema.context_dependent_function_opset_versions)


def _of_schemas() -> Iterator[OperatorInfo]:
    """Each operator's oldest form comes last."""
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda s: -s.since_version):
        name = f"{schema.domain}.{schema.name}".lstrip(".")
        route = _route(name, schema)
        yield OperatorInfo(
            name=name,
            route=route,
            unit="host" if route == "fallback" else None,
            since_opset=schema.since_version,
            attributes=tuple(sorted(schema.attributes)),
        )


def _of_contrib() -> Iterator[OperatorInfo]:
    for name, expansion in contrib.EXPANSIONS.items():
        keys = sorted(inspect.getfullargspec(expansion).kwonlyargs)
        yield OperatorInfo(name=name, route="expansion", since_opset=1, attributes=tuple(keys))


def list_operators(names: Sequence[str] = ()) -> list[OperatorInfo]:
    """All of them, or those that are named, in any letter case."""
    kernels = (_of_kernel(list(forms)) for _, forms in groupby(operators(), lambda op: op.name))
    known = {info.name.lower(): info for info in (*_of_schemas(), *_of_contrib(), *kernels)}
    for name in names:
        if name.strip().lower() not in known:
            hint = f"{suggest(name, (info.name for info in known.values()))}`npu ops` lists them."
            message = f"There is no operator {name!r}."
            raise NotFound("unknown_operator", message, hint, layer="compiler")
    if names:
        return [known[name.strip().lower()] for name in names]
    return sorted(known.values(), key=lambda info: ("." in info.name, info.name.lower()))
