"""A model call on Laminar's SDK, sent to the port that the argument gives."""

import sys

from lmnr import Laminar

port = int(sys.argv[1])
Laminar.initialize(
    project_api_key="dummy", base_url="http://localhost", http_port=port, grpc_port=port, instruments=set()
)
with Laminar.start_as_current_span("chat", input="CANARY", span_type="LLM") as call:
    usage = {"gen_ai.usage.input_tokens": 1000, "gen_ai.usage.output_tokens": 100}
    call.set_attributes({"gen_ai.request.model": "gpt-5", **usage})
Laminar.shutdown()
