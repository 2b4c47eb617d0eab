"""Finding out whether this host can make a sandbox, by making an empty one."""

import os

from npucli.faces.shell import exposure, sandbox
from npucli.faces.shell.launchers import programs_folder
from npucli.faces.shell.layer import Layer
from npucli.faces.shell.supervisor import supervising
from npucli.host.folders import scratch_folder


def try_sandbox() -> None:
    """Raises BadInput, with the reason and the cure, if it cannot."""
    shown = exposure.with_system({}, exposure.own_python())
    with scratch_folder("probe") as folder, open(os.devnull) as nothing:
        options = sandbox.options(
            shown,
            hostname="probe",
            layer=Layer(f"{folder}/layer").folder,
            programs=programs_folder(),
            socket=os.devnull,
            network=False,
        )
        with supervising([nothing.fileno()] * 3, options) as supervisor:
            supervisor.build(shown, "work")
