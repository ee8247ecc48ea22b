"""Recording spans that have ended, under ids that are known already, and exporting them."""

import atexit
import logging
import os
import threading
import time
from collections.abc import Mapping, Sequence
from importlib.metadata import entry_points

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace import StatusCode

from dagexec.runtime.masking import MASK
from dagexec.runtime.trace_context import as_context

_QUEUED_SPANS = 50_000
"""Quick tasks end faster than their spans can be exported, and the usual queue holds 2,048."""
_DELAY_MILLISECONDS = 500
"""A coordinator that is killed loses the spans of so long."""
_EXIT_SECONDS = 1.5
_LONGEST_EXIT_SECONDS = 30.0


class Spans:
    """A provider of dagexec's own, which leaves a program's global one alone."""

    def __init__(self, exporters: list[str]) -> None:
        resource = Resource.create()
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "dagexec"}))
        self._ids = _GivenIds()
        self._provider = TracerProvider(
            resource=resource, id_generator=self._ids, shutdown_on_exit=False
        )
        logging.getLogger("opentelemetry.util.re").addFilter(_without_header)
        self._exporters = [_Watched(_exporter(name)) for name in exporters]
        for exporter in self._exporters:
            size = _unless_set("OTEL_BSP_MAX_QUEUE_SIZE", _QUEUED_SPANS)
            delay = _unless_set("OTEL_BSP_SCHEDULE_DELAY", _DELAY_MILLISECONDS)
            self._provider.add_span_processor(BatchSpanProcessor(exporter, size, delay))
        self._tracer = self._provider.get_tracer("dagexec")
        self._is_exiting = threading.Event()
        # Started now, since no thread can be once the interpreter is exiting.
        self._closer = threading.Thread(target=self._close, name="dagexec-spans", daemon=True)
        self._closer.start()
        atexit.register(self._wait_for_exports)

    def is_sampled(self, parent: str, trace: str, name: str) -> bool:
        """Return whether the configured sampler keeps a span."""
        result = self._provider.sampler.should_sample(as_context(parent), int(trace, 16), name)
        return result.decision is Decision.RECORD_AND_SAMPLE

    def record(
        self,
        name: str,
        own: str,
        parent: object,
        times: tuple[float, float],
        attributes: Mapping[str, str | int | bool],
        error: str | None,
    ) -> None:
        """Queue a span, given its `traceparent` and its parent's context. This never waits."""
        _, trace, span_id, _ = own.split("-")
        self._ids.trace, self._ids.span = int(trace, 16), int(span_id, 16)
        start, end = (int(seconds * 1e9) for seconds in times)
        span = self._tracer.start_span(name, parent, attributes=attributes, start_time=start)  # type: ignore[arg-type]
        if error is not None:
            span.set_status(StatusCode.ERROR, error)
        span.end(max(start, end))

    def _close(self) -> None:
        self._is_exiting.wait()
        self._provider.shutdown()

    def _wait_for_exports(self) -> None:
        """Wait for as long as the collector keeps taking spans, and no longer."""
        self._is_exiting.set()
        deadline, seen = time.monotonic() + _LONGEST_EXIT_SECONDS, -1
        while (taken := sum(it.batches for it in self._exporters)) > seen:
            seen = taken
            self._closer.join(min(_EXIT_SECONDS, deadline - time.monotonic()))


class _GivenIds(IdGenerator, threading.local):
    trace = span = 0

    def generate_trace_id(self) -> int:
        return self.trace

    def generate_span_id(self) -> int:
        return self.span


class _Watched(SpanExporter):
    """Counts the batches that an exporter has delivered."""

    def __init__(self, exporter: SpanExporter) -> None:
        self._exporter, self.batches = exporter, 0

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        result = self._exporter.export(spans)
        self.batches += result is SpanExportResult.SUCCESS
        return result

    def shutdown(self) -> None:
        self._exporter.shutdown()


def _exporter(name: str) -> SpanExporter:
    if name == "otlp":
        protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL")
        is_grpc = (protocol or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")) == "grpc"
        name = "otlp_proto_grpc" if is_grpc else "otlp_proto_http"
    for found in entry_points(group="opentelemetry_traces_exporter", name=name):
        return found.load()()  # type: ignore[no-any-return]
    package = f"opentelemetry-exporter-{name.replace('_', '-')}"
    raise LookupError(f"no exporter {name!r} is installed; its package may be {package}")


def _without_header(record: logging.LogRecord) -> bool:
    """Mask the arguments of a log record.

    The SDK quotes a header that it cannot read, and that is usually a credential.
    """
    record.args = tuple(MASK for _ in record.args or ())
    return True


def _unless_set(variable: str, default: int) -> int | None:
    """Return a default, or None to have the SDK read its variable."""
    return None if os.environ.get(variable) else default
