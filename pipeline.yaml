# spanway's pipeline, in the OpenTelemetry Collector's format. It works as it is.
# Point your agents at it: OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=http://localhost:4318/v1/traces

receivers:
  otlp:
    protocols:
      grpc: { endpoint: "${env:SPANWAY_GRPC:-localhost:4317}" }
      http: { endpoint: "${env:SPANWAY_HTTP:-localhost:4318}" }

processors:
  dedupe: # an SDK's retry is not sent on twice
  link: # each run names its caller and session, and carries its totals
  usage: # each model call is counted and priced once
  error_type: # each failure gets error.type
  strip: # prompts, tool data and error text are removed; add `allow: [app.*]` to keep your own keys

exporters:
  laminar: # on when LMNR_PROJECT_API_KEY is set, or lmnr-cli has stored a key
  debug: # prints each run as a tree with its cost
  # To feed the collector that you already have, uncomment this and list it below.
  # otlp_grpc/collector:
  #   endpoint: collector:4317
  #   tls: { insecure: true }

service:
  admin: { endpoint: "${env:SPANWAY_ADMIN:-localhost:4380}" } # the console, /metrics and probes
  pipelines:
    traces:
      receivers: [otlp]
      processors: [dedupe, link, usage, error_type, strip]
      exporters: [laminar, debug]
