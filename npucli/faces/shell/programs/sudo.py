"""`sudo` and its kin. A node has one uid, so another user differs only in name and home."""

import os
import re

from npucli.faces.arguments import Arguments
from npucli.faces.shell.call import Become, Call
from npucli.faces.shell.files import USERS
from npucli.text import plain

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
    return _run_as(call, given.get("-u", "root"), words, variables)


def su(call: Call) -> int | Become:
    known = "-l --login", "-c --command=", "-s --shell=", "-m -p", "-u --user="
    given = Arguments(call.arguments, *known)
    operands = [word for word in given.operands if word != "-"]
    if "-u" in given and operands:
        return _run_as(call, given.get("-u"), operands, {})
    user, *rest = operands or ["root"]
    command = ["-c", given.get("-c")] * ("-c" in given)
    return _run_as(call, user, [given.get("-s", "bash"), *command, *rest], {})


runuser = su


def sshpass(call: Call) -> int | Become:
    """No node asks for a password."""
    words = Arguments(call.arguments, "-p=", "-f=", "-e", in_order=True).operands
    return _run_as(call, "root", words or [""], {})


def _run_as(call: Call, user: str, words: list[str], variables: dict[str, str]) -> int | Become:
    if user not in USERS:
        call.complain(f"{call.name}: unknown user {plain(user)}")
        return 1
    if not words[0]:
        call.complain(f"{call.name}: : command not found")
        return 1
    if call.place.settings.sandbox:
        variables = {"USER": user, "LOGNAME": user, "HOME": USERS[user][1]} | variables
    # By its last name, so that `sudo /sbin/reboot` is ours even with no sandbox.
    ours = (os.path.join(folder, os.path.basename(words[0])) for folder in call.place.trusted)
    is_bare = not call.place.settings.sandbox and not words[0].startswith(".")
    program = next((path for path in ours if is_bare and os.path.isfile(path)), words[0])
    return Become(program, words, variables)
