import pytest

from tests.faces.shell.nodes import Shell, require_sandbox


@pytest.fixture
def shell(npu, tmp_path):
    require_sandbox()
    return Shell(npu, tmp_path / "work")


@pytest.fixture
def bare(npu, tmp_path):
    """With no sandbox. Its tests name no program by a path, so none is the host's own."""
    return Shell(npu, tmp_path / "work", "--no-sandbox")


@pytest.fixture(params=["shell", "bare"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def cluster(blank, tmp_path):
    require_sandbox()
    blank.json("init --clock manual --nodes 3")
    return Shell(blank, tmp_path / "work")
