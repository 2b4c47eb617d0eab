"""Bringing a cluster up, asking how it does, and taking it down. Each step can be taken again."""

import os
import re
import secrets
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from npucli.errors import BadInput, NotReady, NpuError, StateError
from npucli.faces.kubernetes.plane import processes, programs
from npucli.faces.kubernetes.plane.programs import CONTROL_PLANE
from npucli.faces.kubernetes.setup import (
    AGENT,
    CALLER,
    NO_ANSWER,
    Question,
    Report,
    Setup,
    load,
    save,
)
from npucli.host.extras import require_extra
from npucli.host.folders import PRIVATE_FILE, locked, make_private_folder
from npucli.host.writing import write_file
from npucli.server import LocalServer

_POLL_S = 0.02
# In wall time: for `up`, for a problem to pass, and for one report.
_UP_S, _PROBLEM_S, _REPORT_S = 600.0, 10.0, 60.0
_PREFIX = r"[a-z0-9][a-z0-9-]{0,23}"


class ClusterStatus(Struct, frozen=True, kw_only=True):
    running: bool = False
    kubeconfig: str | None = None
    joined: bool = False
    # Before each node's name in the cluster.
    prefix: str = ""
    nodes: int = 0
    nodes_ready: int = 0
    # By name, the pid of each of our processes, or None for one that has ended.
    processes: dict[str, int | None] = {}
    # Why `kubectl logs` and `exec` do not work, if so.
    unreachable: str | None = None
    problem: str | None = None
    # What was left out of `mindx-dl-fault-config`.
    ignored_rules: list[str] = []


def folder_of(server: LocalServer) -> str:
    return f"{server.home}.kube"


def _alone(server: LocalServer) -> AbstractContextManager[None]:
    return locked(folder_of(server), "Name another state with --state.")


def prepare(
    server: LocalServer,
    found: dict[str, str],
    *,
    join: str | None = None,
    prefix: str | None = None,
) -> Setup:
    """Fill a cluster's folder. `found` has the path of each program."""
    from npucli.faces.kubernetes.plane import credentials

    make_private_folder(folder := folder_of(server))
    port, world_id = None if join else programs.free_port(), secrets.token_hex(6)
    credentials.issue(folder, port)
    kubeconfig = join or os.path.join(folder, "kubeconfig")
    return Setup(
        state=server.home,
        folder=folder,
        world_id=world_id,
        kubeconfig=kubeconfig,
        given_kubeconfig=kubeconfig,
        port=port,
        programs=found,
        prefix=prefix or f"sim-{world_id[:6]}-" * bool(join),
    )


def up(
    server: LocalServer,
    *,
    kubeconfig: str | None = None,
    join: str | None = None,
    prefix: str | None = None,
    programs_folder: str | None = None,
    on_report: Callable[[Report], None] = lambda report: None,
) -> ClusterStatus:
    """Start whatever does not run, and wait until the cluster shows the world."""
    require_extra("kube", "Kubernetes")
    if prefix is not None and not re.fullmatch(_PREFIX, prefix):
        hint = "Write up to 24 small letters, digits and dashes, such as lab1-."
        raise BadInput("bad_value", f"{prefix!r} cannot start a node's name.", hint)
    join, earlier = join and os.path.abspath(join), load(folder_of(server), Setup)
    found = {} if join or earlier else programs.require(CONTROL_PLANE, programs_folder)
    server.nodes.count()
    with _alone(server):
        earlier = load(folder_of(server), Setup)
        setup = earlier or prepare(server, found, join=join, prefix=prefix)
        _require_same(setup, join, prefix, kubeconfig)
        if join:
            _check_cluster(setup, is_new=not earlier)
        if kubeconfig:
            setup = replace(setup, given_kubeconfig=os.path.abspath(kubeconfig))
        save(setup.folder, setup)
        try:
            if kubeconfig:
                write_file(kubeconfig, Path(setup.kubeconfig).read_bytes(), mode=PRIVATE_FILE)
            if not processes.live(setup.folder, AGENT):
                command = [sys.executable, "-P", "-m", f"{__package__}.background"]
                processes.start(setup.folder, AGENT, command, is_ours=True)
            return _described(setup, _await_current(setup, on_report))
        except BaseException:
            if not earlier:
                _take_down(server, setup, is_forced=True)
            raise


def _require_same(setup: Setup, join: str | None, prefix: str | None, given: str | None) -> None:
    is_other = join not in (None, setup.kubeconfig) or prefix not in (None, setup.prefix)
    if is_other or (given and setup.is_joined):
        message = f"These nodes are in a cluster already: that of {setup.given_kubeconfig}."
        raise BadInput("kubernetes_running", message, "Run `npu kube down` first.")


