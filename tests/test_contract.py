"""What the released user docs show, pinned. Nothing leaves the pin without an upgrade step.

At a release, list what the docs have gained here, and run `python -m tests.test_contract`.
"""

import inspect
import json
import pkgutil
import re
import tempfile
from pathlib import Path

import click

from npucli.cli.main import root
from npucli.errors import Exit
from tests.serving import on_thread
from tests.support import FIXTURES, Npu

PIN = FIXTURES / "contract.txt"

# Each is run in turn on one server, and the fields of its JSON are pinned.
COMMANDS = """
init --devices 2 --busy --virtual --clock manual
init --list
alloc 1M
mem write buf-3 {folder}/data
mem read buf-3 --size 4
mem list
mem map
free buf-3
inject link-flap -i 1 --for 1m
inject --active
clock advance 2m
clock
info
errors
errors decode 80E01801
errors codes
errors clear
health
diag
doctor
log
job list
job logs pretrain
job kill pretrain
job kill serve-0
fw list
fw inspect 7.8.0.6.201
fw-load 7.7.0.9.220 -i 0
reset -i 0 --yes
snapshot save kept
snapshot list
check
run matmul+relu 32x32 32x32
profile matmul+relu 32x32 32x32
compile matmul+relu 32x32 32x32 -o {folder}/model.npum
ops
chips
profile history
profile diff last last
profile matmul 32x32 32x32 --chip 910B3,310P3
token add reader --role reader
token list
top
drill list
drill start sticky-timeout --seed 1 --virtual
drill hint
drill answer --cause overheat -i 0
drill check
drill run sticky-timeout --solution
drill run sticky-timeout --solution --seeds 2
chaos --days 2 --seed 7
llm {folder}/config.json --chip 910B3
llm {folder}/config.json --chip 310P3,910B4 --devices 2 --batch 1,8
llm {folder}/config.json --chip A2 --requests 20 --rate 2
llm plan {folder}/config.json --chip A2 --rate 2
llm train {folder}/config.json --chip A2 --devices 2
init --nodes 5 --devices 2 --clock manual --yes
job start wide --nodes 2
nodes
fabric
ticket open --node node-4 broken
ticket list
ticket stock
rollout --firmware 7.7.0.9.220 --node node-3 --yes
chaos --nodes 8 --days 2 --seed 7
"""
LLAMA = {
    "model_type": "llama",
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_attention_heads": 8,
    "num_hidden_layers": 2,
    "vocab_size": 32000,
}

# The calls of the `Server` interface, each of which is a daemon's route too.
OPERATIONS = {
    "clock": "read advance configure",
    "devices": "info",
    "drills": "status hint answer check",
    "errors": "query clear",
    "fabric": "query",
    "faults": "inject causes",
    "firmware": "load rollback",
    "health": "verdict diagnose",
    "history": "entries",
    "jobs": "query logs kill restart start",
    "maintenance": "isolate release reset reboot close repair",
    "memory": "allocate free free_all buffers map write read",
    "nodes": "query cordon drain uncordon",
    "settings": "power_cap core_mask ecc mount driver_version toolkit_version",
    "state": "check save_snapshot restore_snapshot snapshots",
    "tickets": "open query",
}
# Arguments that only our own clients pass.
UNDOCUMENTED = re.compile(
    r"\((lease|renumber|observe|chosen|ranks|may_stay_open|parsed|strings|prologue|advance"
    r"|backs_off|exchange_bytes|unclosed)\)|memory.*\(context\)|diagnose\(after_us\)"
)

