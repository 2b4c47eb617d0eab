"""`torch.npu.FloatTensor` and its like, which older scripts use."""

from typing import Any

import torch

_DTYPES = {"Float": torch.float32, "Double": torch.float64, "Half": torch.float16}
_DTYPES |= {"BFloat16": torch.bfloat16, "Long": torch.int64, "Int": torch.int32}
_DTYPES |= {"Short": torch.int16, "Char": torch.int8, "Byte": torch.uint8, "Bool": torch.bool}


class _TensorType(type):
    dtype: torch.dtype

    def __call__(cls, *data: Any) -> torch.Tensor:
        if all(isinstance(size, int | torch.Size) for size in data):
            return torch.empty(*data or [0], dtype=cls.dtype, device="npu")
        return torch.tensor(*data, dtype=cls.dtype, device="npu")

    def __instancecheck__(cls, instance: Any) -> bool:
        return torch.is_tensor(instance) and instance.type() == cls.__name__


# `Tensor.type` goes by a class's full name.
TENSOR_TYPES = {
    f"{name}Tensor": _TensorType(f"torch.npu.{name}Tensor", (), {"dtype": dtype})
    for name, dtype in _DTYPES.items()
}
