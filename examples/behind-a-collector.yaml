# The Collector stays in front, and sends only its AI services' spans here. Give it this branch, and
# the opposite filter on its other pipeline so that their prompts do not leave that way. Select whole
# services, not single spans, so that each run arrives with its caller.
#
#   processors:
#     filter/only_ai:
#       traces: { span: ['resource.attributes["service.name"] != "support-agent"'] }
#   exporters:
#     otlp_grpc/spanway: { endpoint: "localhost:4327", tls: { insecure: true } }
#   service:
#     pipelines:
#       traces/ai: { receivers: [otlp], processors: [filter/only_ai], exporters: [otlp_grpc/spanway] }

receivers:
  otlp:
    protocols:
      grpc: { endpoint: "localhost:4327" }

exporters:
  laminar:
    api_key: ${env:LMNR_PROJECT_API_KEY}

service:
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [laminar]
