"""`curl` and `wget`. What is sent to a webhook is recorded, answered with 200, and goes nowhere.

The one page that can be fetched is the node's own exporter's. One address opens a ticket.
"""

import re

from npucli.faces.arguments import Arguments
from npucli.faces.console import not_simulated
from npucli.faces.shell.call import Become, Call
from npucli.faces.shell.daemons import daemons
from npucli.faces.shell.programs import ticket_desk
from npucli.server.wire import DEFAULT_PORT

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
_HINT = "Only a call that sends data is recorded. --allow-network opens the real network."
_LOOPBACK = r"(?:https?://)?(?:localhost|127\.0\.0\.1|\[::1\])"
_EXPORTER = re.compile(rf"{_LOOPBACK}:{DEFAULT_PORT}/metrics")
_COULD_NOT_CONNECT = 7


def _is_real(call: Call) -> bool:
    """With the network open, or for a server that the script has started in its sandbox."""
    settings = call.place.settings
    named = (re.match(rf"{_LOOPBACK}:(\d{{1,5}})", word) for word in call.arguments)
    ports = {int(match[1]) for match in named if match and settings.sandbox}
    return settings.allow_network or bool(ports and ports & call.place.supervisor.listening())


def _metrics(call: Call) -> bytes | None:
    if all(daemon.unit != "npu-exporter" for daemon in daemons(call.server, sandboxed=True)):
        return None
    try:
        from npucli.faces.metrics.exporter import scrape
    except ImportError:
        raise not_simulated("The exporter", "Run `pip install prometheus-client`.") from None
    return scrape(call.server)


def _request(call: Call, urls: list[str], body: str | None, output: str, head: bytes = b"") -> int:
    answer: bytes | None = b"ok"
    if body is None and len(urls) == 1 and _EXPORTER.fullmatch(urls[0]):
        answer = _metrics(call)
    elif body is None or not urls:
        raise not_simulated("The network", _HINT)
    elif len(urls) == 1 and ticket_desk.ADDRESS.match(urls[0]):
        answer = ticket_desk.open_ticket(call.server, body)
    else:
        for url in urls:
            # A password must not end up in a report.
            call.server.system.note_webhook(re.sub(r"(?<=://)[^/@]*@", "", url), body)
    if answer is None:
        call.complain(f"{call.name}: Failed to connect to localhost port {DEFAULT_PORT}")
        return _COULD_NOT_CONNECT
    if output == "-":
        call.write(head + answer)
    elif output != "/dev/null":
        call.write_file(output, head + answer)
    return 0


def curl(call: Call) -> int | Become:
    if _is_real(call):
        return call.original(*call.arguments)
    given = Arguments(call.arguments, *_CURL)
    parts = [call.read_text(part[1:]) if part.startswith("@") else part for part in given.all("-d")]
    parts += given.all("--data-raw")
    sends = parts or given.get("-X").upper() in ("POST", "PUT", "PATCH")
    urls, body = [*given.operands, *given.all("--url")], "&".join(parts) if sends else None
    head = b"HTTP/1.1 200 OK\r\n\r\n" * ("-i" in given)
    code = _request(call, urls, body, given.get("-o", "-"), head)
    status = "000" if code else "200"
    told = re.sub(r"%\{(http|response)_code\}", status, given.get("-w")).replace("\\n", "\n")
    call.write(re.sub(r"%\{\w+\}", "0", told).encode(errors="surrogateescape"))
    return code


def wget(call: Call) -> int | Become:
    if _is_real(call):
        return call.original(*call.arguments)
    given = Arguments(call.arguments, *_WGET)
    bodies = [
        *given.all("--post-data"),
        *(call.read_text(path) for path in given.all("--post-file")),
    ]
    body = bodies[-1] if bodies else None
    return _request(call, given.operands, body, given.get("-O", "/dev/null"))
