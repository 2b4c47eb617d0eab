"""What a drill's script may do in the cluster.

The API server is outside the sandbox, so the script must not choose an address for it to call:
no proxy, webhook, aggregated API or custom resource (with its conversion webhook), and not where a
node's logs and exec are fetched. Nor may it gain more rights: no RBAC, and no
service accounts or secrets where the controllers' powerful accounts are.
"""

from collections.abc import Iterator

from npucli.faces.kubernetes.api import Api, ApiError
from npucli.faces.kubernetes.node.node_object import NODES
from npucli.faces.kubernetes.objects import Json, Write
from npucli.faces.kubernetes.plane.credentials import OPERATOR

_GROUP = "rbac.authorization.k8s.io"
_READ = "get list watch"
_WRITE = f"{_READ} create update patch delete deletecollection"
# The verbs, by API group and resources.
_EVERYWHERE = {
    ("", "nodes nodes/status"): f"{_READ} update patch",
    ("", "namespaces services endpoints resourcequotas limitranges pods/log pods/status"): _READ,
    ("", "persistentvolumes persistentvolumeclaims replicationcontrollers"): _READ,
    ("", "pods configmaps events"): _WRITE,
    ("", "pods/eviction pods/exec"): "get create",
    ("apps", "deployments replicasets statefulsets daemonsets controllerrevisions"): _WRITE,
    ("apps", "deployments/scale replicasets/scale statefulsets/scale"): _WRITE,
    ("autoscaling", "horizontalpodautoscalers"): _READ,
    ("batch", "jobs cronjobs"): _WRITE,
    ("coordination.k8s.io", "leases"): _WRITE,
    ("events.k8s.io", "events"): _WRITE,
    ("policy", "poddisruptionbudgets"): _WRITE,
}
# Helm keeps its releases in secrets, and a chart brings the other two.
_AT_HOME = {("", "secrets serviceaccounts services"): _WRITE}


_ADMISSION = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic"
_KEPT_ADDRESS = " && ".join(
    f"object.status.?{field} == oldObject.status.?{field}"
    for field in ("addresses", "daemonEndpoints")
)


def address_guard() -> Iterator[Write]:
    """A health controller sets a node's conditions, which stand beside its address."""
    named = {"metadata": {"name": OPERATOR}}
    rule = {"apiGroups": [""], "apiVersions": ["*"], "operations": ["UPDATE"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"resources": ["nodes/status"]}]},
        "matchConditions": [
            {
                "name": "others",
                "expression": "request.userInfo.username != 'admin' || request.dryRun",
            }
        ],
        "validations": [
            {
                "expression": _KEPT_ADDRESS,
                "reason": "Forbidden",
                "message": "a node's address is fixed",
            }
        ],
    }
    yield Write("POST", f"{_ADMISSION}ies", named | {"spec": policy})
    binding = {"policyName": OPERATOR, "validationActions": ["Deny"]}
    yield Write("POST", f"{_ADMISSION}ybindings", named | {"spec": binding})


async def is_guarded(api: Api, node: str) -> bool:
    """A policy takes a moment to apply. Nothing is stored by this trial."""
    moved = {"status": {"daemonEndpoints": {"kubeletEndpoint": {"Port": 1}}}}
    try:
        await api.call("PATCH", f"{NODES}/{node}/status", moved, dryRun="All")
    except ApiError as error:
        return error.status == 403
    return False


def writes() -> Iterator[Write]:
    for kind, scope, rights in (
        ("ClusterRole", "", _EVERYWHERE),
        ("Role", "/namespaces/default", _AT_HOME),
    ):
        path, named = f"/apis/{_GROUP}/v1{scope}/{kind.lower()}", {"metadata": {"name": OPERATOR}}
        rules: list[Json] = [
            {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}
            for (group, resources), verbs in rights.items()
        ]
        yield Write("POST", f"{path}s", named | {"rules": rules})
        binding = {
            "roleRef": {"apiGroup": _GROUP, "kind": kind, "name": OPERATOR},
            "subjects": [{"apiGroup": _GROUP, "kind": "User", "name": OPERATOR}],
        }
        yield Write("POST", f"{path}bindings", named | binding)
