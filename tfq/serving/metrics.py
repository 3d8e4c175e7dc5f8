"""What the server counts, for Prometheus."""

from collections.abc import Iterator
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from tfq.serving.decision_log import DecisionRecorder
from tfq.serving.errors import GRPC, REST, code_of, every_code
from tfq.serving.repository import Repository

PATH = "/monitoring/prometheus/metrics"
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class Metrics:
    def __init__(self, repository: Repository, decisions: DecisionRecorder) -> None:
        self._repository, self._decisions, self._registry = repository, decisions, CollectorRegistry()
        self._requests, self._errors = (
            Counter(name, text, ["version", "protocol", "code"], registry=self._registry)
            for name, text in (
                ("tfq_requests", "Predict requests."),
                ("tfq_errors", "Those that were refused or failed."),
            )
        )
        self._seconds = Histogram(
            "tfq_request_latency_seconds",
            "From a whole request to its reply.",
            ["version"],
            buckets=_SECONDS,
            registry=self._registry,
        )
        self._series: dict[tuple[str, str, str], list[Any]] = {}
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def count(self, version: int | None, protocol: str, code: str, seconds: float) -> None:
        histogram, *counters = self._series_of(version, protocol, code)
        histogram.observe(seconds)
        for counter in counters:
            counter.inc()

    def _series_of(self, version: int | None, protocol: str, code: str) -> list[Any]:
        key = "" if version is None else str(version), protocol, code
        if key not in self._series:
            is_error = code != code_of(None, protocol)
            counters = [self._requests, *[self._errors] * is_error]
            self._series[key] = [self._seconds.labels(key[0]), *(each.labels(*key) for each in counters)]
        return self._series[key]

    def _start_series(self) -> None:
        """At 0, since Prometheus sees no increase in a counter that first appears at 1."""
        models = self._repository.served.models
        for version in (None, *models):
            for protocol in (REST, GRPC):
                for code in every_code(protocol):
                    self._series_of(version, protocol, code)
        with self._decisions.lock:
            for version, model in models.items():
                self._decisions.counter_of(version, model.description)

    def text(self) -> bytes:
        self._start_series()
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        """The registry calls it for each scrape."""
        loaded = GaugeMetricFamily("tfq_version_loaded", "1 for each version that is served.", labels=["version"])
        labels = GaugeMetricFamily("tfq_label_version", "The version that a label points to.", labels=["label"])
        made = CounterMetricFamily("tfq_decisions", "Rows that got an action.", labels=["version"])
        actions = CounterMetricFamily("tfq_actions", "Decisions by their action.", labels=["version", "action"])
        outside = CounterMetricFamily(
            "tfq_inputs_outside_range",
            "Decisions on a value beyond all that training saw.",
            labels=["version", "input"],
        )
        drift = GaugeMetricFamily(
            "tfq_input_drift",
            "The population stability index of recent decisions against training.",
            labels=["version", "input"],
        )
        models, pointers = self._repository.served
        for number in models:
            loaded.add_metric([str(number)], 1)
        for label, number in pointers.items():
            labels.add_metric([label], number)
        with self._decisions.lock:
            for number, tally in self._decisions.counters.items():
                made.add_metric([str(number)], tally.decisions)
                for family, counts in ((actions, tally.actions()), (outside, tally.outside())):
                    for name, count in counts:
                        family.add_metric([str(number), name], count)
                for name, index in tally.drift.indices() if number in models else ():
                    drift.add_metric([str(number), name], index)
        yield from (loaded, labels, made, actions, outside, drift)
        if writer := self._decisions.writer:
            yield CounterMetricFamily("tfq_decision_log_lost", "Decisions that could not be written.", writer.lost)
