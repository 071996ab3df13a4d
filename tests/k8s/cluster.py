"""A real Kubernetes control plane on loopback. It has no kubelet, so its Pods stay Pending."""

import json
import os
import secrets
import subprocess
from contextlib import ExitStack, contextmanager

import trustme
import yaml

from tests.support.loading import free_port
from tests.support.outside import installed
from tests.support.process import wait_for
from tests.support.runs import ROOT

K8S = ROOT / "k8s"
KINDS = "configmaps,secrets,services,persistentvolumeclaims,networkpolicies,jobs,deployments,pods"
START_TIMEOUT_S = 120


class Cluster:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.programs = installed("kubernetes/bin/kubectl").parent
        self.env = {"KUBECONFIG": str(folder / "kubeconfig"), "HOME": str(folder)}

    def attempt(self, *arguments, stdin=None):
        command = [self.programs / "kubectl", "--warnings-as-errors", *arguments]
        return subprocess.run(command, input=stdin, env=self.env, capture_output=True, text=True, timeout=60)

    def kubectl(self, *arguments, stdin=None):
        done = self.attempt(*arguments, stdin=stdin)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def overlay(self, namespace, resources, files=None, **settings):
        """A folder such as a user would write, on top of folders of k8s/."""
        folder = self.folder / namespace
        folder.mkdir()
        for name, content in (files or {}).items():
            (folder / name).write_text(yaml.safe_dump(content))
        settings |= {"resources": resources, "components": settings.get("components", [])}
        for key in ("resources", "components"):
            settings[key] = [os.path.relpath(K8S / each, folder) for each in settings[key]]
        (folder / "kustomization.yaml").write_text(yaml.safe_dump({"namespace": namespace, **settings}))
        return folder

    def objects(self, namespace, kinds=KINDS):
        return json.loads(self.kubectl("get", kinds, "--namespace", namespace, "--output", "json"))["items"]

    def deploy(self, folder, namespace, pods):
        """All that is in the namespace, once the controllers have made so many Pods."""
        self.kubectl("apply", "--kustomize", folder)
        wait_for(lambda: len(self.objects(namespace, "pods")) >= pods)
        return self.objects(namespace)

    def write_service_account(self, pod, folder):
        """The files by which a kubelet lets a Pod use the API."""
        namespace, account = pod["metadata"]["namespace"], pod["spec"]["serviceAccountName"]
        (folder / "namespace").write_text(namespace)
        (folder / "token").write_text(self.kubectl("create", "token", account, "--namespace", namespace).strip())
        (folder / "ca.crt").write_text((self.folder / "ca.pem").read_text())

    def define(self, group, kind):
        """From the operator's own definition if LOADGEN_CRDS is a folder with <plural>.yaml, else with any fields."""
        plural = f"{kind.lower()}s"
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        stand_in = {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{plural}.{group}"},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
            },
        }
        source = f"{os.environ['LOADGEN_CRDS']}/{plural}.yaml" if "LOADGEN_CRDS" in os.environ else "-"
        self.kubectl("apply", "--server-side", "--filename", source, stdin=json.dumps(stand_in))
        wait_for(lambda: self.attempt("get", f"{plural}.{group}").returncode == 0)


@contextmanager
def _daemon(cluster, name, options):
    command = [cluster.programs / name, *(f"--{key}={value}" for key, value in options.items())]
    with (cluster.folder / f"{name}.log").open("w") as log:
        process = subprocess.Popen(command, env=cluster.env, stdout=log, stderr=log)
    try:
        yield
    finally:
        process.kill()
        process.wait()


@contextmanager
def control_plane(folder):
    cluster, token = Cluster(folder), secrets.token_hex()
    clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    authority, keys = trustme.CA(), folder / "keys.pem"
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(keys)
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    server = {"server": f"https://127.0.0.1:{cluster.port}", "certificate-authority": str(folder / "ca.pem")}
    kubeconfig = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").write_text(yaml.safe_dump(kubeconfig))
    etcd = {
        "data-dir": folder / "etcd",
        "listen-client-urls": clients,
        "advertise-client-urls": clients,
        "listen-peer-urls": peers,
        "initial-advertise-peer-urls": peers,
        "initial-cluster": f"default={peers}",
    }
    api = {
        "etcd-servers": clients,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "secure-port": cluster.port,
        "endpoint-reconciler-type": "none",
        "tls-cert-file": keys,
        "tls-private-key-file": keys,
        "token-auth-file": folder / "tokens.csv",
        "authorization-mode": "RBAC",
        "service-account-issuer": server["server"],
        "service-account-key-file": keys,
        "service-account-signing-key-file": keys,
        "service-cluster-ip-range": "10.96.0.0/24",
    }
    controllers = {
        "kubeconfig": folder / "kubeconfig",
        "secure-port": 0,
        "leader-elect": "false",
        "controllers": "serviceaccount,job,deployment,replicaset,garbagecollector",
    }
    with ExitStack() as stack:
        stack.enter_context(_daemon(cluster, "etcd", etcd))
        stack.enter_context(_daemon(cluster, "kube-apiserver", api))
        wait_for(lambda: cluster.attempt("get", "--raw", "/readyz").returncode == 0, START_TIMEOUT_S)
        stack.enter_context(_daemon(cluster, "kube-controller-manager", controllers))
        wait_for(lambda: cluster.attempt("get", "serviceaccount", "default").returncode == 0, START_TIMEOUT_S)
        yield cluster
