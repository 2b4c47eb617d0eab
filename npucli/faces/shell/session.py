"""A session on a world's nodes: commands that share a clock, and each node's layer."""

import os
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Self

from msgspec import Struct

from npucli.faces.shell import sandbox, streams
from npucli.faces.shell.launchers import programs_folder
from npucli.faces.shell.layer import Layer, lasting_folder
from npucli.faces.shell.run import Request, Run, Shared
from npucli.faces.shell.settings import Settings
from npucli.faces.shell.timekeeper import Timekeeper
from npucli.faces.shell.variables import trusted_folders
from npucli.host.folders import PRIVATE_FILE, scratch_folder
from npucli.host.writing import write_file
from npucli.server import Server

_RELAYED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_MOST_UNSIMULATED = 100


class Outcome(Struct, frozen=True):
    # None at the time limit, and negative for a signal.
    exit_code: int | None
    # The end of it, if it was captured.
    output: str


class Session:
    """Use it in a `with` block. `note` is told what a person should know."""

    def __init__(
        self, server: Server, settings: Settings, note: Callable[[str], None] = lambda text: None
    ) -> None:
        if settings.sandbox:
            sandbox.require()
        self._stack = ExitStack()
        self._folder = self._stack.enter_context(scratch_folder("session"))
        # A folder for the caller's own files, which a command can read at the same path.
        self.given = os.path.join(self._folder, "given")
        os.mkdir(self.given)
        # Where a command finds our programs.
        self.programs = trusted_folders(settings, programs := programs_folder())[-1]
        # Each command line that was asked for and is not simulated, once.
        self.unsimulated: list[str] = []
        self._runs: list[Run] = []
        self._layers: dict[str, Layer] = {}
        self.time = Timekeeper(lambda: any(run.is_busy() for run in list(self._runs)))
        self._shared = Shared(
            server=server,
            settings=settings,
            time=self.time,
            folder=self._folder,
            given=self.given,
            programs=programs,
            variables=self._cluster_variables(settings),
            login=self._login,
            on_unsimulated=self._note_unsimulated,
            note=note,
        )

    def _cluster_variables(self, settings: Settings) -> dict[str, str]:
        if not settings.cluster:
            return {}
        write_file(
            path := os.path.join(self.given, "kubeconfig"),
            settings.cluster.kubeconfig,
            mode=PRIVATE_FILE,
        )
        # Without a sandbox, kubectl's cache would be in the user's own ~/.kube.
        cache = {} if settings.sandbox else {"KUBECACHEDIR": os.path.join(self._folder, "kube")}
        return {"KUBECONFIG": path} | cache

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def run(
        self,
        command: Sequence[str],
        *,
        node: str | None = None,
        cards: Sequence[int] | None = None,
        variables: dict[str, str] | None = None,
        limit_s: float | None = None,
        given: Sequence[int] | None = None,
        folder: str | None = None,
        until: Callable[[], bool] = lambda: False,
    ) -> Outcome:
        """Run a command, and then end all that it started. `limit_s` is wall time.

        `cards` gives a container's view. With three streams `given`, the command has those, and
        the signals that would end this process. Otherwise its output is captured.
        """
        tail, variables = bytearray(), dict(variables or {})
        with ExitStack() as stack:
            signals: list[int] = stack.enter_context(_caught_signals()) if given else []
            if not given:
                given = stack.enter_context(streams.captured(tail))
            elif os.isatty(given[0]) and os.isatty(given[1]):
                given = stack.enter_context(streams.own_terminal())
                variables["NPU_OWN_TERMINAL"] = "1"
            request = Request(
                command=command,
                node=self._name_of(node),
                streams=given,
                variables=variables,
                cards=cards,
                folder=folder,
            )
            with self._running(request) as run:

                def relay() -> None:
                    while signals:
                        run.supervisor.signal(None, signals.pop(0))
                    if until():
                        run.supervisor.signal(None, signal.SIGKILL)

                exit_code = run.follow(limit_s, relay)
        return Outcome(exit_code, tail.decode(errors="replace").expandtabs())

    def _name_of(self, node: str | None) -> str:
        """The server's own node if none is given, and of several the first."""
        server = self._shared.server
        return server.on(node or server.node or "0").nodes.select()[0]

    @contextmanager
    def _running(self, request: Request) -> Iterator[Run]:
        run = Run(self._shared, request, self._layer(request.node))
        # It stays listed until all of its processes have gone.
        with ExitStack() as listed, run.started():
            self._runs.append(run)
            listed.callback(self._runs.remove, run)
            yield run

    def _login(
        self, node: str, command: Sequence[str], streams: Sequence[int], check: Callable[[], None]
    ) -> int:
        home = "/root" if self._shared.settings.sandbox else None
        request = Request(command=command, node=node, streams=streams, folder=home)
        with self._running(request) as run, self._shared.time.resting():
            return run.follow(None, check) or 0

    def _layer(self, node: str) -> Layer | None:
        settings = self._shared.settings
        if settings.sandbox and node not in self._layers:
            folder = os.path.join(settings.layer_folder or self._folder, "layers", node)
            if settings.keeps_layer:
                folder = lasting_folder(self._shared.server.on(node))
            self._layers[node] = Layer(folder)
        return self._layers.get(node)

    def _note_unsimulated(self, line: str) -> None:
        if line not in self.unsimulated and len(self.unsimulated) < _MOST_UNSIMULATED:
            self.unsimulated.append(line)


@contextmanager
def _caught_signals() -> Iterator[list[int]]:
    caught: list[int] = []
    earlier = {n: signal.signal(n, lambda number, _: caught.append(number)) for n in _RELAYED}
    try:
        yield caught
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
