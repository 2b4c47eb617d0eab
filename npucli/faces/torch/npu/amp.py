"""Mixed precision under torch_npu's own names."""

from functools import partial
from typing import Any

import torch

from npucli.faces.torch import failures, session


class autocast(torch.amp.autocast):
    def __init__(
        self, enabled: bool = True, dtype: torch.dtype = torch.float16, cache_enabled: bool = True
    ) -> None:
        super().__init__("npu", dtype, enabled, cache_enabled)


class GradScaler(torch.amp.GradScaler):
    """Unless it is `dynamic`, the scale stays as it began."""

    def __init__(
        self,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        dynamic: bool = True,
        enabled: bool = True,
    ) -> None:
        super().__init__("npu", init_scale, growth_factor, backoff_factor, growth_interval, enabled)
        self._dynamic = dynamic

    def unscale_(self, optimizer: torch.optim.Optimizer) -> None:
        # PyTorch's inverts the scale in float64, and torch_npu's has no such warning to give.
        warned = session.current().warned
        silenced = {failures.NARROWED} - warned
        warned |= silenced
        try:
            super().unscale_(optimizer)
        finally:
            warned -= silenced

    def update(self, new_scale: Any = None) -> None:
        super().update(self.get_scale() if new_scale is None and not self._dynamic else new_scale)


custom_fwd = partial(torch.amp.custom_fwd, device_type="npu")
custom_bwd = partial(torch.amp.custom_bwd, device_type="npu")
