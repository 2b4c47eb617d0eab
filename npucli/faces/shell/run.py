"""One command on one node, from its sandbox's start to the end of all that it started."""

import itertools
import os
import select
import shutil
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

from msgspec import Struct

from npucli.errors import BadInput, NpuError
from npucli.faces.environment import tools_folder
from npucli.faces.shell import exposure, sandbox
from npucli.faces.shell.call import Login, Place
from npucli.faces.shell.dispatch import Dispatcher
from npucli.faces.shell.forwarding import forwarding
from npucli.faces.shell.gateway import Gateway
from npucli.faces.shell.inside.frames import SOCKET_PATH
from npucli.faces.shell.layer import Layer
from npucli.faces.shell.settings import Settings
from npucli.faces.shell.supervisor import supervising
from npucli.faces.shell.timekeeper import Timekeeper
from npucli.faces.shell.variables import trusted_folders, variables_for
from npucli.server import Server
from npucli.server.visible import cards_served, listed_cards
from npucli.server.wire import UNIX_SCHEME

if TYPE_CHECKING:
    from npucli.faces.shell.mirror import Mirror

# How soon a change that no program of this run made shows in its files, in wall time.
_REFRESH_S = 0.25
_POLL_S = 0.05
_NUMBERS = itertools.count()


class Shared(Struct, frozen=True, kw_only=True):
    """What a session gives to each of its runs."""

    server: Server
    settings: Settings
    time: Timekeeper
    # The session's scratch folder, what a command may read of it, and our programs' folder.
    folder: str
    given: str
    programs: str
    variables: dict[str, str]
    login: Login
    on_unsimulated: Callable[[str], None]
    note: Callable[[str], None]


class Request(Struct, frozen=True, kw_only=True):
    command: Sequence[str]
    node: str
    streams: Sequence[int]
    variables: dict[str, str] = {}
    # A container's view: only these cards.
    cards: Sequence[int] | None = None
    # Where it starts, if not in the working folder.
    folder: str | None = None


