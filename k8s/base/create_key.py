"""Creates the Secret that holds the fleet's key, unless the namespace has one."""

import os
import secrets
import ssl
from pathlib import Path

import httpx

account = Path("/var/run/secrets/kubernetes.io/serviceaccount")
api = httpx.URL(
    scheme="https", host=os.environ["KUBERNETES_SERVICE_HOST"], port=int(os.environ["KUBERNETES_SERVICE_PORT"])
)
reply = httpx.post(
    api.join(f"/api/v1/namespaces/{(account / 'namespace').read_text()}/secrets"),
    json={"metadata": {"name": "loadgen-fleet-key"}, "stringData": {"key": secrets.token_hex(32)}},
    headers={"Authorization": f"Bearer {(account / 'token').read_text()}"},
    verify=ssl.create_default_context(cafile=account / "ca.crt"),
    trust_env=False,
)
if reply.status_code != httpx.codes.CONFLICT:
    reply.raise_for_status()
