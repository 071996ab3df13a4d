"""Runs a Pod's containers as local processes, with their own arguments, environment and mounted files.

Only paths and addresses are rewritten: mounts to local folders, Services to loopback, and their ports to free ones.
"""

import base64
import os
import re
import sys
from pathlib import Path

from tests.k8s.cluster import K8S
from tests.k8s.objects import named, of_kind
from tests.support.loading import free_port
from tests.support.runs import ROOT, started

LOOPBACK = "127.0.0.1"
IN_THE_IMAGE = {
    "/opt/loadgen": ROOT,
    "/opt/server": K8S / "overlays" / "stdio" / "server",
    "/opt/server-venv": sys.prefix,
}


class Node:
    def __init__(self, cluster, objects, folder, stack):
        self._cluster, self._objects, self._folder, self._stack = cluster, objects, folder, stack
        services = of_kind(objects, "Service")
        self.ports = {port["port"]: free_port() for service in services for port in service["spec"]["ports"]}
        self._hosts = [service["metadata"]["name"] for service in services] + ["0.0.0.0"]

    def claim(self, name):
        return self._folder / name

    def start(self, pod, *more_arguments, entrypoint="locust"):
        """Its first container, once the init containers have ended."""
        for container in pod["spec"].get("initContainers", []):
            ended = self._start(pod, container, (), entrypoint).wait()
            assert ended.code == 0, ended.text
        return self._start(pod, pod["spec"]["containers"][0], more_arguments, entrypoint)

    def _start(self, pod, container, more_arguments, entrypoint):
        home = self._folder / pod["metadata"]["name"] / container["name"]
        home.mkdir(parents=True)
        local = self._mount(pod, container, home)
        env = self._environment(pod, container)
        command = container.get("command", [str(entrypoint)]) + container.get("args", [])
        command = [local(re.sub(r"\$\((\w+)\)", lambda name: env[name[1]], word)) for word in command]
        env = {name: local(value) for name, value in env.items()}
        env |= {"KUBERNETES_SERVICE_HOST": LOOPBACK, "KUBERNETES_SERVICE_PORT": str(self._cluster.port)}
        image = {
            "PATH": f"{Path(sys.executable).parent}:{os.defpath}",
            "LOCUST_MCP_OUT": None,
            "LOCUST_MCP_METRICS": None,
        }
        return self._stack.enter_context(started([*command, *more_arguments], home, env=image | env, name="log"))

    def _mount(self, pod, container, home):
        """Returns the function that rewrites a text for this container."""
        volumes = {volume["name"]: volume for volume in pod["spec"].get("volumes", [])}
        paths, files = dict(IN_THE_IMAGE), {}
        for mount in container.get("volumeMounts", []):
            volume = volumes[mount["name"]]
            claim = volume.get("persistentVolumeClaim")
            folder = paths[mount["mountPath"]] = self.claim(claim["claimName"]) if claim else home / mount["name"]
            folder.mkdir(exist_ok=True)
            if "projected" in volume:
                self._cluster.write_service_account(pod, folder)
            if "configMap" in volume:
                data = named(self._objects, "ConfigMap", volume["configMap"]["name"])["data"]
                files |= {folder / name: text for name, text in data.items()}

        def local(text):
            text = _replaced(text, r"(?:(?<=//)|(?<![\w/.-]))", dict.fromkeys(self._hosts, LOOPBACK))
            text = _replaced(text.replace("host=*", f"host={LOOPBACK}"), r"(?<=[:=])", self.ports)
            return _replaced(text, r"(?<![\w/.-])", paths)

        for path, text in files.items():
            path.write_text(local(text))
            if path.name == "plan.yaml":
                assert set(re.findall(r"://([^:/\s]+)", local(text))) <= {LOOPBACK}
        return local

    def _environment(self, pod, container):
        env = {}
        for source in container.get("envFrom", []):
            secret = named(self._objects, "Secret", source["secretRef"]["name"]) or {"data": {}}
            env |= {name: base64.b64decode(value).decode() for name, value in secret["data"].items()}
        for variable in container.get("env", []):
            match variable:
                case {"valueFrom": {"configMapKeyRef": {"name": name, "key": key}}}:
                    value = named(self._objects, "ConfigMap", name)["data"][key]
                case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                    secrets = self._cluster.objects(pod["metadata"]["namespace"], "secrets")
                    value = base64.b64decode(named(secrets, "Secret", name)["data"][key]).decode()
                case {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}:
                    value = pod["metadata"]["name"]
                case {"name": "JOB_COMPLETION_INDEX"}:
                    value = pod["metadata"]["labels"]["batch.kubernetes.io/job-completion-index"]
                case _:
                    value = variable["value"]
            env[variable["name"]] = value
        return env


def _replaced(text, before, table):
    table = {str(old): str(new) for old, new in table.items()}
    pattern = rf"{before}({'|'.join(map(re.escape, table))})(?![\w.-])"
    return re.sub(pattern, lambda old: table[old[1]], text) if table else text
