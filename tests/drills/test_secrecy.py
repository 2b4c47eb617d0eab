"""No operation tells a trainee the hidden cause, and none lets one act without a trace."""

from contextlib import contextmanager
from typing import Literal, get_args, get_origin

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from npucli.catalog.clusters import Cluster
from npucli.daemon import served
from npucli.drills.attaching import attach
from npucli.errors import NpuError
from npucli.runtime.context import Context
from npucli.server import Caller, LocalServer, Role, wire
from npucli.world.state import JobSpec
from tests.drills.playing import check, plan_of, start

DIRECTOR = Caller(knows_drill=True, is_remote=True)
TRAINEES = {
    "reader": Caller(role=Role.READER, is_remote=True),
    "operator": Caller(role=Role.OPERATOR, is_remote=True),
    "no token": Caller(is_remote=True),
}
OPERATIONS = {f"{o.group.subject}.{o.name}": o for o in served.operations().values()}
PLAN = replace(plan_of("false-alarm"), jobs=plan_of("false-alarm").jobs[-1:])
IDLE, OTHER, *_ = sorted({*range(8)} - {*PLAN.jobs[0].devices} - {f.device for f in PLAN.faults})
# Faults that no sensor shows on an idle device at the instant at which they strike, or before.
LATENT = {
    "bad-core": {},
    "bit-flip": {},
    "overheat": {"variant": "weak-fan"},
    "power-fault": {"variant": "supply"},
    "card-drop": {"after_us": 10**12},
}
# These find a fault as an engineer would, by a test whose time and trace are kept.
EXPERIMENTS = {"health.diagnose", "contexts.pass_through"}
# These end the drill, which only a caller without a token may.
ENDINGS = {"drills.check", "drills.abort"}
# These go on with a context, a buffer or a lease, and touch nothing else.
FOLLOW_UPS = {f"contexts.{name}" for name in ("launch", "rest", "spend", "pass_through", "close")}
FOLLOW_UPS |= {"contexts.proceed"}
FOLLOW_UPS |= {"memory.allocate", "memory.read", "memory.write", "leases.hold", "leases.release"}
# It only names the folder that `npu shell` writes to.
FOLLOW_UPS |= {"system.disk"}


@pytest.fixture(scope="module")
def staged(tmp_path_factory):
    """The bytes of a drill's state with a context and a buffer, and arguments for any operation."""
    with LocalServer(str(tmp_path_factory.mktemp("secrecy") / "s.db"), caller=DIRECTOR) as server:
        attach(server).drills.start(PLAN)
        server.system.disk()
        server.leases.hold("key", ttl_s=3600)
        context = server.contexts.open(IDLE, lease="key").id
        handle = server.memory.allocate(IDLE, 4096).handle
        definition = PLAN.definition
        arguments = {
            "device": IDLE,
            "devices": [IDLE],
            **dict.fromkeys(("size", "device_time_us", "duration_us"), 1),
            "offset": 0,
            **dict.fromkeys(("name", "key", "lease"), "key"),
            **dict.fromkeys(("enabled", "force"), True),
            **dict.fromkeys(("data", "result"), bytes(4096)),
            "item_bytes": 4,
            "context": context,
            "handle": handle,
            "handles": [handle],
            "job": PLAN.jobs[0].name,
            "image": b"",
            "cores": [1],
            "size_bytes": 4096,
            "watts": 200,
            "version": definition.driver_version,
            "cause": "none",
            "fault": "overheat",
            "part": "link",
            "unit": "docker",
            "action": "stop",
            "template": "vir05_1c_16g",
            **dict.fromkeys(("on", "up", "loaded"), False),
            "spec": JobSpec(name="mine", devices=(IDLE,), memory_bytes=1 << 20),
            "definition": definition,
            "cluster": Cluster.of(definition, 2),
            "on": False,
            "plan": PLAN,
        }
        server.close()
        with open(server.path, "rb") as file:
            return file.read(), arguments


@contextmanager
def copy_of(state, path):
    path.write_bytes(state)
    with LocalServer(str(path), caller=DIRECTOR) as server:
        yield server


def with_faults(state, path, device):
    with copy_of(state, path) as server:
        for kind, how in LATENT.items():
            server.faults.inject(kind, device, **how)
    return path.read_bytes()


def any_value(kind):
    """For an argument that nobody has listed, so that a new operation is tried too."""
    if get_origin(kind) is Literal:
        return get_args(kind)[-1]
    return {str: "key", bool: True, int: 1}.get(kind) or (get_origin(kind) or kind)()


def reply(server, name, caller, arguments, node=None):
    operation = OPERATIONS[name]
    given = {
        key: arguments[key] if key in arguments else any_value(parameter.annotation)
        for key, parameter in wire.form_of(operation).signature.parameters.items()
        if key in arguments or parameter.default is parameter.empty
    }
    with server.acting_as(caller):
        try:
            return msgspec.to_builtins(server.on(node).perform(operation, (), given))
        except NpuError as error:
            return error.to_json()


@pytest.mark.slow
@pytest.mark.parametrize("role", TRAINEES)
def test_every_reply_is_the_same_wherever_the_hidden_faults_are(staged, tmp_path, role):
    state, arguments = staged
    worlds = [with_faults(state, tmp_path / "s.db", device) for device in (IDLE, OTHER)]
    telling = set()
    for name in OPERATIONS.keys() - ENDINGS:
        replies = []
        for world in worlds:
            with copy_of(world, tmp_path / "s.db") as server:
                replies.append(reply(server, name, TRAINEES[role], arguments))
        if replies[0] != replies[1]:
            telling.add(name)
    assert telling == (set() if role == "reader" else EXPERIMENTS)


