"""The server's counts and latency, for Prometheus."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, start_http_server

from bytewall.scanning.findings import Finding
from bytewall.scanning.listening import blaming, host_and_port

_LATENCY_BUCKETS = (0.0005, 0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5, 10, 30)
_OUTCOMES = ("clean", "malicious", "suspicious", "unexamined", "error")


class Metrics:
    def __init__(self, lost_log_lines: Callable[[], int]) -> None:
        self._registry = registry = CollectorRegistry()
        scans = Counter(
            "bytewall_scans", "Files answered, by their gravest verdict.", ["verdict"], registry=registry
        )
        self._scans = {outcome: scans.labels(outcome) for outcome in _OUTCOMES}
        self._alerts = Counter(
            "bytewall_alerts", "FOUND replies, by their name.", ["name"], registry=registry
        )
        self._latency = Histogram(
            "bytewall_scan_seconds",
            "Time to scan a file that has arrived.",
            buckets=_LATENCY_BUCKETS,
            registry=registry,
        )
        self.model = Info("bytewall_model", "The model in use.", registry=registry)
        self.failed_reloads = Counter(
            "bytewall_failed_reloads", "Reloads that changed nothing.", registry=registry
        )
        Gauge("bytewall_lost_log_lines", "Lines that could not be logged.", registry=registry).set_function(
            lost_log_lines
        )

    def record(self, finding: Finding, seconds: float) -> None:
        self._scans[finding.outcome].inc()
        self._latency.observe(seconds)
        if finding.status == "FOUND":
            self._alerts.labels(finding.detail).inc()

    @contextmanager
    def published(self, address: str | int) -> Iterator[tuple[str, int]]:
        host, port = host_and_port(address)
        with blaming(address):
            server, _ = start_http_server(port, host, self._registry)
        with server:
            try:
                yield host, server.server_port
            finally:
                server.shutdown()
