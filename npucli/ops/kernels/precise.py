"""The implementations that `--prefer precision` chooses.

They stand for longer series and compensated sums on the vector unit, and give what float64 rounds
to. Their numbers of passes are ours.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from npucli.ops.costs import elementwise, rows
from npucli.ops.declaration import Call, Cost, implementation
from npucli.ops.kernels import norms
from npucli.ops.kernels.activations import erf, gelu
from npucli.ops.tensors import Array
from npucli.ops.work import Passes


def _is_narrow(call: Call) -> bool:
    return call[0].dtype.itemsize < 8 and call[0].dtype.kind not in "iu"


def _in_double(
    operator: str, general: Callable[..., Any], name: str, suits: str, cost: Cost
) -> None:
    @implementation(operator, name, suits=suits, when=_is_narrow, prefer="precision", cost=cost)
    def kernel(x: Array, *others: Array | None, **attrs: Any) -> list[Array] | Array:
        found = general(x.astype(np.float64), *others, **attrs)
        if isinstance(found, tuple):
            return [result.astype(x.dtype) for result in found]
        return found.astype(x.dtype)


_TAILS = "results that are exact far into the tails"
_in_double("Erf", erf, "long-series", _TAILS, elementwise(24, 2))
_in_double("Gelu", gelu, "long-series", _TAILS, elementwise(26, 2))

_SUMS = "sums that lose nothing over long rows"
_in_double(
    "Softmax", norms.softmax, "compensated", _SUMS, rows("softmax", Passes(5, 2), 3, norms.one_axis)
)
_in_double(
    "LayerNormalization",
    norms.layer_norm,
    "compensated",
    _SUMS,
    rows("norm", Passes(11), 4, norms.from_axis),
)
_in_double(
    "RMSNormalization",
    norms.rms_norm,
    "compensated",
    _SUMS,
    rows("norm", Passes(6), 2, norms.from_axis),
)
