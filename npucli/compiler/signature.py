"""The shapes of a model's inputs, from what it declares and what the user gives."""

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from npucli.compiler.ir import Tensor, invalid
from npucli.errors import suggest
from npucli.ops.tensors import DType, Shape


class Declared(Struct, frozen=True):
    name: str
    dtype: DType
    # A size, or the name of an open dimension ("" if it has none). None if even the rank is open.
    sizes: tuple[int | str, ...] | None

    @staticmethod
    def of(entry: "Tensor | Declared") -> "Declared":
        return (
            Declared(entry.name, entry.dtype, entry.shape) if isinstance(entry, Tensor) else entry
        )

    def __str__(self) -> str:
        return "[" + ",".join(str(size) or "?" for size in self.sizes or ()) + "]"

    @property
    def is_open(self) -> bool:
        return self.sizes is None or any(isinstance(size, str) for size in self.sizes)

    @property
    def shape(self) -> Shape:
        """Of an input that is not open."""
        return tuple(map(int, self.sizes or ()))

    def takes(self, shape: Shape) -> bool:
        return self.sizes is None or (
            len(shape) == len(self.sizes)
            and all(isinstance(s, str) or s == n for s, n in zip(self.sizes, shape, strict=True))
        )

    def check(self, shape: Shape) -> None:
        if not self.takes(shape):
            message = f"Input {self.name!r} must have the shape {self}, not {list(shape)}."
            hint = "Give it the shape that the model takes, or compile for the other."
            raise invalid("bad_input_shape", message, hint)


def open_dimensions(inputs: Sequence[Declared]) -> tuple[list[str], list[str]]:
    """The names of those that are some input's first axis, and of the others."""
    names = [
        (n, s) for e in inputs for n, s in enumerate(e.sizes or ()) if s and isinstance(s, str)
    ]
    batches = dict.fromkeys(name for axis, name in names if axis == 0)
    return [*batches], [*dict.fromkeys(name for _, name in names if name not in batches)]


def is_total(name: str) -> bool:
    """Exporters call a decoder's mask `total_sequence_length`, or `past_sequence_length + 1`."""
    return "+" in name or name.lower().startswith("total")


def bound(inputs: Sequence[Declared], sizes: Mapping[str, int]) -> list[Declared]:
    """The inputs, with these dimensions fixed."""
    return [
        replace(e, sizes=tuple(sizes.get(s, s) if isinstance(s, str) else s for s in e.sizes))
        if e.sizes
        else e
        for e in inputs
    ]


def narrowed(
    inputs: Sequence[Declared], given: Mapping[str, Shape], batch: int | None = None
) -> list[Declared]:
    """Fix what is given, by an input's name or a dimension's, and what shares a name with it."""
    by_name = {entry.name: entry for entry in inputs}
    batches, lengths = open_dimensions(inputs)
    sizes = {
        n: _size(n, s, [*batches, *lengths], inputs) for n, s in given.items() if n not in by_name
    }
    seen: dict[str, int] = {}
    for entry in bound([by_name[name] for name in given if name in by_name], sizes):
        entry.check(given[entry.name])
        pairs = zip(entry.sizes or (), given[entry.name], strict=False)
        seen |= {name: size for name, size in pairs if name and isinstance(name, str)}
    sizes |= seen
    sizes |= {
        name: total for name in lengths if (total := _total(name, lengths, sizes)) is not None
    }
    fixed = [replace(e, sizes=given.get(e.name, e.sizes)) for e in bound(inputs, sizes)]
    if batch is None:
        return fixed
    fixed = [_with_batch(entry, batch) for entry in fixed]
    if not any(entry.sizes and entry.sizes[0] == batch for entry in fixed):
        fixed_by = "given shapes fix" if given else "model fixes"
        message = f"The batch cannot be {batch}: the {fixed_by} the inputs' first size."
        hint = "Leave out --batch." if given else "Export the model with a dynamic batch axis."
        raise invalid("bad_input_shape", message, hint)
    return fixed


def _size(name: str, shape: Shape, dimensions: Sequence[str], inputs: Sequence[Declared]) -> int:
    if name not in dimensions:
        names = [entry.name for entry in inputs]
        shown = ", ".join([*names[:8], *["..."] * (len(names) > 8)]) or "none"
        hint = f"{suggest(str(name), [*names, *dimensions])}Its inputs are: {shown}."
        hint += f" Its dimensions are: {', '.join(dimensions)}." if dimensions else ""
        raise invalid("unknown_input", f"The model has no input {name!r}.", hint)
    if len(shape) != 1:
        message = f"{name!r} is one dimension, so it cannot be {list(shape)}."
        raise invalid("bad_shape", message, f"Give one size, as in --dim {name}=128.")
    return shape[0]


def _total(name: str, lengths: Sequence[str], sizes: Mapping[str, int]) -> int | None:
    """The size of a dimension that is not given, if it is the sum of some that are."""
    if name in sizes or not is_total(name):
        return None
    parts = [other for other in lengths if other != name]
    if len(parts) != 2:  # With two, Optimum's "+ 1" stands for all the new tokens.
        parts = [part.strip() for part in name.split("+")]
    known = [int(part) if part.isdecimal() else sizes.get(part) for part in parts]
    return None if None in known else sum(filter(None, known))


def _with_batch(entry: Declared, batch: int) -> Declared:
    is_open = entry.sizes and isinstance(entry.sizes[0], str)
    return replace(entry, sizes=(batch, *entry.sizes[1:])) if entry.sizes and is_open else entry


def fix_shapes(
    inputs: Sequence[Declared], given: Mapping[str, Shape], batch: int | None = None
) -> dict[str, Shape]:
    """Every input's shape. A batch that is not given is 1."""
    fixed = [_with_batch(entry, 1) for entry in narrowed(inputs, given, batch)]
    for entry, declared in zip(fixed, inputs, strict=True):
        if not entry.is_open:
            continue
        names = [name for name in open_dimensions(fixed)[1] if not is_total(name)]
        example = ",".join(str(s) if isinstance(s, int) else "128" for s in entry.sizes or (1, ""))
        hint = f"--shape {entry.name}={example} or --input {entry.name}=FILE.npy."
        if names and all(name.isidentifier() for name in names):
            hint = f"{' '.join(f'--dim {name}=128' for name in names)}, {hint}"
        shape = "no declared shape" if entry.sizes is None else f"the dynamic shape {declared}"
        message = f"Input {entry.name!r} has {shape} and no value."
        raise invalid("missing_input", message, f"Give {hint}")
    return {entry.name: entry.shape for entry in fixed}
