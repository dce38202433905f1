"""Makes a decision an OpenTelemetry span, where the application has a tracer.

It sets up no tracer and no exporter, and does not import OpenTelemetry unless the application has.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
_ATTRIBUTES = "id", "action", "reason_code", "probability", "calibration", "policy", "in_process"
"""No text, answer or reason, as those may be users' words."""


class Span(NamedTuple):
    trace_id: str | None = None
    recording: Any = None

    def ending_in(self, decision: T) -> T:
        if self.recording:
            found = {
                f"trackrecord.decision.{name}": getattr(decision, name) for name in _ATTRIBUTES
            }
            self.recording.set_attributes({k: v for k, v in found.items() if v is not None})
        return decision


@contextmanager
def deciding(case_id: str) -> Iterator[Span]:
    if "opentelemetry.trace" not in sys.modules:
        yield Span()
        return
    from opentelemetry import trace

    # An error's message may quote an answer, so only its type is recorded.
    with trace.get_tracer("trackrecord").start_as_current_span(
        "trackrecord.decide",
        attributes={"trackrecord.case_id": case_id},
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        context = span.get_span_context()
        trace_id = trace.format_trace_id(context.trace_id) if context.is_valid else None
        try:
            yield Span(trace_id, span if span.is_recording() else None)
        except Exception as error:
            span.set_status(trace.StatusCode.ERROR)
            span.set_attribute("error.type", type(error).__name__)
            raise
