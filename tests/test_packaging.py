"""Other tests run on an editable install, which has every file whatever the wheel leaves out."""

import shutil
import subprocess
import sys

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
