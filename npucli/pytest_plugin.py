"""The `npu_server` fixture. pytest loads this on every run, so it imports nothing of ours."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from npucli.drills.fixture import Bench


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "npu_server(preset='910b3', devices=None, driver_version=None, seed=0, busy=False,"
        " allow_real_host=False): the server that the npu_server fixture makes",
    )


@pytest.fixture
def npu_server(
    request: pytest.FixtureRequest,
    tmp_path_factory: pytest.TempPathFactory,
    monkeypatch: pytest.MonkeyPatch,
) -> "Iterator[Bench]":
    """A private simulated Ascend server on a manual clock, behind `npu-smi` and `torch_npu`."""
    from npucli.drills.fixture import Bench
    from npucli.faces.environment import MODULES_FOLDER

    marker = request.node.get_closest_marker("npu_server")
    path = tmp_path_factory.mktemp("npu") / "server.db"
    with Bench(
        str(path), *(marker.args if marker else ()), **(marker.kwargs if marker else {})
    ) as bench:
        for name, value in bench.variables.items():
            if value:
                monkeypatch.setenv(name, value)
            else:
                monkeypatch.delenv(name, raising=False)
        monkeypatch.syspath_prepend(MODULES_FOLDER)
        _release_devices()
        yield bench
        _release_devices()


def _release_devices() -> None:
    """These stay imported from one test to the next, and each has a server of its own."""
    for face in ("torch", "acl"):
        if session := sys.modules.get(f"npucli.faces.{face}.session"):
            session.reset()
