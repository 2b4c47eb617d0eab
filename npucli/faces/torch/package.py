"""What `import torch_npu` does."""

import sys
from types import ModuleType
from typing import Any

import torch

from npucli.faces.torch import backend, fused, npu, outcome, profiler, session

# The first symbol that is missed depends on the pair. This one is from sgl-project/sglang 28628.
_MISSING_SYMBOL = "_ZNK3c1010TensorImpl20is_contiguous_customENS_12MemoryFormatE"

session.on_open.append(outcome.record_if_wished)


def _module(name: str, **members: Any) -> ModuleType:
    module = ModuleType(name)
    vars(module).update(members)
    return module


def fill(package: ModuleType) -> None:
    stack = session.current().stack
    if not stack.torch_fits:
        library = f"{package.__path__[0]}/lib/libtorch_npu.so"
        error = ImportError(f"{library}: undefined symbol: {_MISSING_SYMBOL}")
        error.add_note("npu (simulated): torch_npu and PyTorch do not match: see `npu doctor`.")
        raise error
    if not hasattr(torch, "npu"):
        backend.install()
    optimizers = {
        f"NpuFused{name}": getattr(torch.optim, name)
        for name in ("SGD", "Adam", "AdamW", "Adadelta", "RMSprop")
    }
    parts = {"npu": npu, "profiler": profiler, "optim": _module("torch_npu.optim", **optimizers)}
    vars(package).update(
        parts, **fused.OPERATORS, __version__=stack.torch_npu, __getattr__=_missing
    )
    sys.modules.update({f"torch_npu.{name}": part for name, part in parts.items()})
    for part in (npu.amp, npu.memory, npu.random, npu.streams):
        for parent in ("torch", "torch_npu"):
            sys.modules[f"{parent}.npu.{part.__name__.rpartition('.')[2]}"] = part


def _missing(name: str) -> Any:
    raise AttributeError(f"torch_npu.{name} is not simulated, or does not exist.")
