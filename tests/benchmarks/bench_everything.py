"""Every command and every face, on a small and a large input, as a table of Markdown.

The cases are in everything.toml, and NPU_BENCH_ONLY is a pattern that picks some by name. Times
are CPU times, with those of child processes and of the daemon, which runs on a thread here.
"""

import asyncio
import http.client
import json
import os
import re
import shlex
import shutil
import sqlite3
import subprocess
import tempfile
import threading
import tomllib
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path

import click

from npucli import open_server
from npucli.cli.main import root
from npucli.errors import NpuError
from npucli.faces.shell.probe import try_sandbox
from tests.benchmarks import inputs
from tests.benchmarks.harness import FLOOR, NPU, Figure, cpu_seconds
from tests.serving import on_thread

CASES = tomllib.loads(Path(__file__).with_name("everything.toml").read_text())
WORLDS = ("server", "cluster")
# By the table of cases: what its commands cannot do without, besides the floor's modules.
IMPORTS = {
    "commands": None,
    "commands-with-numpy": "numpy",
    "commands-with-onnx": "onnx",
    "commands-with-torch": "torch",
    "commands-that-serve": "aiohttp.web",
}
# A quick case is repeated, and its least time counts.
MOST_ROUNDS, ENOUGH_S = 3, 0.5
CALLS = 10


def commands(group=root, path=()):
    """Every command that does something by itself."""
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if getattr(command, "invoke_without_command", True):
            yield " ".join((*path, name))
        if isinstance(command, click.Group):
            yield from commands(command, (*path, name))


def without_a_case():
    return sorted(set(commands()).difference(CASES["elsewhere"], *map(CASES.get, IMPORTS)))


def measure(folder):
    missing = without_a_case()
    yield Figure("commands that have no case", len(missing), 0, ", ".join(missing))
    (folder / "files").mkdir()
    inputs.write_files(folder / "files")
    rows = [
        (name, baseline, [least(case) for case in cases], least(reference))
        for face in (_commands, _through_a_daemon, _python, _http, _tools)
        for name, baseline, cases, reference in face(folder)
        if re.search(os.environ.get("NPU_BENCH_ONLY", ""), name)
    ]
    print("\n| Case | Baseline | Small | Large | Small, ms | Large, ms |\n" + "|---" * 6 + "|")
    for name, baseline, times, base in sorted(rows, key=lambda row: -max(row[2]) / row[3]):
        ratios, ms = ([_rounded(time / unit) for time in times] for unit in (base, 1e-3))
        cells = [f"`{name}`", baseline, *[*ratios, ""][:2], *[*ms, ""][:2]]
        print(f"| {' | '.join(cells)} |")


def _rounded(number):
    return f"{number:.1f}" if number < 10 else f"{number:,.0f}"


def least(case):
    """A case is a function that makes all ready, and gives the time that its work then took."""
    times = [case()]
    while len(times) < MOST_ROUNDS and sum(times) < ENOUGH_S:
        times.append(case())
    return min(times)


@contextmanager
def _fresh(folder, world):
    """A copy of a world, in a folder with the files."""
    with tempfile.TemporaryDirectory(dir=folder) as copy:
        shutil.copytree(folder / "files", copy, copy_function=os.link, dirs_exist_ok=True)
        yield Path(shutil.copy(inputs.world(folder, world), f"{copy}/state.db"))


def _importing(module=None):
    return partial(cpu_seconds, [*FLOOR[:-1], FLOOR[-1] + (f", {module}" if module else "")])


# The command line


