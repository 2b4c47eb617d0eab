"""The host's copy of the weights, which a model's devices and all its shapes share."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import NamedTuple

from npucli.compiler.ir import Tensor
from npucli.compiler.passes.precision import Rounded
from npucli.ops.rounding import round_to
from npucli.ops.tensors import Array, is_half, widen
from npucli.runtime.overflow import Overflow, in_tensor


class Weight(NamedTuple):
    # Held, so that the identity in its key is never another's.
    data: object
    values: Array
    overflow: Overflow | None = None


def _key(tensor: Tensor) -> Hashable:
    """Each compile rounds a weight anew, so a rounded one goes by its source."""
    data = tensor.data
    return (id(data.source.data), data.dtype) if isinstance(data, Rounded) else id(data)


class Weights:
    def __init__(self) -> None:
        self._loaded: dict[Hashable, Weight] = {}

    def lacks(self, tensor: Tensor) -> bool:
        """Whether having it takes more of the host's memory."""
        return (tensor.known is None or is_half(tensor.dtype)) and _key(tensor) not in self._loaded

    def of(self, tensor: Tensor) -> Weight:
        key = _key(tensor)
        if key not in self._loaded:
            self._loaded[key] = _load(tensor)
        return self._loaded[key]

    def keep_only(self, tensors: Iterable[Tensor]) -> None:
        loaded = self._loaded
        self._loaded = {key: loaded[key] for key in map(_key, tensors) if key in loaded}


def _load(tensor: Tensor) -> Weight:
    if not isinstance(tensor.data, Rounded):
        return Weight(tensor.data, widen(tensor.value()))
    values, overflow = tensor.data.source.value(), None
    for user in list(tensor.users)[:1]:
        source = replace(tensor, name=tensor.data.source.name)
        overflow = in_tensor(user.name, user.op.removeprefix("Fused"), source, values)
    return Weight(tensor.data, round_to(values, tensor.dtype), overflow)
