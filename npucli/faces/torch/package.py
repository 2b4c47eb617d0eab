"""What `import torch_npu` does."""

import sys
from functools import partial
from types import ModuleType
from typing import Any

import torch

from npucli.faces.console import missing_attribute
from npucli.faces.torch import backend, fused, npu, outcome, profiler, session

# The first symbol that is missed depends on the pair. This one is from sgl-project/sglang 28628.
_MISSING_SYMBOL = "_ZNK3c1010TensorImpl20is_contiguous_customENS_12MemoryFormatE"

session.on_open.append(outcome.record_if_wished)


class _Fused(torch.optim.Optimizer):
    """What torch_npu's fused optimisers have beyond PyTorch's."""

    def clip_grad_norm_fused_(self, max_norm: float, norm_type: float = 2) -> torch.Tensor:
        parameters = [each for group in self.param_groups for each in group["params"]]
        return torch.nn.utils.clip_grad_norm_(parameters, max_norm, norm_type)


def _module(name: str, **members: Any) -> ModuleType:
    module = ModuleType(f"torch_npu.{name}")
    vars(module).update(members, __getattr__=partial(missing_attribute, module.__name__))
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
        f"NpuFused{name}": type(f"NpuFused{name}", (_Fused, getattr(torch.optim, name)), {})
        for name in ("SGD", "Adam", "AdamW", "Adadelta", "RMSprop")
    }
    parts = {
        "npu": npu,
        "profiler": profiler,
        "optim": _module("optim", **optimizers),
        "version": _module("version", __version__=stack.torch_npu),
        "utils": _module("utils", get_cann_version=lambda module="CANN": stack.toolkit),
        "_C": _module(
            "_C", _npu_get_soc_version=npu.get_soc_version, _npu_getDeviceCount=npu.device_count
        ),
    }
    vars(package).update(parts, **fused.OPERATORS, __version__=stack.torch_npu)
    vars(package).update(__getattr__=partial(missing_attribute, "torch_npu"))
    sys.modules.update({f"torch_npu.{name}": part for name, part in parts.items()})
    for name in ("amp", "memory", "random", "streams", "utils"):
        for parent in ("torch", "torch_npu"):
            sys.modules[f"{parent}.npu.{name}"] = getattr(npu, name)
    # The modules in which the real package defines these.
    for name in ("autocast_mode", "grad_scaler"):
        setattr(npu.amp, name, npu.amp)
        sys.modules[f"torch_npu.npu.amp.{name}"] = npu.amp
