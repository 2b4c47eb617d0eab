"""The keys, certificates, tokens and kubeconfigs of a control plane of our own."""

import json
import os
import secrets
from base64 import b64encode
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from npucli.faces.kubernetes.plane.programs import LOOPBACK, SCHEDULER_CONFIGURATION
from npucli.host.folders import PRIVATE_FILE
from npucli.host.writing import write_file

# The user of a drill's script, who has no rights until a role is bound to it.
OPERATOR = "operator"

_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "rules": [{"level": "Metadata", "users": [OPERATOR]}],
}
_AUTHORITY = "CN=npu"
_LIFE = timedelta(days=3650)
_PEM = serialization.Encoding.PEM
_Key = ec.EllipticCurvePrivateKey


def issue(folder: str, port: int | None) -> None:
    """Fill a private folder. Without a port for an API server, only the kubelet needs a key."""
    authority = _new_key()
    ca = _certificate(_AUTHORITY, authority, authority)
    files = {"server.pem": _identity(f"CN={LOOPBACK}", authority)}
    if port is not None:
        admin, operator = secrets.token_hex(16), secrets.token_hex(16)
        tokens = f"{admin},admin,admin,system:masters\n{operator},{OPERATOR},{OPERATOR}\n"
        files |= {
            "ca.crt": ca,
            "client.pem": _identity("CN=kube-apiserver,O=system:masters", authority),
            "accounts.key": _private(_new_key()),
            "tokens.csv": tokens.encode(),
            "kubeconfig": _kubeconfig(port, ca, "admin", admin),
            f"{OPERATOR}.kubeconfig": _kubeconfig(port, ca, OPERATOR, operator),
            "audit.json": json.dumps(_AUDIT_POLICY).encode(),
            "scheduler.json": json.dumps(SCHEDULER_CONFIGURATION).encode(),
        }
    for name, content in files.items():
        write_file(os.path.join(folder, name), content, mode=PRIVATE_FILE)


def _kubeconfig(port: int, ca: bytes, user: str, token: str) -> bytes:
    return f"""\
# Written by `npu kube up`
apiVersion: v1
kind: Config
current-context: npu
contexts:
- name: npu
  context: {{cluster: npu, user: {user}}}
clusters:
- name: npu
  cluster:
    server: https://{LOOPBACK}:{port}
    certificate-authority-data: {b64encode(ca).decode()}
users:
- name: {user}
  user: {{token: "{token}"}}
""".encode()


def _new_key() -> _Key:
    return ec.generate_private_key(ec.SECP256R1())


def _private(key: _Key) -> bytes:
    form = serialization.PrivateFormat.TraditionalOpenSSL
    return key.private_bytes(_PEM, form, serialization.NoEncryption())


def _identity(subject: str, authority: _Key) -> bytes:
    key = _new_key()
    return _certificate(subject, key, authority) + _private(key)


def _certificate(subject: str, key: _Key, authority: _Key) -> bytes:
    now, is_ca = datetime.now(UTC), key is authority
    builder = x509.CertificateBuilder(
        issuer_name=x509.Name.from_rfc4514_string(_AUTHORITY),
        subject_name=x509.Name.from_rfc4514_string(subject),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now.replace(tzinfo=None) - timedelta(days=1),
        not_valid_after=now.replace(tzinfo=None) + _LIFE,
    )
    usage = x509.KeyUsage(True, False, False, False, False, is_ca, False, False, False)
    # From Python 3.13 on, a client refuses a chain that lacks any of these.
    for extension, is_critical in (
        (x509.BasicConstraints(ca=is_ca, path_length=None), True),
        (usage, True),
        (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
        (x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.public_key()), False),
        (x509.SubjectAlternativeName([x509.IPAddress(ip_address(LOOPBACK))]), False),
    ):
        builder = builder.add_extension(extension, is_critical)
    return builder.sign(authority, hashes.SHA256()).public_bytes(_PEM)
