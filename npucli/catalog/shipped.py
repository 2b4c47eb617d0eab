"""The data that ships in `state/` and `firmware/`, and a user's own file in its place."""

import os
from importlib import import_module

from npucli.errors import NotFound, suggest

# The folder of the drills that run only under Kubernetes.
KUBERNETES_DRILLS = "drills/kubernetes"


def shipped(package: str, *parts: str) -> str:
    """The path of a file in `state/`, `firmware/` or `examples/`, wherever they are installed."""
    return os.path.join(import_module(f"npucli.{package}").__path__[0], *parts)


def shipped_names(folder: str) -> list[str]:
    """The TOML files in a folder of `state/`. One that starts with `_` is only a base."""
    names = os.listdir(shipped("state", folder))
    return sorted(n[:-5] for n in names if n.endswith(".toml") and not n.startswith("_"))


def is_path(name: str) -> bool:
    return name.lower().endswith(".toml") or os.sep in name


def locate(folder: str, name: str, what: str) -> str:
    """The file behind a name: a user's own TOML file, or a shipped one in any letter case."""
    if is_path(name):
        return name
    names = shipped_names(folder)
    for known in names:
        if known.lower() == name.strip().lower():
            return shipped("state", folder, f"{known}.toml")
    hint = f"{suggest(name, names)}Known: {', '.join(names)}; or name a .toml file of your own."
    if os.path.isfile(f"{name}.toml"):
        hint = f"For your own file, write {name}.toml."
    raise NotFound(f"unknown_{what}", f"There is no {what} named {name!r}.", hint, layer="cli")
