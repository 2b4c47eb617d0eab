"""How the stand-ins here reach the simulator, which the program's Python may lack."""

import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType


def face(name: str, requirement: str = ".") -> ModuleType:
    if find_spec("npucli") is None:
        message = f"{sys.executable} needs npu too: in npu's folder, `pip install {requirement}`."
        raise ModuleNotFoundError(message, name="npucli")
    return import_module(f"npucli.faces.{name}")
