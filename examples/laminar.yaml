# To Laminar Cloud, or with an endpoint to your own server. No content leaves.

receivers:
  otlp:
    protocols:
      grpc:
      http:

exporters:
  laminar:
    api_key: ${env:LMNR_PROJECT_API_KEY}
    # endpoint: http://laminar.internal:8000

service:
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [laminar]
