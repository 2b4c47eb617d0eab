import pytest

from tests.faces.shell.nodes import require_sandbox


@pytest.fixture
def sandboxed(blank, tmp_path, monkeypatch):
    """`npu`, where scripts can run in a sandbox, from a working folder of its own."""
    require_sandbox()
    (folder := tmp_path / "work").mkdir()
    monkeypatch.chdir(folder)
    return blank
