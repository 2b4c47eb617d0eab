"""`curl` and `wget`. What is sent to a webhook is recorded, answered with 200, and goes nowhere."""

import re

from npucli.errors import BadInput
from npucli.faces.arguments import Arguments
from npucli.faces.console import not_simulated
from npucli.faces.shell.call import Become, Call
from npucli.text import plain

_BODIES = ("-d --data --data-binary --data-ascii --json=", "--data-raw --data-urlencode -F --form=")
_CURL = (
    *_BODIES, "-X --request=", "-o --output=", "-w --write-out=", "-i --include", "--url=",
    "-H --header=", "-u --user=", "-m --max-time=", "--connect-timeout=", "--retry=",
    "--retry-delay=", "-A --user-agent=", "--cacert=", "-x --proxy=", "--noproxy=",
    "-s --silent", "-S --show-error", "-f --fail", "--fail-with-body", "-L --location",
    "-k --insecure", "-v --verbose", "-g --globoff", "--compressed", "--retry-all-errors",
)  # fmt: skip
_WGET = (
    "--post-data --body-data=", "--post-file --body-file=", "-O --output-document=", "--method=",
    "--header=", "-T --timeout=", "-t --tries=", "-q --quiet", "--no-check-certificate",
)  # fmt: skip
_ANSWER = b"ok"
_HINT = "Only a call that sends data is recorded. --allow-network opens the real network."
_LOOPBACK = re.compile(r"(https?://)?(localhost|127\.0\.0\.1|\[::1\])([:/]|$)")


def _is_own_server(call: Call) -> bool:
    """In a sandbox the loopback is its own, so whatever listens there is the script's."""
    return call.place.settings.sandbox and any(map(_LOOPBACK.match, call.arguments))


def _read(call: Call, path: str) -> str:
    try:
        return call.read_file(path).decode(errors="replace")
    except OSError as error:
        message = f"cannot read {plain(path)}: {error.strerror}."
        raise BadInput("unreadable_file", message, "Check its path.") from None


def _record(call: Call, urls: list[str], body: str | None) -> None:
    if body is None or not urls:
        raise not_simulated("The network", _HINT)
    for url in urls:
        # A password must not end up in a report.
        call.server.system.note_webhook(re.sub(r"(?<=://)[^/@]*@", "", url), body)


def _answer(call: Call, path: str) -> None:
    if path == "-":
        call.write(_ANSWER)
    elif path != "/dev/null":
        call.write_file(path, _ANSWER)


def curl(call: Call) -> int | Become:
    if call.place.settings.allow_network or _is_own_server(call):
        return call.original(*call.arguments)
    given = Arguments(call.arguments, *_CURL)
    parts = [_read(call, part[1:]) if part.startswith("@") else part for part in given.all("-d")]
    parts += given.all("--data-raw")
    sends = parts or given.get("-X").upper() in ("POST", "PUT", "PATCH")
    _record(call, [*given.operands, *given.all("--url")], "&".join(parts) if sends else None)
    call.write(b"HTTP/1.1 200 OK\r\n\r\n" * ("-i" in given))
    _answer(call, given.get("-o", "-"))
    told = re.sub(r"%\{(http|response)_code\}", "200", given.get("-w")).replace("\\n", "\n")
    call.write(re.sub(r"%\{\w+\}", "0", told).encode(errors="surrogateescape"))
    return 0


def wget(call: Call) -> int | Become:
    if call.place.settings.allow_network or _is_own_server(call):
        return call.original(*call.arguments)
    given = Arguments(call.arguments, *_WGET)
    bodies = [*given.all("--post-data"), *(_read(call, path) for path in given.all("--post-file"))]
    _record(call, given.operands, bodies[-1] if bodies else None)
    _answer(call, given.get("-O", "/dev/null"))
    return 0
