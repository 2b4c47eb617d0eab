"""The simulated torch_npu. See docs/pytorch.md in npucli."""

import sys

from _npu_simulator import face


def _load() -> None:
    build = face("torch.build", "'.[torch]'")
    from npucli.errors import NpuError

    try:
        build.library_path()
    except NpuError as error:
        raise ModuleNotFoundError(f"{error.message} {error.hint}", name=__name__) from None
    from npucli.faces.torch.package import fill

    fill(sys.modules[__name__])


_load()
