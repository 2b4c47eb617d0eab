"""Records at the edge of the interface: checking those that come in, and errors that go out."""

from collections.abc import Callable, Collection
from typing import Any, TypeVar

import msgspec

from npucli.catalog.servers import Definition
from npucli.errors import BadInput, Exit, Layer, NpuError

T = TypeVar("T")


class Failure(msgspec.Struct, frozen=True, kw_only=True):
    """An error as data, such as one device's in a command over several."""

    code: str
    message: str
    layer: Layer
    hint: str
    acl_code: int | None = None
    exit_code: Exit

    @classmethod
    def of(cls, error: NpuError) -> "Failure":
        return msgspec.convert(error, cls, from_attributes=True)

    def rebuild(self) -> NpuError:
        kind = next(k for k in NpuError.__subclasses__() if k.exit_code == self.exit_code)
        return kind(self.code, self.message, self.hint, layer=self.layer, acl_code=self.acl_code)


def checked(record: T) -> T:
    """Check a record that a Python caller built, as one from a file or a request is checked."""
    try:
        return msgspec.convert(msgspec.to_builtins(record), type(record))
    except (msgspec.ValidationError, TypeError) as error:
        problem, _, field = str(error).partition(" - at `$.")
        message = f"{field.rstrip('`') or 'A value'} is not valid. {problem}."
        raise BadInput("bad_value", message, "Correct that value.") from None


def rewritten(value: Any, fields: Collection[str], change: Callable[[Any], Any]) -> Any:
    """A result with `change` applied to these fields, where set, in each of its records."""
    if type(value) is list:
        return [rewritten(item, fields, change) for item in value]
    if not isinstance(value, msgspec.Struct) or isinstance(value, Definition):
        return value
    changes = {}
    for field in value.__struct_fields__:
        if old := getattr(value, field):
            new = change(old) if field in fields else rewritten(old, fields, change)
            if new is not old:
                changes[field] = new
    return msgspec.structs.replace(value, **changes) if changes else value
