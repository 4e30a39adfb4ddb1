# Agents send to spanway on 4328, and it feeds the Collector that has this host's usual ports.

receivers:
  otlp:
    protocols:
      http: { endpoint: "localhost:4328" }

exporters:
  otlp_grpc: { endpoint: "localhost:4317", tls: { insecure: true } }

service:
  pipelines:
    traces: { receivers: [otlp], exporters: [otlp_grpc] }
    logs: { receivers: [otlp], exporters: [otlp_grpc] }
    metrics: { receivers: [otlp], exporters: [otlp_grpc] }
