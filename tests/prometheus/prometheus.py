"""A real Prometheus, and plain scrapes."""

import json
import subprocess
from contextlib import contextmanager, suppress

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support.loading import free_port
from tests.support.outside import installed
from tests.support.process import PATIENCE_S, wait_for
from tests.support.runs import ROOT

GRAFANA = ROOT / "grafana"


def get(url, **params):
    """None while nothing listens there."""
    with suppress(httpx.TransportError):
        return httpx.get(url, params=params, trust_env=False, verify=False, timeout=PATIENCE_S)
    return None


def promtool(*arguments, text=None):
    command = [installed("prometheus/usr/bin/promtool"), *arguments]
    done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=PATIENCE_S)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


class Scrape:
    def __init__(self, text):
        self.text = text
        self._samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def samples(self, name, /, **labels):
        named = (each for each in self._samples if each.name == f"mcp_loadgen_{name}")
        return [each for each in named if labels.items() <= each.labels.items()]

    def total(self, name, /, **labels):
        """None where there is no such sample."""
        found = self.samples(name, **labels)
        return sum(each.value for each in found) if found else None


class Prometheus:
    def __init__(self, port):
        self._api = f"http://127.0.0.1:{port}/api/v1"

    def ask(self, path, **params):
        reply = get(f"{self._api}/{path}", **params)
        if reply is None or reply.status_code == 503:
            return None
        assert reply.status_code == 200, reply.text
        return reply.json()["data"]

    def last(self, selector, by=""):
        """The last values that it scraped, summed by one label."""
        rows = self.ask("query", query=f"sum by ({by}) (last_over_time(mcp_loadgen_{selector}[1h]))")["result"]
        return {row["metric"].get(by): float(row["value"][1]) for row in rows}


@contextmanager
def prometheus(folder, target_port):
    """It has begun to scrape by the time that it is yielded."""
    config = {
        "global": {"scrape_interval": "1s"},
        "scrape_configs": [{"job_name": "test", "static_configs": [{"targets": [f"127.0.0.1:{target_port}"]}]}],
    }
    (folder / "prometheus.yaml").write_text(json.dumps(config))
    port = free_port()
    command = [installed("prometheus/usr/bin/prometheus"), "--config.file=prometheus.yaml", "--storage.tsdb.path=data"]
    with (folder / "prometheus.log").open("w") as log:
        process = subprocess.Popen([*command, f"--web.listen-address=127.0.0.1:{port}"], cwd=folder, stderr=log)
    try:
        server = Prometheus(port)
        wait_for(lambda: (server.ask("query", query="up") or {}).get("result"))
        yield server
    finally:
        process.kill()
        process.wait()
