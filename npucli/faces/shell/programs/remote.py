"""Reaching the world's other nodes: `ssh`, `scp` and `ping`, and this one's `hostname`."""

import os
import shlex
import shutil

from npucli.errors import BadInput
from npucli.faces.arguments import Arguments
from npucli.faces.console import not_simulated
from npucli.faces.shell.addresses import node_address
from npucli.faces.shell.call import Become, Call
from npucli.server import Server
from npucli.server.operations.nodes import NodeInfo
from npucli.text import plain
from npucli.units import SECOND

_SSH_FAILED = 255
_SHELL = "bash" if shutil.which("bash") else "sh"
# They are about keys, terminals and chatter, of which there are none.
_SSH_OPTIONS = ("-o=", "-i=", "-F=", "-l=", "-p=", "-n", "-q", "-t", "-T", "-x", "-A", "-C", "-4")


def _this_node(server: Server) -> NodeInfo:
    with server.watching():
        return server.nodes.query().nodes[0]


def node_named(server: Server, host: str) -> NodeInfo | None:
    """By its name or its address, after any `USER@`."""
    host = host.rpartition("@")[2].lower()
    if host in ("localhost", "127.0.0.1"):
        return _this_node(server)
    names = server.on(None).nodes.select()
    found = (n for number, n in enumerate(names) if host in (n.lower(), node_address(number)))
    name = next(found, None)
    return _this_node(server.on(name)) if name else None


def hostname(call: Call) -> int:
    given = Arguments(call.arguments, "-s --short", "-f --fqdn", "-i -I --ip-address")
    if given.operands:
        raise not_simulated("Setting the name")
    node = _this_node(call.server)
    short = node.name.partition(".")[0] if "-s" in given else node.name
    call.print(node_address(node.number) if "-i" in given else short)
    return 0


def _refusal(server: Server, host: str, node: NodeInfo | None) -> str | None:
    if node is None:
        return f"Could not resolve hostname {host}: Name or service not known"
    if node.state != "up":
        return f"connect to host {host} port 22: No route to host"
    services = server.on(node.name).system.status().services
    if not any(service.active for service in services if service.unit == "sshd"):
        return f"connect to host {host} port 22: Connection refused"
    return None


def ssh(call: Call) -> int:
    first = Arguments(call.arguments, *_SSH_OPTIONS, in_order=True)
    if not first.operands:
        raise BadInput("bad_usage", "no host was named.", "Usage: ssh NODE [COMMAND]")
    # Options may also follow the host.
    host, rest = first.operands[0], Arguments(first.operands[1:], *_SSH_OPTIONS, in_order=True)
    node = node_named(call.server, host)
    if refusal := _refusal(call.server, plain(host.rpartition("@")[2]), node):
        call.complain(f"ssh: {refusal}")
        if node is None:
            call.note_unsimulated()
        return _SSH_FAILED
    assert node
    command = [_SHELL, "-c", " ".join(rest.operands)] if rest.operands else [_SHELL]
    streams = call.streams()
    if "-n" in first or "-n" in rest:
        os.close(streams[0])
        streams[0] = os.open(os.devnull, os.O_RDONLY)
    try:
        code = call.place.login(node.name, command, streams, call.check)
    finally:
        for stream in streams:
            os.close(stream)
    return code if code >= 0 else _SSH_FAILED


# Reads an archive of files and folders, and puts them at $1 as `cp` would.
_RECEIVE = (
    't=$(mktemp -d) && tar -xmf - --no-same-owner -C "$t"; c=$?; '
    'for f in "$t"/* "$t"/.[!.]*; do [ ! -e "$f" ] || cp -R "$f" "$1" || c=1; done; '
    'rm -rf "$t"; exit $c'
)


def _on_host(place: str, script: str, *, expands: bool) -> str:
    """A command that runs a script with a path as $1, on the node that `HOST:PATH` names."""
    host, colon, path = place.partition(":")
    if not colon or "/" in host:
        return shlex.join(["sh", "-c", script, "scp", place])
    # As with the real one, the far shell expands a pattern or `~`.
    far = (path or ".") if expands or path.startswith("~") else shlex.quote(path or ".")
    return shlex.join(["ssh", host, f"{shlex.join(['sh', '-c', script, 'scp'])} {far}"])


def scp(call: Call) -> Become:
    """As a pipe of `tar` through our `ssh`, so that each end touches only its own files."""
    given = Arguments(
        call.arguments, "-r", "-p", "-q", "-C", "-B", "-O", "-o=", "-i=", "-P=", "-F="
    )
    if len(given.operands) < 2:
        raise BadInput("bad_usage", "a source and a target are needed.", "Write NODE:PATH for one.")
    kind = "-e" if "-r" in given else "-f"
    send = (
        f'for f; do [ {kind} "$f" ] || {{ echo "scp: $f: No such file" >&2; exit 1; }}; done; '
        'for f; do set -- "$@" -C "$(cd "$(dirname "$f")" && pwd)" "./$(basename "$f")"; shift; '
        'done; tar -chf - "$@"'
    )
    *sources, target = given.operands
    receive = _on_host(target, _RECEIVE, expands=False)
    copies = (
        f"{_on_host(source, send, expands=True)} </dev/null | {receive}" for source in sources
    )
    return Become("sh", ["sh", "-c", " && ".join(copies)])


def ping(call: Call) -> int:
    given = Arguments(call.arguments, "-c=", "-W=", "-w=", "-i=", "-q", "-n", "-4")
    if len(given.operands) != 1 or not given.get("-c").isdecimal() or not int(given.get("-c")):
        raise not_simulated("A ping without -c COUNT and one host")
    host, count = plain(given.operands[0]), min(int(given.get("-c")), 1000)
    if (node := node_named(call.server, host)) is None:
        raise not_simulated("A host that is no node", "See /etc/hosts.")
    address, received = node_address(node.number), count * (node.state == "up")
    call.sleep((count - bool(received)) * SECOND)
    replies = (
        f"64 bytes from {address}: icmp_seq={n + 1} ttl=64 time=0.100 ms" for n in range(received)
    )
    call.print(f"PING {host} ({address}) 56(84) bytes of data.", *() if "-q" in given else replies)
    lost = f"{100 - 100 * received // count}% packet loss"
    call.print("", f"--- {host} ping statistics ---")
    call.print(f"{count} packets transmitted, {received} received, {lost}")
    return int(not received)
