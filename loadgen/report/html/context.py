"""What surrounded the calls: set-up, both sides' resources, the environment, and how to run it again."""

from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from loadgen.metrics.meter import Phase
from loadgen.report import words
from loadgen.report.html import cells
from loadgen.report.html.history import History
from loadgen.report.html.page import Badge, Cell, Charts, Code, Facts, Figure, Prose, Section, Table
from loadgen.summary.model import Summary

_NAMES = {
    "cpu": "CPU",
    "cpu_governor": "CPU governor",
    "dns": "DNS",
    "http": "HTTP",
    "loadgen": "mcp-loadgen",
    "machine_cpu_cores": "cores busy under load",
    "os": "OS",
    "python": "Python",
    "tcp": "TCP",
    "tcp_connect_ms": "TCP connect, ms",
    "tls": "TLS",
}


def name_of(key: str) -> str:
    return _NAMES.get(key) or key.removesuffix("_bytes").replace("_", " ")


def text_of(key: str, value: object) -> str:
    match value:
        case None:
            return words.UNKNOWN
        case bool():
            return "yes" if value else "no"
        case int() | float():
            return words.size(value) if "bytes" in key else words.number(value)
        case list():
            return ", ".join(text_of(key, each) for each in value)
        case dict():
            return ", ".join(f"{name} {text_of(name, each)}" for name, each in sorted(value.items()))
    return str(value)


def _pairs(facts: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    return ((name_of(key), text_of(key, value)) for key, value in facts.items() if value not in (None, "", [], {}))


def setup_section(summary: Summary) -> Section:
    # A matrix times these for each setup apart.
    timed = {} if summary.kind == "matrix" else summary.phases_ms
    phases = {name: timed[name] for name in (*map(str, Phase), *timed) if name in timed}
    rows: list[list[Cell]] = [[name_of(name), f"{ms.count:,}", *cells.latencies(ms)] for name, ms in phases.items()]
    note = f"Each phase is timed by itself, over the whole run. {cells.few_calls_note(*phases.values())}"
    table = Table(["phase", "times", *cells.LATENCY_HEAD], rows, note=note)
    return Section(
        "Set-up", [table, Facts([] if summary.kind == "matrix" else list(_pairs(summary.counters)), "Counters")]
    )


def server_section(summary: Summary, history: History) -> Section:
    if not summary.steps or summary.kind == "matrix":
        return Section("Server", [])
    if not (server := summary.server):
        advice = "Its CPU, memory and descriptors were not sampled. `target.pid` or `target.metrics_url` supplies them."
        return Section("Server", [Prose(advice)])
    facts = [
        ("CPU time", cells.with_unit(server.cpu_s, "s")),
        ("peak memory", words.size(server.peak_rss_bytes)),
        ("peak descriptors", words.number(server.peak_descriptors)),
    ]
    step = summary.headline_step
    if step and step.goodput and step.server_cpu_cores is not None:
        each_ms = step.server_cpu_cores / step.goodput * 1000
        facts.append((f"CPU for each ok call at {cells.load_of(step)}", cells.with_unit(each_ms, "ms")))
    return Section("Server", [Facts(facts), Charts(history.resources("server"))])


def generator_section(summary: Summary, history: History) -> Section:
    rows: list[list[Cell]] = [
        [
            worker.name,
            Badge(worker.state, "good" if worker.state == "ok" else "bad"),
            f"{worker.sent:,}",
            words.percent(worker.cpu_share),
            Figure(words.percent(worker.peak_cpu_share), share=worker.peak_cpu_share),
            words.size(worker.peak_rss_bytes),
            cells.with_unit(worker.throttled_s, "s"),
            words.number(worker.send_lag_ms.p99),
            words.number(worker.loop_lag_ms.p99),
        ]
        for worker in summary.workers
    ]
    head = ["worker", "state", "sent", "CPU", "busiest step", "peak memory", "throttled", "send lag", "loop lag"]
    note = (
        "CPU is a share of the one core that a worker can use. The lags are p99, in ms: how late it sent calls, and "
        "how late it could be in reading an answer."
    )
    charts = [] if summary.kind == "matrix" else history.resources("generator")[:2]
    return Section("Generator", [Table(head, rows, (0, 1), note=note), Charts(charts)])


def environment_section(summary: Summary) -> Section:
    machine = dict(summary.environment)
    labels, dependencies = machine.pop("labels", None) or {}, machine.pop("dependencies", None)
    return Section(
        "Environment",
        [
            Facts([(str(name), str(value)) for name, value in labels.items()], "Labels"),
            Facts(list(_pairs(summary.target)), "Target"),
            Facts(list(_pairs(machine)), "Generator's machine"),
            Prose(f"With {text_of('', dependencies)}." if dependencies else "", faint=True),
        ],
    )


def reproduce_section(summary: Summary) -> Section:
    plan = yaml.safe_dump(summary.plan, sort_keys=False, allow_unicode=True, width=100) if summary.plan else ""
    lead = "Its plan, with options applied and defaults left out. Credentials are never stored." if plan else ""
    return Section("Reproduce", [Code(summary.command), Prose(lead), Code(plan)])
