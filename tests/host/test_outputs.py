"""What an output may replace, for every option that names one."""

import os
import re
import shutil
from pathlib import Path

import click
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import npucli
from npucli.cli.main import root
from npucli.cli.outputs import Output
from tests.support import FIXTURES, ROOT

PRECIOUS = b"a user's own work\n"
MATMUL = "matmul 16x16 16x16"
# Each output, a command line that writes it, and whether it can tell its own earlier one.
OUTPUTS = [
    ("run --output", f"run {MATMUL} -o out.npz", True),
    ("run --output", f"run {MATMUL} -o out.npy", True),
    ("compile --output", f"compile {MATMUL} -o out.npum", True),
    ("compile --output", f"compile {MATMUL} -o out.onnx", True),
    ("profile --output", f"profile {MATMUL} --no-advice --chip 910B3,310P3 -o out.json", True),
    ("profile --trace", f"profile {MATMUL} --no-advice --trace out.json", True),
    ("profile --html", f"profile {MATMUL} --no-advice --html out.html", True),
    ("profile show --output", "profile show -o out.json", True),
    ("profile show --output", "profile show -o out.csv", True),
    ("profile show --output", "profile show -o out.html", True),
    ("profile show --trace", "profile show --trace out.json", True),
    ("profile show --html", "profile show --html out.html", True),
    ("calibrate --output", "calibrate kernels.csv --chip 910B3 -o out.toml", True),
    ("fw pack --output", "fw pack image.toml -o out.img", True),
    ("drill run --junit", "drill run false-alarm --solution --junit out.xml", True),
    ("drill run --html", "drill run false-alarm --solution --html out.html", True),
    ("drill debrief --html", "drill debrief --html out.html", True),
    ("mem read --output", "mem read buf-1 --size 8 -o out.bin", False),
    ("snapshot save --file", "snapshot save --file out.npusnap", False),
    ("drill new path", "drill new out.toml", False),
]
PREPARE = {
    "profile show": [f"profile {MATMUL} --no-advice"],
    "drill debrief": ["drill start false-alarm", "drill check"],
    "mem read": ["alloc 1M"],
}
# What such a parameter's name or help sounds like.
WRITES = re.compile(r"^(write|save|export)\b|\bwhere to write\b|^(output|junit|html|out)$", re.I)


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "firmware" / "main-7.8.0.6.201.toml", "image.toml")
    header = "Type,Duration(us),Input Shapes,Input Data Types,Output Shapes,Output Data Types\n"
    rows = (f'Mul,{2 + n},"{n << 16};",FLOAT;FLOAT,"{n << 16}",FLOAT\n' for n in range(1, 25))
    Path("kernels.csv").write_text(header + "".join(rows))


def parameters(command=root, path=""):
    for parameter in command.params:
        yield f"{path} {parameter.opts[-1]}".strip(), command, parameter
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from parameters(command.get_command(context, name), f"{path} {name}")


def test_every_file_that_a_command_writes_is_declared_as_an_output():
    for name, command, parameter in parameters():
        said = [parameter.name, getattr(parameter, "help", None) or ""]
        is_file = "FILE" in (parameter.metavar or "")
        if is_file and any(map(WRITES.search, said)):
            assert isinstance(parameter.type, Output), name
        if isinstance(parameter.type, Output):
            assert any("--force" in other.opts for other in command.params), name


def test_every_output_keeps_a_foreign_file(npu):
    """It is refused before the command starts, so the other words need not make sense."""
    Path("out.toml").write_bytes(PRECIOUS)
    for name, command, parameter in parameters():
        if isinstance(parameter.type, Output) and not name.endswith(("-file", "--checkpoint")):
            needed = [p for p in command.params if p.required and p is not parameter]
            words = [w for p in needed for w in [*p.opts[:1] * isinstance(p, click.Option), "1"]]
            error = npu.fails(2, name.removesuffix(" path"), "out.toml", *words)
            assert error["code"] == "name_taken", name
    assert Path("out.toml").read_bytes() == PRECIOUS


