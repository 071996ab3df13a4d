"""Writes the dashboards: `python grafana/dashboards.py [FOLDER]`."""

import sys
from pathlib import Path

from panels import Panel, board, chart, curve, figure, grid, heat_map

OK = 'outcome="ok"'
NOT_OK = 'outcome=~"failed|timed_out|dropped"'
JUDGED = 'outcome!="cancelled"'
PERCENTILES = {"p50": 0.5, "p95": 0.95, "p99": 0.99}


def metric(name: str, *matchers: str) -> str:
    return f"mcp_loadgen_{name}{{" + ", ".join(['job=~"$job"', 'instance=~"$instance"', *matchers]) + "}"


def rate(name: str, *matchers: str, by: str = "") -> str:
    return f"sum by ({by}) (rate({metric(name, *matchers)}[$__rate_interval]))"


def level(name: str, by: str = "") -> str:
    return f"sum by ({by}) ({metric(name)})"


def last(name: str, *matchers: str, by: str = "") -> str:
    """As of the last scrape in the time range: it outlives the master, and leaves out what only an earlier run had."""
    series = metric(name, *matchers)
    seen_at, scraped_at = (f"max_over_time(timestamp({each})[$__range:1s])" for each in (series, metric("running")))
    return f"sum by ({by}) (last_over_time({series}[$__range]) and {seen_at} >= scalar(max({scraped_at})))"


def quantile(share: float, histogram: str, by: str = "") -> str:
    return f"histogram_quantile({share}, {rate(f'{histogram}_bucket', by=f'le, {by}' if by else 'le')})"


def live_run() -> list[Panel]:
    tool = "method, name"
    buckets = f"last_over_time({metric('call_duration_seconds_bucket')}[$__range])"
    buckets += f" and on (instance, {tool}) {last('calls_total', OK, by=f'instance, {tool}')}"
    steps = {name: last("step_latency_seconds", f'percentile="{name}"', by="step") for name in PERCENTILES}
    safe_step = f'label_replace({last("knee_info", by="safe_step")}, "step", "$1", "safe_step", "(.*)")'
    return [
        figure("Safe load", "The load to run at. Blank unless a search has confirmed it.", last("safe_load")),
        figure("Promised p99", "At the safe load, p99 stays under this.", last("safe_load_p99_seconds"), "s"),
        figure("Knee", "The highest load sustained. Blank until a search has found it.", last("knee")),
        figure("Knee above", "The lower end of its range, so far.", last("knee_low")),
        figure("Knee below", "The upper end of its range, so far.", last("knee_high")),
        figure("Peak", "The most goodput in any step of a search.", last("peak_goodput"), "reqps"),
        figure("Overloaded for", "Time in which a search offered more than the knee.", last("overload_seconds"), "s"),
        figure("Step", "Steps begun, scored or not.", last("step")),
        figure("Offered", "Iterations a second. Each is a call or a whole flow.", last("offered_rate"), "reqps"),
        figure("In flight", "Iterations begun and not yet ended.", last("in_flight")),
        figure("Ok calls", "In the whole run.", last("calls_total", OK)),
        figure(
            "Errors",
            "The share of the whole run's calls that failed, timed out or were dropped.",
            f"{last('calls_total', NOT_OK)} / {last('calls_total', JUDGED)}",
            "percentunit",
            red_from=0.01,
        ),
        chart(
            "Offered against goodput",
            "Past the knee, the lines part. With flows, an iteration is several calls.",
            "reqps",
            {
                "offered iterations": level("offered_rate"),
                "ok calls": rate("calls_total", OK),
                "dropped calls": rate("calls_total", 'outcome="dropped"'),
            },
        ),
        chart(
            "Latency",
            "Of ok calls, from when they were due. Estimated from buckets: quote the summary's.",
            "s",
            {name: quantile(share, "call_duration_seconds") for name, share in PERCENTILES.items()},
        ),
        curve(
            "Load-latency curve",
            "A point for each finished step, with the summary's own percentiles.",
            {
                "load": (last("step_load", by="step"), "short"),
                **{name: (expr, "s") for name, expr in steps.items()},
                "knee": (f"{steps['p99']} and on (step) {last('knee_info', by='step')}", "s"),
                "safe load": (f"{steps['p99']} and on (step) {safe_step}", "s"),
            },
            markers={"knee": "red", "safe load": "green"},
        ),
        heat_map("Latency heat map", "Ok calls a second, by latency.", rate("call_duration_seconds_bucket", by="le")),
        chart(
            "Errors by class",
            "Calls that failed or timed out. A class appears once it has occurred.",
            "reqps",
            {"{{class}}": f"{rate('errors_total', by='class')} and {level('errors_total', 'class')} > 0"},
        ),
        chart("In flight", "A climb at a steady load is a backlog.", "short", {"iterations": level("in_flight")}),
        grid(
            "Tools",
            "Each tool, resource and prompt over the whole run. Percentiles are estimated from buckets.",
            {
                **{
                    outcome: (last("calls_total", f'outcome="{outcome}"', by=tool), "none")
                    for outcome in ("ok", "failed", "timed_out", "dropped")
                },
                **{
                    name: (f"histogram_quantile({share}, sum by (le, {tool}) ({buckets}))", "s")
                    for name, share in PERCENTILES.items()
                },
            },
            sort_by="name",
        ),
        chart(
            "Sessions and connections",
            "Open now, across the fleet.",
            "short",
            {name: level(f"open_{name}") for name in ("sessions", "connections", "streams")},
            span=8,
        ),
        chart(
            "Churn",
            "Opening these costs the server more than a call does.",
            "ops",
            {
                name.replace("_", " "): rate(f"{name}_total")
                for name in ("sessions_opened", "sessions_lost", "connections_opened", "child_starts", "child_crashes")
            },
            span=8,
        ),
        chart(
            "Set-up phases",
            "The mean of each phase so far.",
            "s",
            {
                "{{phase}}": f"{level('phase_duration_seconds_sum', 'phase')}"
                f" / ({level('phase_duration_seconds_count', 'phase')} > 0)"
            },
            span=8,
        ),
        chart(
            "Traffic", "Of all workers.", "Bps", {way: rate(f"{way}_bytes_total") for way in ("sent", "received")}, 8
        ),
        chart("Server CPU", "In cores, where it is sampled.", "short", {"cores": rate("server_cpu_seconds_total")}, 8),
        chart("Server memory", "Where it is sampled.", "bytes", {"resident": level("server_resident_memory_bytes")}, 8),
    ]


