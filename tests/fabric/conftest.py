import shutil

import pytest

from tests.support import Npu


@pytest.fixture(scope="session")
def _made(tmp_path_factory):
    return tmp_path_factory.mktemp("clusters")


@pytest.fixture
def make(_made, tmp_path):
    """A cluster of so many nodes, with so many devices on each. A copy is quicker than `init`."""

    def copy(nodes, devices=2):
        original = _made / f"{nodes}x{devices}.db"
        if not original.exists():
            Npu(original).ok(f"init --nodes {nodes} --devices {devices} --clock manual")
        return Npu(shutil.copy(original, tmp_path / "cluster.db"))

    return copy
