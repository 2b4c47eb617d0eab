"""Finding etcd and the Kubernetes programs, and their command lines."""

import os
import shutil
import socket

from npucli.errors import NotFound
from npucli.host.extras import require_extra

FOLDER_VARIABLE = "NPU_KUBERNETES_BIN"
API_SERVER = "kube-apiserver"
# In the order in which they start. The last two need the API server to be ready.
CONTROL_PLANE = ("etcd", API_SERVER, "kube-controller-manager", "kube-scheduler")
CLIENTS = ("kubectl", "helm")
AUDIT_LOG = "audit.log"
LOOPBACK = "127.0.0.1"
# Wall time must evict nothing, since nodes are lost on the simulated clock.
YEAR_S = 365 * 24 * 3600

# etcd on a port would be open to every local user. These are files in the working folder.
_CLIENT_SOCKET, _PEER_SOCKET = "unix://client:0", "unix://peer:0"
# Reserved, so that a Service's address never leads to anything on the user's network.
_SERVICE_RANGE = "254.96.0.0/16"


def find(name: str, folder: str | None = None) -> str | None:
    folder = folder or os.environ.get(FOLDER_VARIABLE)
    found = shutil.which(name, path=os.pathsep.join([f"{folder}/bin", folder]) if folder else None)
    return found and os.path.abspath(found)


def require(names: tuple[str, ...], folder: str | None = None) -> dict[str, str]:
    """Each program's path: in a folder, else in the variable's, else on the PATH."""
    found = {name: path for name in names if (path := find(name, folder))}
    if missing := [name for name in names if name not in found]:
        where = folder or os.environ.get(FOLDER_VARIABLE) or "the PATH"
        hint = (
            "Run `micromamba create -p ~/k8s -c conda-forge kubernetes-server=1.34.3"
            " kubernetes-client=1.34.3 etcd`, or unpack the official releases."
            f" Then set {FOLDER_VARIABLE}=~/k8s/bin, or put them on the PATH."
        )
        message = f"These programs are not in {where}: {', '.join(missing)}."
        raise NotFound("no_kubernetes", message, hint, layer="cli")
    return found


def for_drills() -> dict[str, str]:
    """The control plane and kubectl, and helm if it is there."""
    require_extra("kube", "Kubernetes")
    helm = find("helm") or shutil.which("helm")
    return require((*CONTROL_PLANE, "kubectl")) | ({"helm": os.path.abspath(helm)} if helm else {})


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


def arguments(name: str, port: int) -> list[str]:
    """They name files in the working folder, which `credentials.issue` has filled."""
    no_listener = ["--secure-port=0", "--leader-elect=false"]
    return {
        "etcd": [
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            f"--listen-peer-urls={_PEER_SOCKET}",
            f"--listen-client-urls={_CLIENT_SOCKET}",
            f"--advertise-client-urls={_CLIENT_SOCKET}",
        ],
        API_SERVER: [
            f"--etcd-servers={_CLIENT_SOCKET}",
            f"--secure-port={port}",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            # It refuses to advertise a loopback address otherwise.
            "--endpoint-reconciler-type=none",
            "--tls-cert-file=server.pem",
            "--tls-private-key-file=server.pem",
            "--client-ca-file=ca.crt",
            "--token-auth-file=tokens.csv",
            "--anonymous-auth=false",
            "--authorization-mode=RBAC",
            "--audit-policy-file=audit.json",
            f"--audit-log-path={AUDIT_LOG}",
            # In megabytes. Its reader does not follow it to a new file.
            "--audit-log-maxsize=100000",
            "--allow-privileged=true",
            f"--service-account-issuer=https://{LOOPBACK}",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            f"--service-cluster-ip-range={_SERVICE_RANGE}",
            "--kubelet-client-certificate=client.pem",
            "--kubelet-client-key=client.pem",
            "--kubelet-preferred-address-types=InternalIP",
            # Our nodes are Ready from birth, so this spares tainting and untainting each.
            "--disable-admission-plugins=TaintNodesByCondition",
            # The first needs a newer etcd. The second would turn exec's WebSocket into SPDY.
            "--feature-gates=WatchList=false,TranslateStreamCloseWebsocketRequests=false",
            f"--default-not-ready-toleration-seconds={YEAR_S}",
            f"--default-unreachable-toleration-seconds={YEAR_S}",
        ],
        "kube-controller-manager": [
            *no_listener,
            "--kubeconfig=kubeconfig",
            "--kube-api-qps=1000",
            "--kube-api-burst=2000",
            "--feature-gates=WatchListClient=false",
            # It rewrites every node, to say how long a kubelet may cache a secret.
            "--controllers=*,-ttl",
            f"--node-monitor-grace-period={YEAR_S}s",
            # It makes this folder, which is a system one by default.
            "--flex-volume-plugin-dir=flex",
            "--root-ca-file=ca.crt",
            "--service-account-private-key-file=accounts.key",
        ],
        "kube-scheduler": [*no_listener, "--config=scheduler.json"],
    }[name]


# A pod that found no place is tried again within a second of wall time.
SCHEDULER_CONFIGURATION = {
    "apiVersion": "kubescheduler.config.k8s.io/v1",
    "kind": "KubeSchedulerConfiguration",
    "clientConnection": {"kubeconfig": "kubeconfig", "qps": 1000, "burst": 2000},
    "podInitialBackoffSeconds": 1,
    "podMaxBackoffSeconds": 1,
}