class Run:
    """Leaving its block ends the command, and all that the command started."""

    def __init__(self, shared: Shared, request: Request, layer: Layer | None) -> None:
        self._shared, self._request, self._layer = shared, request, layer
        self._settings, self._server = shared.settings, shared.server.on(request.node)
        self._lock = threading.RLock()
        self._mirror: Mirror | None = None
        self._shown: list[exposure.Shown] = []

    @contextmanager
    def started(self) -> Iterator[None]:
        shared, request, settings = self._shared, self._request, self._settings
        with ExitStack() as stack:
            path = os.path.join(shared.folder, f"socket{next(_NUMBERS)}")
            listener = self._listener = stack.enter_context(_listening(path))
            self._url = UNIX_SCHEME + (SOCKET_PATH if self._layer else path)
            self._watcher = stack.enter_context(Gateway(self._server, settings, self._url))
            programs = shared.programs
            with self._watcher.watching():
                variables = variables_for(self._watcher, settings, programs, request.cards)
            variables |= shared.variables | request.variables
            options = self._options(self._layer, variables, programs, path) if self._layer else None
            stack.callback(self._tidy)
            self.supervisor = stack.enter_context(supervising(request.streams, options))
            place = Place(
                settings=settings,
                supervisor=self.supervisor,
                time=shared.time,
                trusted=trusted_folders(settings, programs),
                login=shared.login,
                on_unsimulated=shared.on_unsimulated,
            )
            self._dispatcher = Dispatcher(listener, place, self._connect, self._turn)
            if self._layer:
                self._furnish(variables.get("ASCEND_DRIVER_HOME"))
            if settings.cluster and self._layer and not settings.allow_network:
                port = settings.cluster.port
                stack.enter_context(forwarding(self.supervisor.listen(port), port))
            folder = request.folder or exposure.working_folder(settings)
            self.supervisor.start(request.command, variables | {"PWD": folder}, folder)
            yield
            self._catch_up(tells_time=True)

    def _options(
        self, layer: Layer, variables: dict[str, str], programs: str, path: str
    ) -> list[str]:
        ours = [tools_folder(), self._shared.given]
        self._shown = exposure.shown_for(self._request.command, self._settings, variables, ours)
        return list(
            sandbox.options(
                self._shown,
                hostname=self._request.node,
                layer=layer.folder,
                programs=programs,
                socket=path,
                network=self._settings.allow_network,
                lent=self._settings.lent,
            )
        )

    def _furnish(self, driver_home: str | None) -> None:
        # Loaded and made while bubblewrap starts.
        from npucli.faces.shell.mirror import Mirror

        library = driver_home and f"{driver_home}/lib64/libdcmi.so"
        spared = [item.path for item in self._shown if item.writable]
        with self._in_container():
            self._mirror = Mirror(self._watcher, self.supervisor, library, spared)
        for note in self.supervisor.build(self._shown, self._work_folder):
            self._shared.note(note)
        self._refresh(thorough=True)

    @property
    def _work_folder(self) -> str:
        """An overlay's scratch space, which two sandboxes cannot share."""
        return f"work/{os.getpid()}-{id(self)}"

    def _tidy(self) -> None:
        if hasattr(self, "_dispatcher"):
            self._dispatcher.finish()
        if self._layer:
            shutil.rmtree(f"{self._layer.folder}/{self._work_folder}", ignore_errors=True)

    @contextmanager
    def _in_container(self) -> Iterator[None]:
        token = cards_served.set(listed_cards(self._request.cards))
        try:
            yield
        finally:
            cards_served.reset(token)

    @contextmanager
    def _connect(self) -> Iterator[Server]:
        with (
            self._in_container(),
            Gateway(self._server, self._settings, self._url) as server,
        ):
            yield server

    @contextmanager
    def _turn(self, tells_time: bool) -> Iterator[None]:
        self._catch_up(tells_time)
        if self._settings.cluster and not tells_time:
            self._settings.cluster.catch_up()
        try:
            yield
        finally:
            if not tells_time:
                self._refresh()

    def _catch_up(self, tells_time: bool) -> None:
        """With what the script has done since its last request."""
        with self._lock:
            if self._mirror:
                self._mirror.pull()
            if self._settings.before_request:
                self._settings.before_request(self._watcher)
            if self._layer and (tells_time or self._layer.is_small):
                self._layer.stamp(lambda: self._watcher.clock.read().time_us)
            self._shared.time.meet_deadlines(self._watcher)

    def _refresh(self, *, thorough: bool = False) -> None:
        with self._lock, self._in_container():
            if self._mirror and thorough:
                state = self._server.address().get("NPU_STATE")
                secrets = exposure.masked(self._shown, state, self._settings.masks)
                self.supervisor.ask("mask", secrets)
            if self._mirror:
                self._mirror.push(thorough=thorough)
            if self._settings.on_request:
                with self._watcher.watching():
                    self._settings.on_request(self._watcher)
            self._shared.time.meet_deadlines(self._watcher)

    def is_busy(self) -> bool:
        with suppress(EOFError, ValueError):
            return self.supervisor.ask("is_busy") or self._dispatcher.has_waiting()
        # It is being ended.
        return True

    def follow(self, limit_s: float | None, check: Callable[[], None]) -> int | None:
        """Serve the command until it ends. Gives its exit code, or None at the time limit."""
        refreshed_s = started_s = time.monotonic()
        outcome = self.supervisor.outcome
        while limit_s is None or time.monotonic() - started_s < limit_s:
            check()
            ready = select.select([self._listener.fileno(), outcome], [], [], _POLL_S)[0]
            if outcome in ready:
                if not (code := os.read(outcome, 16)):
                    raise EOFError
                return int(code)
            if ready:
                self._dispatcher.accept()
            if time.monotonic() - refreshed_s > _REFRESH_S:
                self._show_others_changes()
                refreshed_s = time.monotonic()
        return None

    def _show_others_changes(self) -> None:
        if self._lock.acquire(blocking=False):
            # The state may be locked, or be made anew. The next request will say so.
            try:
                with suppress(NpuError):
                    self._catch_up(tells_time=False)
                    self._refresh(thorough=True)
            finally:
                self._lock.release()


@contextmanager
def _listening(path: str) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(path)
        except OSError as error:
            hint = "Set TMPDIR to a local folder with a short path."
            raise BadInput("no_socket", f"Cannot listen at {path}: {error}.", hint) from None
        listener.listen(socket.SOMAXCONN)
        try:
            yield listener
        finally:
            os.remove(path)
