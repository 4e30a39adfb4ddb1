"""The two tiers on Kafka, from their example files, each measured while the other is off."""

import time

import footprint
from cluster import Broker, example
from relays import SPANWAY, Process, Setup, configured, free_port
from scratch import scratch
from wire import Backend, send


def two_tiers():
    port, edge, worker = free_port(), example("edge", None), example("worker", None)
    with scratch() as data, scratch() as folder, Backend() as backend:
        broker = Broker(data)
        edge["receivers"], edge["service"]["drain_timeout"] = Setup().receiver(port), "5m"
        edge["exporters"]["kafka"]["brokers"] = worker["receivers"]["kafka"]["brokers"] = [broker.plain]
        worker["exporters"] = {"otlp_http": Setup().destination(backend)}
        worker["service"]["pipelines"]["traces"]["exporters"] = ["otlp_http"]
        try:
            with Process(configured(SPANWAY, folder, **edge), folder, port) as process:
                spans = send("http", port, footprint.pi(500))
                process.child.terminate()
                at_edge = footprint.cpu_seconds_at_exit(process.child)
            stored = sum(path.stat().st_size for path in data.glob("data/otlp_spans-*/*.log"))
            with Process(configured(SPANWAY, folder, **worker), folder) as process:
                backend.expect(spans)
                time.sleep(1)
                at_worker = process.cpu_seconds()
        finally:
            broker.close()
    rates = (round(spans / seconds, -3) for seconds in (at_edge, at_worker))
    return "edge {:,.0f} and worker {:,.0f} spans per CPU-second; {:.0f} bytes a span in the topic".format(
        *rates, stored / spans
    )