# Python names, by the module that the docs import them from.
NAMES = {
    "npucli": """
        open_server load_graph compile save_model load_model NpuError ResultCache Checkpoint Buffer
        Context Context.allocate Context.write Context.read Context.free Context.stream
        Context.synchronize Context.timeline Context.close
        Executor Executor.run Executor.launch Executor.last_execution_time_ms Executor.close
        Stream.record Stream.wait_for Stream.synchronize Event.wait Event.query Event.elapsed_ms
        Program Program.host_to_device Program.device_to_host Program.matmul Program.vector
        Program.submit profile
    """,
    "npucli.backend": "prepare run_model run_node supports_device",
    "npucli.catalog.chips": "load_chip",
    "npucli.compiler.passes.match": "private",
    "npucli.compiler.targets": "Target open_target",
    "npucli.ops.costs": "elementwise vector rows move ai_cpu",
    "npucli.ops.registry": "operator Call Cost",
    "npucli.ops.rules": "like_input like_float_input along_axis broadcast predicate viewed",
    "npucli.ops.tensors": "TensorType TensorType.known",
    "npucli.ops.work": "MatMul Conv Attention Vector Move",
    "npucli.profiler.placement": "Placement.of_chip",
    "npucli.profiler.profile": "profile",
    "npucli.server": "Card",
    "npucli.server.state": "JobSpec",
    "npucli.units": "KIB MIB GIB SECOND MINUTE HOUR DAY",
}
# The docs name these as types, and never make one.
ONLY_NAMED = {"Buffer", "Call", "NpuError"}


def command_line(command=root, path="npu"):
    yield f"command {path}"
    for option in command.params:
        if isinstance(option, click.Option):
            yield from (f"flag {path} {flag}" for flag in option.opts + option.secondary_opts)
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from command_line(command.get_command(context, name), f"{path} {name}")


def fields_of(value, path=""):
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from fields_of(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from fields_of(item, f"{path}[]")


def json_fields(npu, folder):
    (folder / "data").write_text("data")
    (folder / "config.json").write_text(json.dumps(LLAMA))
    for command in COMMANDS.strip().splitlines():
        result = npu(f"--json {command.format(folder=folder)}")
        assert result.exit_code in (0, 1), result.stderr
        yield from (f"json {command}: {field}" for field in fields_of(result.json))
    yield from (f"json error: {field}" for field in fields_of(npu.fails(4, "alloc 1T")))


def fields_in_schema(schema, document, path="", seen=()):
    """By their place in a reply, since the docs never name a record's class."""
    if (reference := schema.get("$ref")) and reference not in seen:
        named = document["components"]["schemas"][reference.rpartition("/")[2]]
        yield from fields_in_schema(named, document, path, (*seen, reference))
    for key, inner in schema.get("properties", {}).items():
        yield f"{path}.{key}"
        yield from fields_in_schema(inner, document, f"{path}.{key}", seen)
    for choice in schema.get("anyOf", []):
        yield from fields_in_schema(choice, document, path, seen)
    if schema.get("items"):
        yield from fields_in_schema(schema["items"], document, f"{path}[]", seen)


def operations(npu):
    with on_thread(npu.state) as daemon:
        document = daemon.http(
            "/v1/openapi.json", token=npu.ok("token add o --role reader").strip()
        )[1]
    with npu.server() as server:
        for group, names in OPERATIONS.items():
            for name in names.split():
                yield from arguments_of(
                    f"server.{group}.{name}", getattr(getattr(server, group), name)
                )
                route = f"/v1/{group}/{name}"
                reply = document["paths"][route]["post"]["responses"]["200"]["content"]
                fields = fields_in_schema(reply["application/json"]["schema"], document)
                yield from (f"route {route}: {field}" for field in fields)


def arguments_of(name, function):
    """A positional argument keeps its place as well as its name."""
    yield f"python {name}"
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, parameter in enumerate(parameters):
        if not UNDOCUMENTED.search(f"{name}({parameter.name})"):
            yield f"python {name}({parameter.name})"
            if parameter.kind is not parameter.KEYWORD_ONLY:
                yield f"python {name}({parameter.name} at {place})"


def python_names():
    for module, names in NAMES.items():
        for name in names.split():
            value = pkgutil.resolve_name(f"{module}:{name}")
            if callable(value) and name not in ONLY_NAMED:
                yield from arguments_of(f"{module}.{name}", value)
            else:
                yield f"python {module}.{name}"


def surface(folder):
    npu = Npu(folder / "server.db")
    exits = (f"exit {code.name} {code.value}" for code in Exit)
    return {*command_line(), *exits, *json_fields(npu, folder), *operations(npu), *python_names()}


def test_all_that_was_released_is_still_there(tmp_path):
    assert sorted(set(PIN.read_text().splitlines()) - surface(tmp_path)) == []


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        lines = {*PIN.read_text().splitlines(), *surface(Path(scratch))}
    PIN.write_text("".join(f"{line}\n" for line in sorted(lines)))
