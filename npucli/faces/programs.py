"""`python -m npucli.faces.programs NAME ARGS...`: what the programs on `npu exec`'s PATH run.

It imports no command-line library, since monitors start it many times a second.
"""

import gc
import signal
import sys
from importlib import import_module

from npucli.errors import NpuError
from npucli.faces.console import Console
from npucli.server import open_server
from npucli.text import plain

PROGRAMS = {
    "npu-smi": "npucli.faces.smi",
    "hccn_tool": "npucli.faces.tools.hccn",
    "ascend-dmi": "npucli.faces.tools.dmi",
    "msnpureport": "npucli.faces.tools.msnpureport",
    "upgrade-tool": "npucli.faces.tools.upgrade",
}


def main(name: str, *arguments: str) -> int:
    try:
        with open_server() as server:
            return import_module(PROGRAMS[name]).run(arguments, server, Console())
    except NpuError as error:
        print(f"{name} (simulated): {plain(error.message)} {plain(error.hint)}", file=sys.stderr)
        return 1 if error.code == "not_simulated" else error.exit_code


if __name__ == "__main__":
    gc.freeze()
    # Ctrl-C and a closed pipe end it as they end the real program.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    exit_code = main(*sys.argv[1:])
    gc.freeze()
    sys.exit(exit_code)
