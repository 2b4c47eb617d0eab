"""What `import torch` calls, so that it brings torch_npu with it as on a real host."""

import warnings
from importlib import import_module


def load() -> None:
    try:
        import_module("torch_npu")
    except ModuleNotFoundError as error:
        # It is the simulator that lacks something. A program that uses only the CPU may go on.
        warnings.warn(f"torch_npu was not loaded. {error}", stacklevel=1)