def fleet_health() -> list[Panel]:
    """The limits are those by which a step is put down to the generator, in loadgen/load/generator.py."""

    def each(name: str) -> str:
        return rate(name, by="worker")

    def total(name: str, *matchers: str) -> str:
        return last(name, *matchers, by="worker")

    def worst(expr: str) -> str:
        return f"max(max_over_time(({expr})[$__range:5s]))"

    def lines(expr: str) -> dict[str, str]:
        return {"{{worker}}": expr}

    cpu = f"{each('worker_cpu_seconds_total')} / {level('worker_cpu_limit_cores', 'worker')}"
    throttled, starved = each("worker_throttled_seconds_total"), each("worker_starved_seconds_total")
    prompt = total("worker_send_lag_seconds_bucket", 'le="0.02"')
    late = f"1 - {prompt} / ({total('worker_send_lag_seconds_count')} > 0)"
    lags = {lag: lines(quantile(0.75, f"worker_{lag}_lag_seconds", "worker")) for lag in ("send", "loop")}
    limited = last("errors_total", 'class=~"generator_limit|generator_error"')
    return [
        figure("Workers lost", "A step that loses one is not scored.", f"sum(1 - {total('worker_up')})", red_from=1),
        figure("Busiest worker", "Its peak share of the CPU that it may use.", worst(cpu), "percentunit", 0.9),
        figure("Throttled", "The peak share of time held back by a CPU quota.", worst(throttled), "percentunit", 0.1),
        figure("Starved", "The peak share of time spent waiting for a core.", worst(starved), "percentunit", 0.33),
        figure("Late sends", "Over 20 ms late, on the worst worker.", f"max({late})", "percentunit", 0.25),
        figure("Generator errors", "Calls that failed on our side, as for want of ports.", limited, red_from=1),
        chart("Worker CPU", "Above the line, the generator is the limit.", "percentunit", lines(cpu), limit=0.9),
        chart("Calls sent", "Shares should be even.", "reqps", lines(each("worker_sent_calls_total"))),
        chart("Send lag, p75", "From due to sent. It is part of every latency.", "s", lags["send"], limit=0.02),
        chart("Event-loop lag, p75", "It delays the reading of replies.", "s", lags["loop"], limit=0.02),
        chart("Throttled", "Held back by a CPU quota: raise it.", "percentunit", lines(throttled), limit=0.1),
        chart("Starved", "Other processes had the cores.", "percentunit", lines(starved), limit=0.33),
        chart("Memory", "Resident.", "bytes", lines(level("worker_resident_memory_bytes", "worker")), 8),
        chart("Silence", "Workers report twice a second.", "s", lines(level("worker_silence_seconds", "worker")), 8, 5),
        chart("Master CPU", "Of one core.", "percentunit", {"master": rate("master_cpu_seconds_total")}, 8, 0.9),
        grid(
            "Workers",
            "Over the whole run.",
            {
                "up": (total("worker_up"), "bool_yes_no"),
                "calls sent": (total("worker_sent_calls_total"), "none"),
                "late sends": (late, "percentunit"),
                "CPU time": (total("worker_cpu_seconds_total"), "s"),
                "memory": (total("worker_resident_memory_bytes"), "bytes"),
                "descriptors": (total("worker_open_fds"), "none"),
            },
            sort_by="worker",
        ),
    ]


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("dashboards")
    for name, title, panels in (
        ("live-run", "MCP load: live run", live_run()),
        ("fleet-health", "MCP load: can I trust this run?", fleet_health()),
    ):
        (folder / f"{name}.json").write_text(board(f"mcp-loadgen-{name}", title, panels))
