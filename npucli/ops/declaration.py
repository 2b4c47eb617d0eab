"""What kernels are written with. An operator declares its shape rule, cost and kernel together.

A kernel's signature is the operator's contract: its positional parameters are the inputs, and its
keyword-only ones are the attributes, with their defaults. Any other attribute is refused. Two
keywords are reserved: `call` receives the Call, and `out` an array that the kernel may write to.

Lookups here see what is declared so far. Outside `ops`, use `registry`, which loads all first.
"""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, TypeVar

import numpy as np
from msgspec import Struct, structs

from npucli.errors import BadInput, suggest
from npucli.ops import work
from npucli.ops.tensors import Array, TensorType, is_half, widen
from npucli.text import counted

# The newest opset of the default domain that the kernels were checked against.
LATEST_OPSET = 29
# The AI cores have no instructions for these, so arithmetic on them goes to the AI CPU.
AI_CPU_TYPES = frozenset(map(np.dtype, ("float64", "complex64", "complex128", "uint64", "object")))
# How NumPy and Python reject operands and attributes that make no sense.
_REJECTIONS = (ValueError, LookupError, TypeError, ArithmeticError)

Kernel = TypeVar("Kernel", bound=Callable[..., Any])
T = TypeVar("T")
Outputs = Sequence[TensorType]
Preference = Literal["speed", "precision"]
ShapeRule = Callable[["Call"], TensorType | Outputs]


class Unsupported(BadInput):
    """A valid operator, or a form of one, that has no device kernel. The host may still run it."""

    def __init__(self, message: str, hint: str = "`npu ops` lists the device kernels.") -> None:
        super().__init__("unsupported_operator", message, hint, layer="compiler")


class Mismatch(BadInput):
    """Operands or attributes that the operator's definition does not allow."""

    def __init__(self, message: str) -> None:
        hint = "Check the shapes and types of the inputs."
        super().__init__("operand_mismatch", message, hint, layer="compiler")


def require(holds: object, constraint: str, actual: object) -> None:
    """Refuse operands that break the operator's own definition."""
    if not holds:
        raise Mismatch(f"{constraint}, but got {actual}.")


def supported(name: str, actual: object, allowed: Collection[object]) -> None:
    """Refuse an attribute value or a type that the device kernel does not implement."""
    if actual not in allowed:
        choices = ", ".join(map(str, allowed))
        raise Unsupported(f"The device kernel needs {name} to be one of {choices}, not {actual}.")


class Cost(Struct, frozen=True):
    rule: Callable[["Call", Outputs], work.Work]
    # Where the operator runs when its operands are large and of a type that the AI cores have.
    unit: work.Unit
    # Set for operators whose every output element depends only on the same element of each input.
    passes: work.Passes | None = None


def always(call: "Call") -> bool:
    return True


class Choice(Struct, frozen=True):
    """When one of an operator's implementations is used."""

    name: str
    # In words, for `npu ops`.
    suits: str
    when: Callable[["Call"], bool] = always
    prefer: Preference | None = None


GENERAL = Choice("general", "anything else")


class Operator(Struct, frozen=True, kw_only=True):
    # ONNX's name; in a domain other than the default one, "domain.Name".
    name: str
    since: int
    shape: ShapeRule
    cost: Cost
    kernel: Callable[..., Any]
    # Every attribute; a required one maps to inspect.Parameter.empty.
    attributes: Mapping[str, Any]
    min_inputs: int
    max_inputs: int | None
    takes_call: bool
    takes_out: bool
    # The values that the kernel implements, for attributes where it does not implement all.
    only: Mapping[str, Collection[object]]
    # Whether its operands may be strings.
    strings: bool = False
    # Its other implementations, each an Operator with a `choice`. The first that suits is taken.
    others: list["Operator"] = []
    choice: Choice = GENERAL

    @property
    def elementwise(self) -> bool:
        return self.cost.passes is not None

    @property
    def required_attributes(self) -> list[str]:
        return [key for key, value in self.attributes.items() if value is inspect.Parameter.empty]