def test_every_operation_that_acts_leaves_a_trace(staged, tmp_path):
    state, arguments = staged
    silent = set()
    for name in (n for n, o in OPERATIONS.items() if o.role > Role.READER and n not in ENDINGS):
        with copy_of(state, tmp_path / "s.db") as server:
            before = server.history.entries(kinds=["command"]).entries
            result = reply(server, name, TRAINEES["no token"], arguments)
            is_refused = "'hint':" in repr(result)
            if not is_refused and server.history.entries(kinds=["command"]).entries == before:
                silent.add(name)
    assert silent == FOLLOW_UPS


@pytest.fixture(scope="module")
def staged_cluster(tmp_path_factory):
    """A drill's state of 8 nodes, with no job on the last four."""
    plan = plan_of("hot-rack")
    plan = replace(plan, placements=((0, 1, 2, 3),), faults=plan_of("false-alarm").faults[:1])
    with LocalServer(str(tmp_path_factory.mktemp("secrecy") / "s.db"), caller=DIRECTOR) as server:
        attach(server).drills.start(plan)
        server.on("node-5").system.disk()
        server.close()
        with open(server.path, "rb") as file:
            return file.read()


@pytest.mark.slow
@pytest.mark.parametrize(("node", "place"), [("node-5", None), (None, "leaf-1"), (None, "rack-1")])
def test_in_a_cluster_too_only_a_test_finds_a_hidden_fault(
    staged, staged_cluster, tmp_path, node, place
):
    """So a ticket, a repair and an answer say nothing of whether they were right."""
    worlds = []
    for guilty, last in (("node-5", "uneven-uplinks"), ("node-6", "bit-flip")):
        with copy_of(staged_cluster, tmp_path / "s.db") as server:
            for kind in ("lemon-node", "nan-loss", "slow-chip", last):
                server.on(guilty).faults.inject(kind, IDLE)
        worlds.append((tmp_path / "s.db").read_bytes())
    arguments = staged[1] | {"job": "llama", "cause": "uneven-uplinks" if place else "nan-loss"}
    arguments |= {"place": place, "remedy": "power" if place == "rack-1" else "switch"}
    arguments |= {"device": None, "devices": None} if place else {"devices": [IDLE]}
    telling = set()
    for name in OPERATIONS.keys() - ENDINGS:
        if place and "place" not in wire.form_of(OPERATIONS[name]).signature.parameters:
            continue
        replies = []
        for world in worlds:
            with copy_of(world, tmp_path / "s.db") as server:
                replies.append(reply(server, name, TRAINEES["operator"], arguments, node))
        telling |= {name} if replies[0] != replies[1] else set()
    # A job that is started on a slow chip is slow.
    assert telling <= {*EXPERIMENTS, "jobs.start"}


def test_the_seed_that_is_shown_says_nothing_of_where_the_fault_is():
    devices = {}
    for plan in (plan_of("silent-corruption", seed) for seed in range(100)):
        devices.setdefault(plan.definition.seed, set()).add(plan.faults[0].device)
    assert all(len(own) > 1 for own in devices.values())


@pytest.mark.both_ends
def test_a_trainee_cannot_try_something_and_undo_it(npu):
    start(npu, "silent-corruption")
    result = npu("batch --atomic", input="diag\n")
    assert (result.exit_code, result.json["error"]["code"]) == (8, "forbidden")
    npu("batch", input="diag\n")
    assert sum("diagnostics" in moment["message"] for moment in check(npu)["timeline"]) == 1


@pytest.mark.both_ends
def test_a_bad_core_still_spoils_a_trainees_results(npu):
    device = start(npu, "silent-corruption")["d"]
    with npu.server() as server, Context(device, server=server) as context:
        values, launch = np.ones(4096, np.float32), context.launch()
        launch.effect.apply(values.view(np.uint8).data, 4, launch.cores)
    assert 0 < (values != 1).sum() < 64


@pytest.mark.both_ends
def test_a_drill_leaves_a_run_on_the_users_own_server_alone(npu):
    with npu.server() as server:
        with Context(0, server=server) as context:
            buffer = context.allocate(4, "float32")
            start(npu, "sticky-timeout")
            context.write(buffer, [1, 2, 3, 4])
            context.launch()
            assert context.read(buffer).tolist() == [1, 2, 3, 4]
        assert server.drills.status().name == "sticky-timeout"
    npu.ok("drill abort")
    assert npu.device(0)["processes"] == []


def test_a_lease_from_before_the_drill_is_still_renewed(daemon):
    with daemon.server() as server:
        server.leases.hold("key", ttl_s=3600)
        server.memory.allocate(0, 4096, lease="key")
        start(daemon, "sticky-timeout")
        server.leases.hold("key", ttl_s=1e-6)
        daemon.ok("drill abort")
        assert server.memory.buffers(0).buffers == []


def test_no_gap_in_the_log_shows_that_a_ticket_or_a_remedy_met_a_hidden_cause(npu):
    npu.ok("drill start silent-corruption --virtual")
    npu.ok("ticket open something")
    npu.ok("repair card -i all --force --yes")
    entries = npu.json("log -n 100000")["entries"]
    assert [entry["number"] for entry in entries] == list(range(1, len(entries) + 1))
    with npu.server() as server:
        assert server.system.records().last == len(entries)
        for after in range(len(entries) + 1):
            later = server.history.entries(after=after, last=None).entries
            assert [entry.message for entry in later] == [e["message"] for e in entries[after:]]
