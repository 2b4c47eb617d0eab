"""A simulated Ascend NPU server. Its public names load on first use, so importing this is free."""

from npucli.version import __version__ as __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from npucli.compiler.api import compile as compile
    from npucli.compiler.api import load_graph as load_graph
    from npucli.compiler.stored import load_model as load_model
    from npucli.compiler.stored import save_model as save_model
    from npucli.errors import NpuError as NpuError
    from npucli.opening import open_server as open_server
    from npucli.profiler.api import profile as profile
    from npucli.runtime.cache import ResultCache as ResultCache
    from npucli.runtime.checkpoint import Checkpoint as Checkpoint
    from npucli.runtime.context import Buffer as Buffer
    from npucli.runtime.context import Context as Context
    from npucli.runtime.executor import Executor as Executor
    from npucli.runtime.program import Program as Program
    from npucli.runtime.streams import Event as Event
    from npucli.runtime.streams import Stream as Stream

_HOMES = {
    "Buffer": "runtime.context",
    "Checkpoint": "runtime.checkpoint",
    "Context": "runtime.context",
    "Event": "runtime.streams",
    "Executor": "runtime.executor",
    "NpuError": "errors",
    "Program": "runtime.program",
    "ResultCache": "runtime.cache",
    "Stream": "runtime.streams",
    "compile": "compiler.api",
    "load_graph": "compiler.api",
    "load_model": "compiler.stored",
    "open_server": "opening",
    "profile": "profiler.api",
    "save_model": "compiler.stored",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name == "backend":
        return import_module(f"{__name__}.backend")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]
