"""The real OpenTelemetry SDK, in memory. The API takes one provider for a process, so tests share it."""

import gc
from functools import cache

import pytest
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import Counter, Histogram, MeterProvider
from opentelemetry.sdk.metrics.export import AggregationTemporality, InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter


@cache
class Collector:
    def __init__(self):
        self.exporter = InMemorySpanExporter()
        self.reader = InMemoryMetricReader(dict.fromkeys((Counter, Histogram), AggregationTemporality.DELTA))
        tracers = TracerProvider()
        tracers.add_span_processor(SimpleSpanProcessor(self.exporter))
        trace.set_tracer_provider(tracers)
        metrics.set_meter_provider(MeterProvider([self.reader]))

    def spans(self):
        return [
            span
            for span in self.exporter.get_finished_spans()
            if span.instrumentation_scope.name == "agent_events"
        ]

    def points(self):
        """The data points since the last call, by the metric's name."""
        data = self.reader.get_metrics_data()
        scopes = [
            scope for resource in (data.resource_metrics if data else ()) for scope in resource.scope_metrics
        ]
        points = {}
        for metric in (metric for scope in scopes for metric in scope.metrics):
            points.setdefault(metric.name, []).extend(metric.data.data_points)
        return points


@pytest.fixture
def otel():
    collector = Collector()
    gc.collect()  # a stream that an earlier test dropped ends its span when it is collected
    collector.exporter.clear()
    collector.points()
    return collector
