# To Arize Phoenix on this host. It has port 4317 itself, and drops links, so runs are merged.
# Phoenix prices calls itself, and so overstates those that do not say what was cached, as Rivet's do not.

receivers:
  otlp:
    protocols:
      http:

processors:
  link: { mode: merge }

exporters:
  otlp_http/phoenix:
    endpoint: http://localhost:6006
    headers: { x-project-name: agents }

service:
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [otlp_http/phoenix]
