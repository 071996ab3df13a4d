"""The Pods that the API server made, run here as processes."""

import json
import os
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from dataclasses import replace

import httpx
import pytest
import yaml

from tests.k8s.cluster import K8S
from tests.k8s.node import LOOPBACK, Node
from tests.k8s.objects import named, pods_of
from tests.support.capacity import capacity_server
from tests.support.loading import free_port
from tests.support.outside import installed
from tests.support.process import wait_for
from tests.support.reference import reference_server
from tests.support.runs import write_plan


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def run_fleet(node, objects, *master_arguments):
    made_key = node.start(*pods_of(objects, "key")).wait()
    assert made_key.code == 0, made_key.text
    [master_pod] = pods_of(objects, "master")
    master = node.start(master_pod, *master_arguments)
    workers = [node.start(pod) for pod in pods_of(objects, "worker")]
    ended = master.wait()
    assert ended.code == 0, ended.text
    assert {worker.wait().code for worker in workers} == {0}
    return replace(ended, folder=node.claim("loadgen-results") / master_pod["metadata"]["name"]).summary


def get_json(port, path, **query):
    try:
        reply = httpx.get(f"http://{LOOPBACK}:{port}{path}", params=query, trust_env=False)
    except httpx.TransportError:
        return None
    return reply.json() if reply.is_success else None


def plan_named(name):
    return {"name": name, "behavior": "replace", "files": ["plan.yaml"]}


def test_the_demo_finds_its_servers_knee_and_its_prometheus_sees_it(cluster, tmp_path, stack):
    plan = yaml.safe_load((K8S / "overlays/demo/plan.yaml").read_text())
    plan["load"]["hold"], plan["slo"] = "2s", {"p99": "1s"}
    shortened = {"files": {"plan.yaml": plan}, "configMapGenerator": [plan_named("loadgen-plan")]}
    objects = cluster.deploy(cluster.overlay("run-demo", ["overlays/demo"], **shortened), "run-demo", 7)
    node = Node(cluster, objects, tmp_path, stack)
    node.start(*pods_of(objects, "reference-server"))
    port, prometheus = node.ports[9090], installed("prometheus/usr/bin/prometheus")
    node.start(*pods_of(objects, "prometheus"), f"--web.listen-address={LOOPBACK}:{port}", entrypoint=prometheus)
    summary = run_fleet(node, objects)
    assert summary["knee"]["outcome"] == "found"
    assert summary["knee"]["value"] == pytest.approx(8 / 0.05, rel=0.2)
    assert len(summary["workers"]) == 2
    [knee] = get_json(port, "/api/v1/query", query="last_over_time(mcp_loadgen_knee[5m])")["data"]["result"]
    assert float(knee["value"][1]) == pytest.approx(summary["knee"]["value"])
    assert get_json(port, "/api/v1/rules")["data"]["groups"]


def test_one_number_sizes_the_fleet_and_its_workers_read_the_secret(cluster, tmp_path, stack):
    server = stack.enter_context(reference_server("--token-env", "TOKEN", env={"TOKEN": "open-sesame"}))
    plan = {
        "target": {"url": server.url, "headers": {"Authorization": "Bearer ${MCP_TOKEN}"}},
        "workload": [{"tool": "echo_bytes"}],
        "load": {"rate": 30, "duration": "1s", "warmup": "0s"},
    }
    size = {"name": "loadgen-fleet", "behavior": "merge", "literals": ["workers=3"]}
    folder = cluster.overlay(
        "run-own",
        ["namespace", "base"],
        {"plan.yaml": plan},
        components=["size"],
        configMapGenerator=[size, plan_named("loadgen-plan")],
    )
    cluster.deploy(folder, "run-own", 5)
    secret = ["generic", "loadgen-secrets", "--from-literal=MCP_TOKEN=open-sesame"]
    cluster.kubectl("create", "secret", *secret, "--namespace", "run-own")
    objects = cluster.objects("run-own")
    summary = run_fleet(Node(cluster, objects, tmp_path, stack), objects, "--mcp-metrics=off")
    assert (len(summary["workers"]), summary["steps"][0]["ok"]) == (3, 30)


def test_each_namespace_gets_its_own_key_which_is_kept_and_cannot_be_read_back(cluster, tmp_path, stack):
    def key_after_the_job(namespace, attempt):
        objects = cluster.deploy(overlays[namespace], namespace, 4)
        assert Node(cluster, objects, tmp_path / attempt, stack).start(*pods_of(objects, "key")).wait().code == 0
        return named(cluster.objects(namespace, "secrets"), "Secret", "loadgen-fleet-key")["data"]["key"]

    overlays = {name: cluster.overlay(name, ["namespace", "base"]) for name in ("key-a", "key-b")}
    assert key_after_the_job("key-a", "1") == key_after_the_job("key-a", "2") != key_after_the_job("key-b", "3")
    account = ["--namespace", "key-a", "--as", "system:serviceaccount:key-a:loadgen-key"]
    assert "Forbidden" in cluster.attempt("get", "secret", "loadgen-fleet-key", *account).stderr


def test_stdio_workers_start_the_server_that_their_image_holds(cluster, tmp_path, stack):
    objects = cluster.deploy(cluster.overlay("run-stdio", ["namespace", "overlays/stdio"]), "run-stdio", 4)
    node = Node(cluster, objects, tmp_path, stack)
    summary = run_fleet(node, objects, "--mcp-rate=20", "--run-time=1s", "--mcp-metrics=off")
    assert (summary["target"]["children"], summary["steps"][0]["ok"]) == (4, 20)


def test_the_example_for_locusts_operator_runs_and_can_be_polled(cluster, tmp_path, stack):
    server = stack.enter_context(capacity_server())
    plan = {"target": server.url, "load": {"rate": 20, "duration": "1s", "warmup": "0s"}}
    cluster.define("locust.io", "LocustTest")
    folder = shutil.copytree(K8S / "locust-operator", tmp_path / "example")
    write_plan(folder, plan)
    subprocess.run([folder / "apply"], env=cluster.env | {"PATH": f"{cluster.programs}:{os.defpath}"}, check=True)
    objects = cluster.objects("default", "locusttests,configmaps")
    spec = named(objects, "LocustTest", "mcp")["spec"]
    node, port, web_port = Node(cluster, objects, tmp_path, stack), free_port(), free_port()

    def start(name, *arguments):
        """The Pod that the operator would make."""
        mounts = [{"name": "home", "mountPath": "/home/locust"}, {"name": "scratch", "mountPath": "/tmp"}]
        container = {"name": name, "args": shlex.split(spec["args"]), "env": spec["env"], "volumeMounts": mounts}
        volumes = [{"name": "home", **spec["locustfile"]}, {"name": "scratch"}]
        pod = {"metadata": {"name": name}, "spec": {"containers": [container], "volumes": volumes}}
        return node.start(pod, *arguments, "--mcp-metrics=off")

    start("master", "--master", "--master-bind-host", LOOPBACK, "--master-bind-port", port, "--web-port", web_port)
    for number in range(spec["workers"]):
        start(f"worker{number}", "--worker", "--master-host", LOOPBACK, "--master-port", port)
    wait_for(lambda: (get_json(web_port, "/stats/requests") or {}).get("state") == "stopped")
    [saved] = tmp_path.rglob("summary.json")
    summary = json.loads(saved.read_text())
    assert (summary["status"], len(summary["workers"]), summary["steps"][0]["ok"]) == ("complete", spec["workers"], 20)
