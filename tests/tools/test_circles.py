"""The contract against import circles finds each way to hide one."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT

CONFIG = """
[importlinter]
root_package = sample
contract_types =
    no_circles: tools.circles.NoCircles
[importlinter:contract:circles]
name = circles
type = no_circles
"""
LINT = "from importlinter.cli import lint_imports_command as main; main()"


def test_each_way_to_hide_a_circle_is_found(tmp_path):
    pytest.importorskip("importlinter")
    ways = {
        "function": "def later():\n    from sample.function import a",
        "typing": "if TYPE_CHECKING:\n    from . import a",
        "string": "import_module('sample.string.a')",
        "prefix": "import_module(f'sample.prefix.{name}')",
        "sound": "print('sample', 'a', 'see sample.sound.a')",
    }
    for way, back in ways.items():
        (folder := tmp_path / "sample" / way).mkdir(parents=True)
        (folder / "__init__.py").touch()
        (folder / "a.py").write_text(f"from sample.{way} import b")
        (folder / "b.py").write_text(back)
    (tmp_path / "sample" / "__init__.py").touch()
    (tmp_path / ".importlinter").write_text(CONFIG)
    environment = os.environ | {"PYTHONPATH": str(ROOT), "COLUMNS": "200"}
    done = subprocess.run(
        [sys.executable, "-c", LINT], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 1, done.stderr
    assert {way for way in ways if f"sample.{way}.a -> " in done.stdout} == ways.keys() - {"sound"}