def _check_cluster(setup: Setup, *, is_new: bool) -> None:
    from npucli.faces.kubernetes import joining

    try:
        joining.once(setup, joining.check)
    except NpuError:
        if is_new:
            shutil.rmtree(setup.folder)
        raise


def _ask(setup: Setup, limit_s: float) -> Report | None:
    """None if the agent has ended, or does not answer in time."""
    save(setup.folder, question := Question(secrets.token_hex(8)))
    by_s = time.monotonic() + limit_s
    while processes.live(setup.folder, AGENT) and time.monotonic() < by_s:
        time.sleep(_POLL_S)
        if (report := load(setup.folder, Report)) and report.answers == question.id:
            return report
    return None


def _await_current(setup: Setup, on_report: Callable[[Report], None]) -> Report:
    started_s = fine_s = time.monotonic()
    while report := _ask(setup, started_s + _UP_S - time.monotonic()):
        on_report(report)
        if report.is_current:
            return report
        # Our own API server may be starting again.
        if not report.problem or (not setup.is_joined and NO_ANSWER in report.problem):
            fine_s = time.monotonic()
        elif time.monotonic() - fine_s > _PROBLEM_S:
            hint = "With --join, use an administrator's kubeconfig, and a --prefix that is free."
            message = f"The cluster refuses our nodes: {report.problem}"
            raise StateError("kubernetes_failed", message, hint, layer="cli")
    if not processes.live(setup.folder, AGENT):
        raise processes.ended(setup.folder, AGENT)
    message = f"The cluster is not up after {_UP_S:g} s."
    raise NotReady("kubernetes_slow", message, "Try fewer nodes, or a less busy machine.")


def status(server: LocalServer) -> ClusterStatus:
    if not (setup := load(folder_of(server), Setup)):
        return ClusterStatus()
    with _alone(server):
        lost = Report(problem=f"{AGENT} does not answer. `npu kube up` starts it again.")
        by_s = time.monotonic() + _REPORT_S
        while (report := _ask(setup, _REPORT_S)) and time.monotonic() < by_s:
            if report.is_current or report.problem:
                break
        return _described(setup, report or lost)


def _described(setup: Setup, report: Report) -> ClusterStatus:
    names = (AGENT,) if setup.is_joined else (*CONTROL_PLANE, AGENT)
    found = {name: processes.live(setup.folder, name) for name in names}
    return ClusterStatus(
        running=all(found.values()),
        kubeconfig=setup.given_kubeconfig,
        joined=setup.is_joined,
        prefix=setup.prefix,
        nodes=report.nodes,
        nodes_ready=report.nodes_ready,
        processes={name: process.pid if process else None for name, process in found.items()},
        unreachable=report.unreachable,
        problem=report.problem,
        ignored_rules=report.ignored_rules,
    )


def down(server: LocalServer, *, force: bool = False) -> ClusterStatus:
    """With `force`, a joined cluster that cannot be reached is given up with our objects in it."""
    if os.path.isdir(folder := folder_of(server)):
        with _alone(server):
            if setup := load(folder, Setup):
                _take_down(server, setup, is_forced=force)
            shutil.rmtree(folder, ignore_errors=True)
    return ClusterStatus()


def stop_processes(folder: str) -> None:
    # The agent first, or it would start the others again.
    processes.stop([processes.live(folder, AGENT)])
    processes.stop([processes.live(folder, name) for name in CONTROL_PLANE])


def _take_down(server: LocalServer, setup: Setup, *, is_forced: bool) -> None:
    from npucli.faces.kubernetes.node.leaving import forget_cluster

    stop_processes(setup.folder)
    if setup.is_joined:
        from npucli.faces.kubernetes import joining

        try:
            joining.once(setup, joining.leave)
        except NpuError as error:
            error.hint = (
                "Try again when it answers. `npu kube down --force` leaves our nodes there."
            )
            if not is_forced:
                raise
    elif setup.given_kubeconfig != setup.kubeconfig:
        with suppress(OSError):
            if Path(setup.given_kubeconfig).read_bytes() == Path(setup.kubeconfig).read_bytes():
                os.remove(setup.given_kubeconfig)
    # The state may be gone, or damaged.
    with (
        suppress(StateError),
        LocalServer(server.home, caller=CALLER) as own,
        own.change() as world,
    ):
        forget_cluster(world)
    shutil.rmtree(setup.folder, ignore_errors=True)
