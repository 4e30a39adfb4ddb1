"""An agent run on the OpenTelemetry SDK, over the protocol that the argument names."""

import importlib
import sys

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

exporters = importlib.import_module(f"opentelemetry.exporter.otlp.proto.{sys.argv[1]}.trace_exporter")
provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(exporters.OTLPSpanExporter()))
tracer = provider.get_tracer("app")
with tracer.start_as_current_span("invoke_agent helper"), tracer.start_as_current_span("chat") as call:
    usage = {"gen_ai.usage.input_tokens": 1000, "gen_ai.usage.output_tokens": 100}
    call.set_attributes({"gen_ai.request.model": "gpt-5", "gen_ai.input.messages": "CANARY", **usage})
    call.record_exception(ValueError("CANARY"))
provider.shutdown()
