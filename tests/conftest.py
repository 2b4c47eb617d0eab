import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.support import ROOT, Npu

for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "ORT_DISABLE_TELEMETRY"):
    os.environ.setdefault(name, "1")
# Without cached bytecode, every command that a test starts would compile the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# A shell starts a background job with Ctrl-C ignored, which the tests' children would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Downloads stay in the user's cache, though each test gets folders of its own.
os.environ.setdefault(
    "HF_HOME",
    os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "huggingface"),
)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_session(tmp_path_factory):
    """No test, and no fixture of a wider scope, sees the user's own state or settings."""
    with pytest.MonkeyPatch.context() as patch:
        for name in (
            "NPU_STATE",
            "NPU_SERVER",
            "NPU_TOKEN",
            "NPU_ALERTS",
            "ASCEND_RT_VISIBLE_DEVICES",
        ):
            patch.delenv(name, raising=False)
        for name in ("XDG_STATE_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME"):
            patch.setenv(name, str(tmp_path_factory.mktemp(name.lower())))
        yield


@pytest.fixture(autouse=True)
def private_default_state(private_session, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


@pytest.fixture
def blank(tmp_path):
    """`npu` on a state file that does not exist yet."""
    runner = Npu(tmp_path / "server.db")
    yield runner
    # The processes behind its jobs end when it is gone.
    runner.state.unlink(missing_ok=True)


def pytest_generate_tests(metafunc):
    """The tests of the commands run on the file, and again through a daemon."""
    in_set = metafunc.definition.path.parent == ROOT / "tests" / "cli"
    wanted = in_set or metafunc.definition.get_closest_marker("both_ends")
    if wanted and "npu" in metafunc.fixturenames:
        metafunc.parametrize("npu", ["file", "daemon"], indirect=True)


@pytest.fixture
def npu(blank, request):
    """`npu` on a private default server with a manual clock."""
    blank.json("init --clock manual")
    if getattr(request, "param", "file") == "file":
        yield blank
        return
    from tests.serving import on_thread

    with on_thread(blank.state) as daemon:
        yield daemon


@pytest.fixture
def daemon(npu):
    """`npu --server` on a daemon over the state of the `npu` fixture."""
    from tests.serving import on_thread

    with on_thread(npu.state) as served:
        yield served
