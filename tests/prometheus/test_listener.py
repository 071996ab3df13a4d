"""Where the metrics are served, and for how long."""

import socket

import gevent
import pytest

from loadgen.errors import CannotStart
from loadgen.prometheus import exporter
from loadgen.prometheus.exporter import Exporter, host_and_port, last_scrape_wait_s
from tests.prometheus.prometheus import Scrape, get
from tests.support.capacity import capacity_server
from tests.support.loading import free_port
from tests.support.process import wait_for
from tests.support.runs import LOADGEN, run_plan, started, write_plan


def short_plan(url):
    return {"target": {"url": url}, "load": {"rate": 50, "duration": "2s", "warmup": "0s"}}


@pytest.fixture
def busy_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        yield taken.getsockname()[1]


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        (exporter.DEFAULT_ADDRESS, ("127.0.0.1", 9646)),
        ("9000", ("127.0.0.1", 9000)),
        ("0.0.0.0:9000", ("0.0.0.0", 9000)),
        ("localhost:9000", ("localhost", 9000)),
        ("[::1]:9000", ("::1", 9000)),
        ("[::]:9000", ("::", 9000)),
    ],
)
def test_an_address_is_a_port_with_or_without_a_host(address, expected):
    assert host_and_port(address) == expected


@pytest.mark.parametrize(
    "address", ["0", "65536", "-1", ":9000", "localhost", "::1:9000", "http://localhost:9000", "٩"]
)
def test_a_malformed_address_is_refused_with_examples(address):
    with pytest.raises(CannotStart, match=r"--mcp-metrics.*0\.0\.0\.0:9646"):
        Exporter(address).open()


def test_a_busy_default_port_is_a_warning_for_every_run(busy_port, monkeypatch):
    monkeypatch.setattr(exporter, "DEFAULT_ADDRESS", f"127.0.0.1:{busy_port}")
    default = Exporter(None)
    assert f"{busy_port}: it is in use" in default.open()
    assert "no live metrics" in default.open()


@pytest.mark.parametrize("word", ["off", "OFF"])
def test_off_neither_listens_nor_waits(word, monkeypatch):
    monkeypatch.delattr(socket, "create_server")
    monkeypatch.delattr(exporter, "last_scrape_wait_s")
    off = Exporter(word)
    assert off.open() is None
    off.await_last_scrape(fleet=True)


@pytest.mark.parametrize(
    ("ages_s", "fleet", "wait_s"),
    [
        ([], True, 5),
        ([1], True, 65),
        ([], False, 0),
        ([10], False, 7),
        ([2.5, 1.5, 0.5], False, 2.5),
        ([70, 40, 10], False, 22),
        ([102, 101, 100], False, 0),
        ([500, 0], False, 65),
    ],
)
def test_the_wait_for_a_last_scrape_suits_the_scraper(ages_s, fleet, wait_s):
    assert last_scrape_wait_s(ages_s, fleet=fleet) == wait_s


def test_a_busy_chosen_port_stops_the_run_before_any_call(tmp_path, busy_port):
    with capacity_server() as server:
        ended = run_plan(tmp_path, short_plan(server.url), "--mcp-metrics", busy_port)
        assert server.calls() == 0
    assert ended.code == 2
    assert f"127.0.0.1, port {busy_port}: it is in use" in ended.text


def test_a_single_process_stays_for_its_scrapers_last_look(tmp_path):
    url = f"http://127.0.0.1:{(port := free_port())}"
    with capacity_server() as server:
        command = [*LOADGEN, "run", write_plan(tmp_path, short_plan(server.url)), "--mcp-metrics", port]
        with started(command, tmp_path) as running:
            assert wait_for(lambda: get(url)).status_code == 404
            assert Scrape(get(f"{url}/metrics").text).total("knee") is None
            wait_for(lambda: "Results:" in running.out)
            last = Scrape(get(f"{url}/metrics").text)
            ended = running.wait()
    assert last.total("calls_total") == ended.summary["totals"]["offered"] > 100
    assert last.total("running") == 0


def test_a_health_check_does_not_pass_for_the_last_scrape_by_prometheus():
    metrics = Exporter(str(free_port()))
    metrics.open()

    def request(**headers):
        list(metrics._answer({"PATH_INFO": "/metrics", **headers}, lambda *_: None))

    request(HTTP_X_PROMETHEUS_SCRAPE_TIMEOUT_SECONDS="10")
    waiting = gevent.spawn(metrics.await_last_scrape, fleet=True)
    gevent.sleep(0.01)
    request()
    waiting.join(0.05)
    assert not waiting.ready()
    request(HTTP_X_PROMETHEUS_SCRAPE_TIMEOUT_SECONDS="10")
    waiting.get(timeout=1)


def test_one_listener_serves_run_after_run():
    metrics = Exporter(str(free_port()))
    assert [metrics.open(), metrics.open()] == [None, None]
