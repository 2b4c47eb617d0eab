"""What `import acl` does."""

import sys
from functools import partial
from types import ModuleType
from typing import NoReturn

from npucli.faces.acl import base, descriptions, mdl, rt, streams, util  # noqa: F401
from npucli.faces.acl.calls import FUNCTIONS


def fill(package: ModuleType) -> None:
    for name, functions in FUNCTIONS.items():
        module = package if name == "acl" else ModuleType(name)
        vars(module).update(functions, __getattr__=partial(missing, name))
        if module is not package:
            setattr(package, name.removeprefix("acl."), sys.modules.setdefault(name, module))


def missing(namespace: str, name: str) -> NoReturn:
    raise AttributeError(f"{namespace}.{name} is not simulated, or does not exist.")
