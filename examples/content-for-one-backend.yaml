# A self-hosted Laminar gets the whole story, with secrets masked. The Collector gets no content.

receivers:
  otlp:
    protocols:
      grpc:
      http:

processors:
  dedupe:
  link:
  usage:
  error_type:
  strip:
  strip/trusted: { keep: [messages, tools, errors] }

exporters:
  laminar:
    endpoint: http://laminar.internal:8000
    api_key: ${env:LMNR_PROJECT_API_KEY}
  otlp_grpc/collector: { endpoint: "collector:4317", tls: { insecure: true } }

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [dedupe, link, usage, error_type, strip]
      exporters: [otlp_grpc/collector]
    traces/trusted:
      receivers: [otlp]
      processors: [dedupe, link, usage, error_type, strip/trusted]
      exporters: [laminar]
