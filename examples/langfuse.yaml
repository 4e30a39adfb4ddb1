# To Langfuse Cloud, or with an endpoint to another region or your own server.

receivers:
  otlp:
    protocols:
      grpc:
      http:

exporters:
  langfuse:
    public_key: ${env:LANGFUSE_PUBLIC_KEY}
    secret_key: ${env:LANGFUSE_SECRET_KEY}
    # endpoint: https://us.cloud.langfuse.com

service:
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [langfuse]
