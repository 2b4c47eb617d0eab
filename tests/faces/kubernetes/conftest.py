import psutil
import pytest

from tests.faces.kubernetes.clusters import Cluster, programs_folder
from tests.support import Npu

_WORLD = "init --nodes 3 --clock manual --yes"


@pytest.fixture(scope="package")
def plane(tmp_path_factory):
    """One control plane for all these tests. At the end, `down` must leave nothing."""
    programs, folder = programs_folder(), tmp_path_factory.mktemp("kube")
    npu, kubeconfig = Npu(folder / "server.db"), folder / "kubeconfig"
    npu.ok(_WORLD)
    # The user's own kubeconfig is a trap: reading it would fail, and writing it would show.
    (own := folder / "home" / ".kube" / "config").parent.mkdir(parents=True)
    own.write_text("not: [yaml")
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("HOME", str(folder / "home"))
            patch.setenv("KUBECONFIG", str(own))
            started = npu.json("kube up --bin", programs, "--kubeconfig", kubeconfig)
        assert (started["kubeconfig"], started["nodes_ready"]) == (str(kubeconfig), 3)
        yield Cluster(npu, kubeconfig, programs)
    finally:
        npu.ok("kube down")
    assert [p for p in psutil.process_iter(["cwd"]) if str(folder) in (p.info["cwd"] or "")] == []
    assert not kubeconfig.exists() and not list(folder.glob("*.kube"))
    assert (own.read_text(), list(own.parent.iterdir())) == ("not: [yaml", [own])


@pytest.fixture
def cluster(plane):
    """With no pods, over a world that is made anew beneath it."""
    yield plane
    plane.ok("delete deployments,replicasets,jobs,pdb,pods --all --force --wait=false")
    plane.ok("delete configmap -n kube-system mindx-dl-fault-config --ignore-not-found")
    plane.ok("uncordon -l npucli/world")
    plane.npu.ok(_WORLD)
    plane.caught_up()
