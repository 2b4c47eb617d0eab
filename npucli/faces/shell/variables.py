"""The environment of a command on a node."""

import os
from collections.abc import Sequence

from npucli.faces.environment import tool_environment, tool_variables
from npucli.faces.shell.launchers import ON_PATH, PYTHON_PATH
from npucli.faces.shell.settings import Settings
from npucli.server import Server

# They name the host's own sockets, folders and credentials, which are not there.
_HOSTS_OWN = (
    "XDG_",
    "SSH_",
    "DBUS_",
    "DOCKER_",
    "KUBECONFIG",
    "TMPDIR",
    "OLDPWD",
    "NPU_TOKEN",
    "TZ",
)
_SYSTEM_PATH = ("/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")


def trusted_folders(settings: Settings, programs: str) -> list[str]:
    """The head of the PATH: the site's shims, then our programs."""
    return [*map(os.path.abspath, settings.shims), _root(settings, programs) + ON_PATH]


def _root(settings: Settings, programs: str) -> str:
    return "" if settings.sandbox else programs


def variables_for(
    server: Server, settings: Settings, programs: str, cards: Sequence[int] | None
) -> dict[str, str]:
    variables = tool_environment(
        tool_variables(
            server,
            cards=cards,
            shims=trusted_folders(settings, programs),
            # A sandbox has none of the host's devices, so there is nothing to hide or to harm.
            allow_real_host=settings.sandbox or settings.allow_real_host,
        )
    )
    python_path = (_root(settings, programs) + PYTHON_PATH, variables.get("PYTHONPATH"))
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, python_path))
    if not settings.sandbox:
        return variables
    path = dict.fromkeys([*variables["PATH"].split(os.pathsep), *_SYSTEM_PATH])
    own = {"HOME": "/root", "USER": "root", "LOGNAME": "root", "PATH": os.pathsep.join(path)}
    return {name: v for name, v in variables.items() if not name.startswith(_HOSTS_OWN)} | own
