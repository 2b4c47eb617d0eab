import importlib

import pytest

from npucli.faces.acl import atc as converter
from tests.faces.ascendcl.network import save_network
from tests.support import Npu


@pytest.fixture
def atc(tmp_path, monkeypatch, capsys):
    """Convert net.onnx into net.om. It gives what was printed."""
    monkeypatch.chdir(tmp_path)
    save_network("net.onnx")

    def convert(*options, fails=False):
        usual = "--model=net.onnx --framework 5 --output=net --soc_version=Ascend910B3"
        exit_code = converter.main([*usual.split(), *options])
        printed = "".join(capsys.readouterr())
        assert exit_code == (255 if fails else 0), printed
        return printed

    return convert


@pytest.fixture
def acl(npu_server):
    """Initialised, on device 0."""
    module = importlib.import_module("acl")
    assert (module.init(), module.rt.set_device(0)) == (0, 0)
    return module


@pytest.fixture
def session(npu_server):
    return importlib.import_module("ais_bench.infer.interface").InferSession


@pytest.fixture
def command(npu_server):
    return Npu(npu_server.variables["NPU_STATE"])
