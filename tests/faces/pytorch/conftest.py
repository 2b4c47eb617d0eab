import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import NPU, Npu

SCRIPTS = Path(__file__).parent / "scripts"


@pytest.fixture
def torch(npu_server):
    """PyTorch with torch_npu, in this process, on a server of the test's own."""
    module = pytest.importorskip("torch", reason="needs PyTorch: `source .ci/steps/pytorch.sh`")
    import torch_npu  # noqa: F401

    module.manual_seed(0)
    return module


@pytest.fixture
def torch_npu(torch):
    return sys.modules["torch_npu"]


@pytest.fixture
def command(npu_server):
    """`npu` on that server."""
    return Npu(npu_server.variables["NPU_STATE"])


@pytest.fixture
def python(command, torch, tmp_path):
    """Run Python under `npu exec`. A word that names one of our scripts is its path."""

    def run(*words, start=subprocess.run):
        words = [SCRIPTS / word if (SCRIPTS / word[:99]).is_file() else word for word in words]
        line = [*NPU, *command.arguments("exec --", sys.executable, *words)]
        piped = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return start(line, cwd=tmp_path, text=True, **piped)

    return run


@pytest.fixture
def torchrun(python):
    def run(*words):
        where = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        return python("-m", "torch.distributed.run", "--nproc-per-node=2", *where, *words)

    return run
