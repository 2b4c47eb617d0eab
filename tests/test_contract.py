"""What programs are written against, pinned. Nothing in the pin may ever go away.

`python -m tests.test_contract` adds what is new to it.
"""

import inspect
import tempfile
from pathlib import Path

import click
import msgspec

import npucli
from npucli import backend
from npucli.errors import Exit
from npucli.server import wire
from npucli.server.interface import groups
from tests.support import FIXTURES, Npu
from tools import man_pages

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
"""


def command_line():
    for context in man_pages.walk():
        yield f"command {context.command_path}"
        for option in context.command.params:
            if isinstance(option, click.Option):
                for flag in option.opts + option.secondary_opts:
                    yield f"flag {context.command_path} {flag}"
    yield from (f"exit {code.name} {code.value}" for code in Exit)


def fields_of(value, path=""):
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from fields_of(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from fields_of(item, f"{path}[]")


def json_fields():
    with tempfile.TemporaryDirectory() as folder:
        npu = Npu(Path(folder) / "server.db")
        (Path(folder) / "data").write_text("data")
        for command in COMMANDS.strip().splitlines():
            result = npu(f"--json {command.format(folder=folder)}")
            assert result.exit_code in (0, 1), result.stderr
            yield from (f"json {command}: {field}" for field in fields_of(result.json))
        yield from (f"json error: {field}" for field in fields_of(npu.fails(4, "alloc 1T")))


def records_in(kind, seen):
    """The fields of every record that a type holds, at any depth."""
    if isinstance(kind, msgspec.inspect.StructType):
        if kind.cls not in seen:
            seen.add(kind.cls)
            for field in kind.fields:
                yield f"record {kind.cls.__name__}.{field.encode_name}"
                yield from records_in(field.type, seen)
        return
    for name in ("types", "item_types", "item_type", "value_type", "type"):
        inner = getattr(kind, name, ())
        for part in inner if isinstance(inner, tuple) else [inner]:
            yield from records_in(part, seen)


def routes():
    seen = set()
    for group in groups():
        for operation in group.operations():
            form = wire.form_of(operation)
            yield f"route {wire.route_of(group.name, operation.name)}"
            yield from arguments_of(f"Server.{group.name}.{operation.name}", operation.body)
            yield from records_in(
                msgspec.inspect.type_info(form.reply.__annotations__["result"]), seen
            )


def arguments_of(name, function):
    """A positional argument keeps its place as well as its name."""
    yield f"python {name}"
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, parameter in enumerate(parameters):
        where = "" if parameter.kind is parameter.KEYWORD_ONLY else f" at {place}"
        yield f"python {name}({parameter.name}{where})"


def python_names():
    public = {name: getattr(npucli, name) for name in npucli.__all__}
    for name in ("prepare", "run_model", "run_node", "supports_device"):
        public[f"backend.{name}"] = getattr(backend, name)
    for name, value in public.items():
        yield from arguments_of(name, value)
        for member, attribute in vars(value).items() if inspect.isclass(value) else ():
            if inspect.isfunction(attribute) and not member.startswith("_"):
                yield from arguments_of(f"{name}.{member}", attribute)
            elif isinstance(attribute, property) and not member.startswith("_"):
                yield f"python {name}.{member}"


def surface():
    return {*command_line(), *json_fields(), *routes(), *python_names()}


def test_all_that_was_released_is_still_there():
    pinned, present = set(PIN.read_text().splitlines()), surface()
    assert sorted(pinned - present) == []
    assert sorted(present - pinned) == [], "pin what is new: python -m tests.test_contract"


if __name__ == "__main__":
    earlier = PIN.read_text().splitlines() if PIN.exists() else []
    PIN.write_text("".join(f"{line}\n" for line in sorted({*earlier, *surface()})))
