"""`mpirun`, for hccl_test's programs alone."""

import os
import re
from itertools import pairwise

from npucli.errors import BadInput
from npucli.faces.console import not_simulated
from npucli.faces.shell.call import Call
from npucli.faces.shell.programs.remote import node_named
from npucli.faces.tools.hccl import TESTS, run_test

_RANKS, _HOST_FILE = ("-n", "-np", "--np"), ("-f", "-hostfile", "--hostfile", "-machinefile")
_HOSTS = ("-H", "-host", "--host", "-hosts")


def alone(call: Call) -> int:
    """A test that is started without `mpirun` has one rank."""
    return run_test([call.name, *call.arguments], 1, [call.server], call)


def mpirun(call: Call) -> int:
    words = call.arguments
    start = next((n for n, word in enumerate(words) if os.path.basename(word) in TESTS), None)
    if start is None:
        raise not_simulated("Any program but hccl_test's")
    values = dict(pairwise(words[:start]))
    ranks = next((values[flag] for flag in _RANKS if flag in values), "")
    if not re.fullmatch(r"[1-9]\d{0,5}", ranks):
        raise BadInput("bad_usage", "the number of ranks is missing.", "Give it with -n.")
    listed = [host for flag in _HOSTS if flag in values for host in values[flag].split(",")]
    for path in (values[flag] for flag in _HOST_FILE if flag in values):
        listed += call.read_text(path).splitlines()
    nodes = []
    for host in dict.fromkeys(filter(None, (re.split(r"[:\s#]", h.strip())[0] for h in listed))):
        if (node := node_named(call.server, host)) is None:
            raise BadInput("no_such_node", f"there is no host {host!r}.", "See /etc/hosts.")
        nodes.append(call.server.on(node.name))
    return run_test(words[start:], int(ranks), nodes or [call.server], call)