class Call(Struct, frozen=True, eq=False):
    """An operator with the operand types and the attributes of one node. Made by `bind`."""

    operator: Operator
    opset: int
    inputs: tuple[TensorType | None, ...]
    # With defaults filled in.
    attrs: Mapping[str, Any]
    output_count: int
    prefer: Preference = "speed"
    # See `once_per_call`.
    prepared: dict[object, Any] = {}

    def __getitem__(self, index: int) -> TensorType:
        """An input that must be there."""
        operand = self.optional(index)
        if operand is None:
            raise Mismatch(f"{self.operator.name} needs input {index}, which is missing.")
        return operand

    def optional(self, index: int) -> TensorType | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def known(self, index: int) -> Array | None:
        """An optional input's contents. Raises DependsOnData if it is there but they are not."""
        operand = self.optional(index)
        return None if operand is None else operand.known()

    @property
    def operands(self) -> list[TensorType]:
        return [operand for operand in self.inputs if operand is not None]

    def choose(self, prefer: Preference) -> "Call":
        """The same call, with the implementation that suits its operands and the preference."""
        chosen = self.operator
        for other in chosen.others:
            if other.choice.prefer in (None, prefer) and other.choice.when(self):
                chosen = other
                break
        return structs.replace(self, operator=chosen, prefer=prefer, prepared={})

    def infer(self) -> tuple[TensorType, ...]:
        """The outputs' types. Raises DependsOnData if only running the kernel can tell."""
        try:
            found = self.operator.shape(self)
        except _REJECTIONS as error:
            raise self._mismatch(error) from error
        outputs = (found,) if isinstance(found, TensorType) else tuple(found)
        if len(outputs) < self.output_count:
            raise Unsupported(
                f"The device kernel of {self.operator.name} gives "
                f"{counted(len(outputs), 'output')}, "
                f"not {self.output_count}."
            )
        for output in outputs:
            require(min(output.shape, default=0) >= 0, "Sizes must not be negative", output)
        return outputs[: self.output_count]

    def work(self, outputs: Outputs) -> work.Work:
        """What the kernel does; the record's `unit` says where."""
        try:
            found = self.operator.cost.rule(self, outputs)
        except _REJECTIONS as error:
            raise self._mismatch(error) from error
        computes = isinstance(found, work.MatMul | work.Conv | work.Attention | work.Vector)
        if computes and any(t.dtype in AI_CPU_TYPES for t in (self[0], *outputs)):
            return work.AiCpu(
                operations=found.flops,
                read_bytes=found.read_bytes,
                written_bytes=found.written_bytes,
            )
        return found

    def run(self, *arrays: Array | None, out: Array | None = None) -> tuple[Array, ...]:
        """Compute the outputs. Half-precision values go in and come out as float32, unrounded.

        `out` is an offer: a contiguous array for the first output that overlaps no input. A result
        that `is` it needs no copy. Other results may be views of the inputs.
        """
        try:
            with np.errstate(all="ignore"):
                found = self.compute(*[a if a is None else widen(a) for a in arrays], out=out)
        except _REJECTIONS as error:
            raise self._mismatch(error) from error
        if isinstance(found, np.ndarray):
            return (widen(found),)
        results = found if isinstance(found, tuple | list) else (found,)
        return tuple([widen(np.asarray(result)) for result in results[: self.output_count]])

    def compute(self, *arrays: Array | None, out: Array | None = None) -> Any:
        """The bare kernel, for kernels and shape rules that are built on others."""
        extra: dict[str, Any] = {"call": self} if self.operator.takes_call else {}
        if out is not None and self.operator.takes_out and not is_half(out.dtype):
            extra["out"] = out
        return self.operator.kernel(*arrays, **self.attrs, **extra)

    def _mismatch(self, error: Exception) -> Mismatch:
        operands = ", ".join(map(repr, self.operands))
        return Mismatch(f"{self.operator.name} cannot take ({operands}): {str(error).strip()}.")


def once_per_call(prepare: Callable[[Call], T]) -> Callable[[Call], T]:
    """For what a kernel works out from its operands' types, which is the same at every launch."""

    @functools.wraps(prepare)
    def remembered(call: Call) -> T:
        if prepare not in call.prepared:
            call.prepared[prepare] = prepare(call)
        return call.prepared[prepare]

    return remembered


_OPERATORS: dict[str, dict[int, Operator]] = {}


