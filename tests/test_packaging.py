"""Other tests run on an editable install, which has every file whatever the wheel leaves out."""

import ast
import re
import shutil
import subprocess
import sys
import tomllib
from itertools import chain

import pytest

from tests.support import ROOT

MAPPED = ("state", "firmware", "examples")


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_a_build_holds_every_file_of_the_package(tmp_path):
    source, built = tmp_path / "source", tmp_path / "built"
    for name in ("npucli", *MAPPED, "man"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    command = [sys.executable, "setup.py", "--quiet", "build_py", "--build-lib", built]
    subprocess.run(command, cwd=source, check=True)
    wanted = files_in(source / "npucli")
    wanted |= {name / path for name in MAPPED for path in files_in(source / name)}
    assert wanted - files_in(built / "npucli") == set()


@pytest.mark.slow
def test_every_imported_package_is_one_that_users_get():
    """The `dev` extra is for us alone."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [names for key, names in project["optional-dependencies"].items() if key != "dev"]
    declared = {
        re.match(r"[\w-]+", name)[0].replace("-", "_").removeprefix("python_").removeprefix("py")
        for name in chain(project["dependencies"], *extras)
    }
    trees = (ast.parse(path.read_text()) for path in (ROOT / "npucli").rglob("*.py"))
    imported = {
        getattr(node, "module", alias.name).partition(".")[0]
        for node in chain.from_iterable(map(ast.walk, trees))
        if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0)
        for alias in node.names
    }
    # onnx brings protobuf, and only pytest loads our plugin.
    others = {"npucli", "_npu_simulator", "google", "pytest"}
    assert imported - sys.stdlib_module_names - declared == others
