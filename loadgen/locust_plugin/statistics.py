"""Feeds Locust's statistics in bulk, for its web UI and `--csv`. Failed calls are counted there, but not timed."""

import time

from locust import stats
from locust.stats import RequestStats, StatsEntry, StatsError

from loadgen.metrics.tally import Series, Tally


def feed_statistics(statistics: RequestStats, tallies: dict[Series, Tally]) -> None:
    for series, tally in tallies.items():
        if series.is_flow or not tally.ok + tally.not_ok:
            continue
        entry = _entry(statistics, series, tally)
        statistics.get(series.label, series.method).extend(entry)
        statistics.total.extend(entry)
        for kind, count in (tally.errors | {"dropped": tally.dropped}).items():
            if count:
                key = StatsError.create_key(series.method, series.label, kind)
                error = statistics.errors.setdefault(key, StatsError(series.method, series.label, kind))
                error.occurred()
                error.occurrences += count - 1


def _entry(statistics: RequestStats, series: Series, tally: Tally) -> StatsEntry:
    now = time.time()
    entry = StatsEntry(statistics, series.label, series.method)
    entry.last_request_timestamp = now
    entry.num_requests = entry.num_reqs_per_sec[int(now)] = tally.ok + tally.not_ok
    entry.num_failures = entry.num_none_requests = entry.num_fail_per_sec[int(now)] = tally.not_ok
    if tally.ok:
        # Locust declares whole milliseconds, and takes fractions from all of its own clients.
        entry.total_response_time = tally.latency.total_s * 1000  # type: ignore[assignment]
        entry.min_response_time = tally.latency.min_s * 1000  # type: ignore[assignment]
        entry.max_response_time = tally.latency.max_s * 1000  # type: ignore[assignment]
    for middle_s, count in tally.latency.bars():
        entry.response_times[stats.bucket_response_time(middle_s * 1000)] += count
    return entry
