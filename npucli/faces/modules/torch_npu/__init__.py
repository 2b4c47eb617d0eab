"""The simulated torch_npu. See docs/pytorch.md in npucli."""

import sys


def _load() -> None:
    try:
        from npucli.errors import NpuError
        from npucli.faces.torch.build import library_path
    except ImportError:
        message = f"{sys.executable} needs npu too: in npu's folder, `pip install '.[torch]'`."
        raise ModuleNotFoundError(message, name="npucli") from None
    try:
        library_path()
    except NpuError as error:
        raise ModuleNotFoundError(f"{error.message} {error.hint}", name=__name__) from None
    from npucli.faces.torch.package import fill

    fill(sys.modules[__name__])


_load()
