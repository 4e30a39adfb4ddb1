# The first of two tiers; see docs/kafka.md. Run any number behind a load balancer, each with a disk.
# Content is stripped here, so none reaches the broker.

receivers:
  otlp:
    protocols:
      grpc: { endpoint: "0.0.0.0:4317" }
      http: { endpoint: "0.0.0.0:4318" }

processors:
  dedupe:
  usage:
  error_type:
  strip:

exporters:
  kafka:
    brokers: ["${env:KAFKA_BROKERS:-localhost:9092}"]
    traces: { topic: otlp_spans }

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [dedupe, usage, error_type, strip]
      exporters: [kafka]
