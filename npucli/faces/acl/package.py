"""What `import acl` does."""

import sys
from functools import partial
from types import ModuleType

from npucli.faces.acl import base, descriptions, mdl, rt, streams, util  # noqa: F401
from npucli.faces.acl.calls import FUNCTIONS
from npucli.faces.console import missing_attribute


def fill(package: ModuleType) -> None:
    for name, functions in FUNCTIONS.items():
        module = package if name == "acl" else ModuleType(name)
        vars(module).update(functions, __getattr__=partial(missing_attribute, name))
        if module is not package:
            setattr(package, name.removeprefix("acl."), sys.modules.setdefault(name, module))
