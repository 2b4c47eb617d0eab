"""As a module, one `kubectl exec`: a command in the sandbox, with a container's view."""

import os
import sys

import msgspec
from msgspec import Struct

from npucli.errors import NpuError
from npucli.faces.shell.session import Session
from npucli.faces.shell.settings import Settings
from npucli.host.folders import scratch_folder
from npucli.server import open_file
from npucli.server.visible import in_reach

_CANNOT_RUN, _KILLED = 126, 128


class Order(Struct, frozen=True, kw_only=True):
    state: str
    node: str
    # None is a privileged container, which sees them all.
    cards: list[int] | None
    command: list[str]
    variables: dict[str, str]
    real_tools: bool
    # Holds what is written in the container.
    layer_folder: str


def _run(order: Order) -> int:
    settings = Settings(real_tools=order.real_tools, layer_folder=order.layer_folder)
    with open_file(order.state) as server, scratch_folder("container") as folder:
        # The sandbox shows the working folder, and a container sees none of the user's.
        os.chdir(folder)
        server.node = order.node
        with server.watching():
            present = {device.card for device in in_reach(server.devices.survey().info.devices)}
        cards = order.cards and [card for card in order.cards if card in present]
        with Session(server, settings) as session:
            outcome = session.run(
                order.command,
                cards=cards,
                variables=order.variables,
                given=(0, 1, 2),
                folder="/root",
            )
    code = outcome.exit_code or 0
    return code if code >= 0 else _KILLED - code


if __name__ == "__main__":
    try:
        sys.exit(_run(msgspec.json.decode(sys.argv[1], type=Order)))
    except NpuError as error:
        print(error.message, error.hint if error.code == "no_sandbox" else "", file=sys.stderr)
        sys.exit(_CANNOT_RUN)
