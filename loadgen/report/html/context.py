"""What surrounded the calls: set-up, both sides' resources, the environment, and how to run it again."""

from collections.abc import Iterator, Mapping
from typing import Any

import yaml
from msgspec.structs import asdict

from loadgen.metrics import fmt
from loadgen.metrics.meter import Phase
from loadgen.report import tables
from loadgen.report.blocks import Badge, Cell, Code, Facts, Figure, Prose, Table
from loadgen.report.html.over_time import History
from loadgen.report.html.page import Charts, PageSection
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
            return fmt.UNKNOWN
        case bool():
            return "yes" if value else "no"
        case int() | float():
            return fmt.size(value) if "bytes" in key else fmt.number(value)
        case list():
            return ", ".join(text_of(key, each) for each in value)
        case dict():
            return ", ".join(f"{name} {text_of(name, each)}" for name, each in sorted(value.items()))
    return str(value)


def _pairs(facts: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    return ((name_of(key), text_of(key, value)) for key, value in facts.items() if value not in (None, "", [], {}))


def resource_sections(summary: Summary, history: History) -> list[PageSection]:
    generator = PageSection("Generator", [workers_table(summary), Charts(history.resources("generator")[:2])])
    return [_setup_section(summary), *([_server_section(summary, history)] if summary.steps else []), generator]


def _setup_section(summary: Summary) -> PageSection:
    timed = summary.phases_ms
    phases = {name: timed[name] for name in (*map(str, Phase), *timed) if name in timed}
    rows: list[list[Cell]] = [[name_of(name), f"{ms.count:,}", *tables.latencies(ms)] for name, ms in phases.items()]
    note = f"Each phase is timed by itself, over the whole run. {tables.few_calls_note(*phases.values())}"
    table = Table(["phase", "times", *tables.LATENCY_HEAD], rows, note=note)
    return PageSection("Set-up", [table, Facts(list(_pairs(summary.counters)), "Counters")])


def _server_section(summary: Summary, history: History) -> PageSection:
    if not (server := summary.server):
        advice = "Its CPU, memory and descriptors were not sampled. `target.pid` or `target.metrics_url` supplies them."
        return PageSection("Server", [Prose(advice)])
    facts = [
        ("CPU time", fmt.with_unit(server.cpu_s, "s")),
        ("peak memory", fmt.size(server.peak_rss_bytes)),
        ("peak descriptors", fmt.number(server.peak_descriptors)),
    ]
    step = summary.headline_step
    if step and step.goodput and step.server_cpu_cores is not None:
        each_ms = step.server_cpu_cores / step.goodput * 1000
        facts.append((f"CPU for each ok call at {step.load_text}", fmt.with_unit(each_ms, "ms")))
    return PageSection("Server", [Facts(facts), Charts(history.resources("server"))])


def workers_table(summary: Summary) -> Table:
    rows: list[list[Cell]] = [
        [
            worker.name,
            Badge(worker.state, "good" if worker.state == "ok" else "bad"),
            f"{worker.sent:,}",
            fmt.percent(worker.cpu_share),
            Figure(fmt.percent(worker.peak_cpu_share), share=worker.peak_cpu_share),
            fmt.size(worker.peak_rss_bytes),
            fmt.with_unit(worker.throttled_s, "s"),
            fmt.number(worker.send_lag_ms.p99),
            fmt.number(worker.loop_lag_ms.p99),
        ]
        for worker in summary.workers
    ]
    head = ["worker", "state", "sent", "CPU", "busiest step", "peak memory", "throttled", "send lag", "loop lag"]
    note = (
        "CPU is a share of the one core that a worker can use. The lags are p99, in ms: how late it sent calls, and "
        "how late it could be in reading an answer."
    )
    return Table(head, rows, (0, 1), note=note)


def environment_section(summary: Summary) -> PageSection:
    machine = asdict(summary.environment)
    labels, dependencies = machine.pop("labels"), machine.pop("dependencies")
    return PageSection(
        "Environment",
        [
            Facts(list(labels.items()), "Labels"),
            Facts(list(_pairs(asdict(summary.target))), "Target"),
            Facts(list(_pairs(machine)), "Generator's machine"),
            Prose(f"With {text_of('', dependencies)}." if dependencies else "", faint=True),
        ],
    )


def reproduce_section(summary: Summary) -> PageSection:
    plan = yaml.safe_dump(summary.plan, sort_keys=False, allow_unicode=True, width=100) if summary.plan else ""
    lead = "Its plan, with options applied and defaults left out. Credentials are never stored." if plan else ""
    return PageSection("Reproduce", [Code(summary.command), Prose(lead), Code(plan)])
