# The second of two tiers; see docs/kafka.md. Run up to one for each partition. Workers need no disk.

receivers:
  kafka:
    brokers: ["${env:KAFKA_BROKERS:-localhost:9092}"]
    group_id: spanway
    traces: { topics: [otlp_spans] }

processors:
  usage: # again, for copies of a call that reached different edges; give it the edges' settings
  link:

exporters:
  laminar:
    api_key: ${env:LMNR_PROJECT_API_KEY}

service:
  pipelines:
    traces:
      receivers: [kafka]
      processors: [usage, link]
      allow_content: true # The edges have stripped it. If others write to the topic, list strip here too.
      exporters: [laminar]
