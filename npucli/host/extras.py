"""Packages that only some commands need."""

from importlib.util import find_spec
from typing import Literal

from npucli.errors import StateError

# As pip names them. Each is imported with an underscore for its dash.
_PACKAGES = {
    "serve": ("aiohttp", "prometheus-client"),
    "kube": ("aiohttp", "cryptography", "kubernetes-asyncio"),
}


def require_extra(extra: Literal["serve", "kube"], subject: str) -> None:
    packages = _PACKAGES[extra]
    if missing := [name for name in packages if find_spec(name.replace("-", "_")) is None]:
        message = f"{subject} needs Python packages that are not installed: {', '.join(missing)}."
        hint = f"Run `pip install {' '.join(packages)}`, which is the extra npucli[{extra}]."
        raise StateError("missing_extra", message, hint, layer="cli")