@pytest.mark.parametrize(("name", "line", "tells_its_own"), OUTPUTS, ids=[o[1] for o in OUTPUTS])
def test_an_output_replaces_its_own_kind_and_else_needs_force(npu, name, line, tells_its_own):
    for step in PREPARE.get(name.rpartition(" ")[0], []):
        npu(step)
    output = Path(line.split()[-1])
    output.write_bytes(PRECIOUS)
    assert "--force" in npu.fails(2, line)["hint"]
    assert output.read_bytes() == PRECIOUS
    npu.ok(f"{line} --force")
    assert output.read_bytes() != PRECIOUS
    assert npu(line).exit_code == (0 if tells_its_own else 2)
    output.chmod(0o444)
    assert "read-only" in npu.fails(2, line)["message"]


def test_an_empty_file_and_a_device_are_replaced_freely(npu):
    Path("made-by-mktemp").touch(0o600)
    npu.ok(f"profile {MATMUL} -o made-by-mktemp --trace /dev/null --html /dev/null")
    assert Path("made-by-mktemp").stat().st_size
    assert Path("made-by-mktemp").stat().st_mode & 0o777 == 0o600


def test_one_kind_does_not_replace_another(npu):
    npu.ok(f"profile {MATMUL} -o report.json")
    npu.fails(2, f"profile {MATMUL} --trace report.json")
    assert npu.fails(2, f"profile {MATMUL} -o a.json --trace a.json")["code"] == "bad_output"


def test_a_name_that_the_command_chooses_follows_the_rule(npu):
    for line, chosen in ((f"compile {MATMUL}", "matmul.npum"), ("fw pack image.toml", "image.img")):
        Path(chosen).write_bytes(PRECIOUS)
        npu.fails(2, line)
        npu.ok(f"{line} --force")
        npu.ok(line)


def test_what_the_first_release_wrote_is_its_own_kind(npu):
    shutil.copy(next((FIXTURES / "formats").glob("*.npum")), "old.npum")
    npu.ok(f"compile {MATMUL} -o old.npum")


def test_a_capture_among_other_files_needs_force(npu):
    os.mkdir("capture")
    Path("capture/notes.txt").write_bytes(PRECIOUS)
    npu.fails(2, f"profile {MATMUL} --msprof capture")
    npu.ok(f"profile {MATMUL} --msprof capture --force")
    assert Path("capture/notes.txt").read_bytes() == PRECIOUS


@pytest.fixture
def model():
    weight = numpy_helper.from_array(np.ones((64, 64), np.float32), "w")
    x, y = (helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [1, 64]) for n in "xy")
    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    made = helper.make_model(helper.make_graph([node], "g", [x], [y], [weight]))
    onnx.save(made, "m.onnx", save_as_external_data=True, location="w.bin")
    np.save("x.npy", np.ones((1, 64), np.float32))
    os.symlink("x.npy", "soft.npy")
    os.link("x.npy", "hard.npy")
    Path("base.toml").write_text('extends = "910B3"\n')
    Path("chip.toml").write_text('extends = "./base.toml"\n')


@pytest.mark.parametrize(
    "line",
    [
        "run m.onnx x.npy -o x.npy",
        "run m.onnx --input x=x.npy -o soft.npy",
        "run m.onnx --input x=soft.npy -o hard.npy",
        "run m.onnx --checkpoint w.bin",
        "profile m.onnx --input x=x.npy --trace x.npy",
        "profile m.onnx --chip chip.toml -o base.toml",
        "compile m.onnx -o w.bin",
        "compile m.onnx -o m.onnx",
        "compile m.onnx -o server.db",
        "snapshot save --file server.db.tokens",
        "drill run false-alarm --junit base.toml -- sh base.toml",
        "chaos --html base.toml --runbook 'sh base.toml'",
    ],
)
def test_an_input_is_never_replaced(npu, model, line):
    npu.ok("token add lead --role director")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    command, _, rest = line.partition(" -")
    assert npu.fails(2, f"{command} --force -{rest}")["code"] == "bad_output"
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_python_follows_the_rule(model):
    compiled = npucli.compile(npucli.load_graph("m.onnx"))
    Path("notes").write_bytes(PRECIOUS)
    with pytest.raises(npucli.NpuError, match="not an earlier output"):
        npucli.save_model(compiled, "notes")
    for source in ("m.onnx", "w.bin"):
        with pytest.raises(npucli.NpuError, match="as an input"):
            npucli.save_model(compiled, source, force=True)
    npucli.save_model(compiled, "notes", force=True)
    npucli.save_model(compiled, "notes")
