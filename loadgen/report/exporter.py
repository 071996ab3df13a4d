"""Serves a run's live figures to Prometheus."""

from loadgen.report.ledger import Ledger


class Exporter:
    def __init__(self, address: str | None) -> None:
        self._address = address

    def open(self) -> str | None:
        return None

    def watch(self, ledger: Ledger) -> None:
        pass

    def await_last_scrape(self, *, fleet: bool) -> None:
        pass
