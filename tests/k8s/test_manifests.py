"""What a real API server and its controllers make of k8s/."""

import json
import re
import subprocess
from collections import Counter

import pytest
import yaml

from loadgen import __version__
from tests.k8s.cluster import K8S
from tests.k8s.objects import containers, named, of_kind, pods_of, ports, role, selected
from tests.support.process import wait_for
from tests.support.runs import ROOT

FLEET = {"key": 1, "master": 1, "worker": 2}
PODS = {
    "base": FLEET,
    "overlays/demo": FLEET | {"reference-server": 1, "prometheus": 1, "grafana": 1},
    "overlays/prometheus-operator": FLEET,
    "overlays/stdio": FLEET,
}


def assert_pod_finds_what_it_needs(objects, pod):
    for volume in pod["spec"].get("volumes", []):
        if "configMap" in volume:
            assert named(objects, "ConfigMap", volume["configMap"]["name"]), volume
        if "persistentVolumeClaim" in volume:
            assert named(objects, "PersistentVolumeClaim", volume["persistentVolumeClaim"]["claimName"]), volume
    for container in containers(pod):
        for variable in container.get("env", []):
            if source := variable.get("valueFrom", {}).get("configMapKeyRef"):
                assert source["key"] in named(objects, "ConfigMap", source["name"])["data"]
        if probe := container.get("readinessProbe"):
            assert (probe.get("httpGet") or probe["tcpSocket"])["port"] in ports(pod)
        if container["image"].startswith("mcp-loadgen"):
            assert container["image"].endswith(f":{__version__}")
        assert [set(container["resources"][kind]) for kind in ("requests", "limits")] == [{"cpu", "memory"}] * 2
        assert ("envFrom" in container) == (container["name"] == "worker")


def assert_addresses_lead_to_pods(objects):
    served = set()
    for service in of_kind(objects, "Service"):
        [pod] = selected(objects, {"matchLabels": service["spec"]["selector"]})
        for port in service["spec"]["ports"]:
            assert ports(pod)[port["targetPort"]] == port["port"]
            served.add(f"{service['metadata']['name']}:{port['port']}")
    for config in of_kind(objects, "ConfigMap"):
        for text in (text for name, text in config["data"].items() if name.endswith((".yaml", ".yml"))):
            assert set(re.findall(r"""(?:http://|")([a-z-]+:\d{4})""", text)) <= served


def admitted(objects, pod, port):
    """The roles in its namespace that the policies let through to a port."""
    policies = [each["spec"] for each in of_kind(objects, "NetworkPolicy")]
    policies = [policy for policy in policies if pod in selected(objects, policy["podSelector"])]
    assert policies, f"no policy covers {role(pod)}"
    rules = [rule for policy in policies for rule in policy.get("ingress", [])]
    rules = [rule for rule in rules if port in [each["port"] for each in rule.get("ports", [{"port": port}])]]
    peers = [peer for rule in rules for peer in rule.get("from", [{}])]
    return {role(each) for peer in peers for each in selected(objects, peer.get("podSelector", {}))}


@pytest.mark.parametrize("folder", PODS)
def test_it_is_accepted_and_makes_the_right_pods_whose_references_resolve(cluster, folder):
    if folder.endswith("operator"):
        cluster.define("monitoring.coreos.com", "PodMonitor")
    if folder.endswith("demo"):
        namespace, applied = "loadgen-demo", K8S / folder
    else:
        namespace = folder.replace("/", "-")
        applied = cluster.overlay(namespace, ["namespace", folder])
    objects = cluster.deploy(applied, namespace, sum(PODS[folder].values()))

    labels = json.loads(cluster.kubectl("get", "namespace", namespace, "--output", "json"))["metadata"]["labels"]
    assert labels["pod-security.kubernetes.io/enforce"] == "restricted"
    assert Counter(map(role, of_kind(objects, "Pod"))) == PODS[folder]
    assert_addresses_lead_to_pods(objects)
    for pod in of_kind(objects, "Pod"):
        assert_pod_finds_what_it_needs(objects, pod)
        for name, port in ports(pod).items():
            assert admitted(objects, pod, port) == ({"worker"} if name == "workers" else set(PODS[folder]))

    if folder.endswith("operator"):
        [monitor] = cluster.objects(namespace, "podmonitors")
        [master] = selected(objects, monitor["spec"]["selector"])
        assert ports(master)[monitor["spec"]["podMetricsEndpoints"][0]["port"]] == 9646
        [dashboards] = [each for each in of_kind(objects, "ConfigMap") if "loadgen-" not in each["metadata"]["name"]]
        assert dashboards["metadata"]["labels"]["grafana_dashboard"] == "1"


def test_the_operators_rule_holds_the_shipped_alerts(cluster):
    cluster.define("monitoring.coreos.com", "PrometheusRule")
    rule = subprocess.check_output([K8S / "overlays" / "prometheus-operator" / "alert-rule"], text=True)
    cluster.kubectl("apply", "--namespace", "default", "--filename", "-", stdin=rule)
    [applied] = cluster.objects("default", "prometheusrules")
    made = yaml.safe_load_all(cluster.kubectl("kustomize", ROOT / "grafana"))
    [shipped] = next(each for each in made if each["metadata"]["name"].startswith("prometheus-rules"))["data"].values()
    assert applied["spec"] == yaml.safe_load(shipped)


def test_a_failed_worker_is_not_replaced_and_does_not_end_the_other(cluster):
    objects = cluster.deploy(cluster.overlay("failure", ["namespace", "base"]), "failure", 4)
    victim, survivor = (pod["metadata"]["name"] for pod in pods_of(objects, "worker"))
    failed = ["--subresource=status", "--type=merge", "--patch", '{"status": {"phase": "Failed"}}']
    cluster.kubectl("patch", "--namespace", "failure", "pod", victim, *failed)

    def status():
        return named(cluster.objects("failure", "jobs"), "Job", "loadgen-worker")["status"]

    wait_for(lambda: status().get("failed"))
    assert (status()["failedIndexes"], status()["active"], status().get("conditions")) == ("0", 1, None)
    assert "deletionTimestamp" not in named(cluster.objects("failure", "pods"), "Pod", survivor)["metadata"]


def test_results_can_be_read_after_the_run_is_deleted(cluster):
    cluster.kubectl("apply", "--kustomize", K8S / "namespace")
    cluster.deploy(K8S / "base", "loadgen", 4)
    cluster.kubectl("delete", "--kustomize", K8S / "base")
    cluster.kubectl("apply", "--namespace", "loadgen", "--filename", K8S / "results-reader.yaml")
    objects = cluster.objects("loadgen")
    assert "deletionTimestamp" not in named(objects, "PersistentVolumeClaim", "loadgen-results")["metadata"]
    assert_pod_finds_what_it_needs(objects, named(objects, "Pod", "loadgen-results"))