def _run(line, state, url=None):
    line, _, source = line.partition(" < ")
    command = [NPU, *(("--server", url) if url else ("--state", state)), *shlex.split(line)]
    with open(state.parent / source if source else os.devnull) as stdin:
        streams = {"stdin": stdin, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        done = subprocess.run(command, cwd=state.parent, text=True, check=False, **streams)
    # An exit code alone is a verdict, as of `npu health`.
    assert not (done.returncode and done.stderr), f"npu {line}: {done.stderr}"


def _until_it_listens(line, state, url):
    command = [NPU, "--state", state, "--json", *shlex.split(line)]
    with subprocess.Popen(command, cwd=state.parent, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline(), line
        process.terminate()


def _line(folder, run, world, text, is_remote=False):
    if text.startswith("@"):
        world, text = text[1:].split(" ", 1)
    *before, last = text.split(" && ")
    with _fresh(folder, world) as state, ExitStack() as stack:
        for line in before:
            _run(line, state)
        url = stack.enter_context(on_thread(state)).url if is_remote else None
        return cpu_seconds(lambda: run(last, state, url))


def _commands(folder):
    for table, module in IMPORTS.items():
        if module and not find_spec(module):
            print(f"No figures for the commands that need {module}.")
            continue
        run = _until_it_listens if table == "commands-that-serve" else _run
        baseline = f"floor + {module.partition('.')[0]}" if module else "floor"
        for name, lines in CASES[table].items():
            if name != "shell" or _has_sandbox():
                cases = [partial(_line, folder, run, *e) for e in zip(WORLDS, lines, strict=False)]
                yield name, baseline, cases, _importing(module)


def _through_a_daemon(folder):
    for name, lines in CASES["through-a-daemon"].items():
        cases = [partial(_line, folder, _run, *e, True) for e in zip(WORLDS, lines, strict=True)]
        yield f"--server {name}", "floor", cases, _importing()


# Python and HTTP


def _each_of_many(call):
    call()
    return cpu_seconds(lambda: [call() for _ in range(CALLS)]) / CALLS


def _python(folder):
    def own(world, name, arguments):
        with _fresh(folder, world) as state, open_server(state) as server:
            return _each_of_many(partial(attrgetter(name)(server), **arguments))

    def bare():
        """One transaction that reads a node's documents, and decodes them."""
        with _fresh(folder, "server") as state, closing(sqlite3.connect(state)) as database:
            query = "SELECT body FROM documents WHERE node = 0"
            return _each_of_many(lambda: [json.loads(b) for (b,) in database.execute(query)])

    for name, arguments in CASES["operations"].items():
        cases = [partial(own, world, name, arguments) for world in WORLDS]
        yield f"server.{name}()", "sqlite3", cases, bare


def _requests(connection, route, body=None):
    def request():
        method, headers = "GET" if body is None else "POST", {"Content-Type": "application/json"}
        connection.request(method, route, body, headers)
        reply = connection.getresponse()
        assert (text := reply.read()) and reply.status == 200, (route, text)

    with closing(connection):
        return _each_of_many(request)


def _bare_reply():
    from aiohttp import web

    async def reply(request):
        return web.json_response({"result": await request.json()})

    with closing(asyncio.new_event_loop()) as loop:
        loop.run_until_complete((runner := web.ServerRunner(web.Server(reply, loop=loop))).setup())
        loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0).start())
        (thread := threading.Thread(target=loop.run_forever)).start()
        try:
            return _requests(http.client.HTTPConnection(*runner.addresses[0]), "/", b"{}")
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.run_until_complete(runner.cleanup())


def _http(folder):
    def own(world, route, body=None):
        with _fresh(folder, world) as state, on_thread(state) as daemon:
            return _requests(daemon.connect(), route, body)

    for name, arguments in CASES["operations"].items():
        route, body = f"/v1/{name.replace('.', '/')}", json.dumps(arguments).encode()
        cases = [partial(own, world, route, body) for world in WORLDS]
        yield f"POST {route}", "aiohttp", cases, _bare_reply
    for name, routes in CASES["routes"].items():
        cases = [partial(own, *each) for each in zip(WORLDS, routes, strict=False)]
        yield f"GET {name}", "aiohttp", cases, _bare_reply


# The sandbox


def _has_sandbox():
    try:
        try_sandbox()
    except NpuError as error:
        print(f"No figures for the shell. {error.message}")
        return False
    return True


def _tools(folder):
    def own(world, line):
        """One call in a shell that has made it before."""
        scripts = ("; ".join([line] * calls) for calls in (1, 1 + CALLS))
        lines = (shlex.join(["shell", "--", "sh", "-ec", script]) for script in scripts)
        one, more = (_line(folder, _run, world, each) for each in lines)
        return (more - one) / CALLS

    for name, line in CASES["tools"].items() if _has_sandbox() else ():
        yield f"$ {name}", "floor", [partial(own, world, line) for world in WORLDS], _importing()
