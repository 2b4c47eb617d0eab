"""`sudo`. On a node the script is root already, so it only runs the command."""

import os
import re

from npucli.faces.arguments import Arguments
from npucli.faces.shell.call import Become, Call

_FLAGS = "-n --non-interactive", "-E --preserve-env", "-H --set-home", "-S --stdin", "-k", "-K"
_VALUED = "-u --user=", "-g --group=", "-p --prompt="


def sudo(call: Call) -> int | Become:
    shells = "-i --login", "-s --shell"
    given = Arguments(call.arguments, *_FLAGS, *_VALUED, *shells, "-v --validate", in_order=True)
    words, variables = given.operands, {}
    while words and re.match(r"\w+=", words[0]):
        name, _, variables[name] = words.pop(0).partition("=")
    if "-i" in given or "-s" in given:
        words = ["bash", "-c", '"$@"', "bash", *words] if words else ["bash"]
    if not words:
        return 0
    if not words[0]:
        call.complain("sudo: : command not found")
        return 1
    # By its last name, so that `sudo /sbin/reboot` is ours even with no sandbox.
    ours = (os.path.join(folder, os.path.basename(words[0])) for folder in call.place.trusted)
    is_bare = not call.place.settings.sandbox and not words[0].startswith(".")
    program = next((path for path in ours if is_bare and os.path.isfile(path)), words[0])
    return Become(program, words, variables)