def operator(
    name: str,
    *,
    since: int = 1,
    shape: ShapeRule,
    cost: Cost,
    only: Mapping[str, Collection[object]] | None = None,
    strings: bool = False,
) -> Callable[[Kernel], Kernel]:
    """Register a kernel for `name` from opset `since` on, in place of any registered before."""

    def register(kernel: Kernel) -> Kernel:
        described = describe(name, since, shape, cost, kernel, only or {})
        _OPERATORS.setdefault(name, {})[since] = structs.replace(described, strings=strings)
        return kernel

    return register


def implementation(
    operator: str,
    name: str,
    *,
    suits: str,
    when: Callable[[Call], bool] = always,
    prefer: Preference | None = None,
    cost: Cost | None = None,
    opset: int = LATEST_OPSET,
) -> Callable[[Kernel], Kernel]:
    """Add a kernel that takes the place of an operator's general one, `when` a call suits it.

    It has the operator's inputs, attributes and shape rule. A later one is asked before an earlier.
    """

    def register(kernel: Kernel) -> Kernel:
        general = find(operator, opset)
        own = describe(operator, general.since, general.shape, cost or general.cost, kernel, {})
        choice = Choice(name, suits, when, prefer)
        earlier = [other for other in general.others if other.choice.name != name]
        general.others[:] = [structs.replace(own, choice=choice), *earlier]
        return kernel

    return register


def registered(name: str) -> Operator:
    """The newest form so far, for a kernel module that builds on one that it has imported."""
    return _OPERATORS[name][max(_OPERATORS[name])]


def describe(
    name: str,
    since: int,
    shape: ShapeRule,
    cost: Cost,
    kernel: Callable[..., Any],
    only: Mapping[str, Collection[object]],
) -> Operator:
    parameters = inspect.signature(kernel).parameters.values()
    inputs = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    keywords = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
    variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters)
    return Operator(
        name=name,
        since=since,
        shape=shape,
        cost=cost,
        kernel=kernel,
        attributes={key: value for key, value in keywords.items() if key not in ("call", "out")},
        min_inputs=sum(p.default is p.empty for p in inputs),
        max_inputs=None if variadic else len(inputs),
        takes_call="call" in keywords,
        takes_out="out" in keywords,
        only=only,
    )


def operators() -> list[Operator]:
    """Every registered form of every operator, by name and opset."""
    return [forms[since] for _, forms in sorted(_OPERATORS.items()) for since in sorted(forms)]


def find(name: str, opset: int = LATEST_OPSET) -> Operator:
    forms = _OPERATORS.get(name)
    if not forms:
        hint = f"{suggest(name, _OPERATORS)}`npu ops` lists the device kernels."
        raise Unsupported(f"{name} has no device kernel.", hint)
    if opset < min(forms):
        raise Unsupported(
            f"The device kernel of {name} needs opset {min(forms)} or newer, not {opset}.",
            "Export the model again with a newer opset.",
        )
    return forms[max(since for since in forms if since <= opset)]


def bind(
    name: str,
    opset: int,
    inputs: Sequence[TensorType | None],
    attrs: Mapping[str, Any] | None = None,
    outputs: int = 1,
) -> Call:
    """Pick the kernel for a node, or say which constraint the node breaks."""
    chosen, attrs, inputs = find(name, opset), attrs or {}, list(inputs)
    for key in attrs.keys() - chosen.attributes.keys():
        known = ", ".join(chosen.attributes) or "none"
        raise Unsupported(f"The device kernel of {name} has no attribute {key!r}; it has {known}.")
    filled = {**chosen.attributes, **attrs}
    for key in chosen.required_attributes:
        if key not in attrs:
            raise Mismatch(f"{name} needs the attribute {key!r}.")
    for key, allowed in chosen.only.items():
        supported(f"{name}'s {key}", filled[key], allowed)
    if chosen.max_inputs is not None and len(inputs) > chosen.max_inputs:
        raise Unsupported(
            f"The device kernel of {name} takes at most {counted(chosen.max_inputs, 'input')}, "
            f"not {len(inputs)}."
        )
    call = Call(chosen, opset, tuple(inputs), filled, outputs)
    for index in range(chosen.min_inputs):
        call[index]
    if not chosen.strings and any(operand.dtype.kind in "OUS" for operand in call.operands):
        raise Unsupported(f"The device kernel of {name} needs numbers, not strings.")
    return call
