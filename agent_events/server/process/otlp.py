"""Telemetry export, which OpenTelemetry's SDK sets up from the standard `OTEL_*` variables."""

import os
from contextlib import ExitStack
from functools import cache

from opentelemetry import metrics, trace


def export_by_otlp() -> ExitStack:
    """Starts the exporters that the environment asks for. Closing the stack flushes them.

    Raises ValueError if one of them is not installed.
    """
    flushing, variables = ExitStack(), os.environ
    asked = []
    for signal in ("TRACES", "METRICS"):
        # The SDK wants each exporter named, while users expect an endpoint to be enough.
        if variables.get(f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT") or variables.get(
            "OTEL_EXPORTER_OTLP_ENDPOINT"
        ):
            variables.setdefault(f"OTEL_{signal}_EXPORTER", "otlp")
        asked.append(variables.get(f"OTEL_{signal}_EXPORTER", "").lower() not in ("", "none"))
    if any(asked) and variables.get("OTEL_SDK_DISABLED", "").lower() != "true":
        _configure_sdk()
        for provider in (trace.get_tracer_provider(), metrics.get_meter_provider()):
            if flush := getattr(provider, "force_flush", None):
                flushing.callback(flush)
    return flushing


@cache  # a process has one set of providers
def _configure_sdk() -> None:
    os.environ.setdefault("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")
    if "service.name" not in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", ""):
        os.environ.setdefault("OTEL_SERVICE_NAME", "agent-events")
    try:
        # This is the class on which every distribution of OpenTelemetry builds.
        from opentelemetry.sdk._configuration import _OTelSDKConfigurator

        _OTelSDKConfigurator().configure()  # type: ignore[no-untyped-call]
    except (ImportError, RuntimeError) as error:
        raise ValueError(
            f"Cannot export as the OTEL_* variables ask: {error}. Is agent-events[otel] installed?"
        ) from error
