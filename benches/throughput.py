"""Spans per CPU-second of spanway and its peers, on each path through them."""

import gzip
import statistics
import subprocess
from dataclasses import dataclass, field
from functools import partial

from relays import BARE, CONTESTANTS, SPANWAY, Process, Setup, configured, free_port
from scratch import scratch
from wire import Backend, Refused, send
from workloads import Body, Template, spans_of

ROUND_BYTES = 500_000_000
ROUND_REQUESTS = 30_000
ROUND_SECONDS = 4


def pad(recording, attributes):
    for span in spans_of(recording):
        for number in range(attributes):
            span.attributes.add(key=f"app.k{number}", value={"int_value": number})


@dataclass
class Path:
    name: str
    workload: str = "pi"
    setup: Setup = field(default_factory=Setup)
    has_peers: bool = True
    spans: int = 512
    max_bytes: int = 2_000_000
    connections: int = 4
    edit: object = None
    spread: int = 1

    def bodies(self):
        template = Template(self.workload, self.spans, self.max_bytes, self.edit)
        bodies, size = [], 0
        spread = self.spread > 1 and template.spread_bodies(self.spread)
        for body in spread or template.bodies(one_span_each=self.spans == 1):
            bodies.append(body)
            size += len(body.data)
            if size >= ROUND_BYTES or len(bodies) >= ROUND_REQUESTS:
                break
        if self.setup.receives == "gzip":
            return [Body(gzip.compress(body.data, 1), body.spans) for body in bodies]
        return as_json(bodies[: len(bodies) // 2]) if self.setup.receives == "json" else bodies


def alone(name, workload="pi", **setup):
    return Path(name, workload, Setup(**setup), has_peers=False)


HOLD = Setup(processors={"link": {"wait": "1s", "hold": "5s"}})
MAIN = ["pi", "mixed", "content"]
PATHS = [
    *(Path(workload, workload) for workload in MAIN),
    *(Path(f"{own}, over 4 requests", own, spread=4) for own in MAIN[:2]),
    *(Path(f"{own}, over 4 requests, with hold", own, HOLD, has_peers=False, spread=4) for own in MAIN[:2]),
    *(alone(f"{own}, no compression", own, exporter={"compression": "none"}) for own in MAIN),
    alone("pi, bare relay", exporter={"compression": "none"}, pipeline=BARE, service={"storage": "memory"}),
    Path("other frameworks", "other"),
    Path("gRPC in", setup=Setup(receives="grpc")),
    Path("JSON in", setup=Setup(receives="json")),
    Path("JSON in, content", "content", Setup(receives="json")),
    Path("gzip in", setup=Setup(receives="gzip")),
    Path("gRPC out", setup=Setup(sends="grpc")),
    Path("one span a request", "content", spans=1),
    Path("30 MB requests", "mixed", spans=10**6, max_bytes=30_000_000),
    Path("1,000 connections", spans=100, connections=1000),
    Path("100 more attributes", edit=partial(pad, attributes=100)),
    Path("1,000 more attributes", edit=partial(pad, attributes=1000)),
    alone("Laminar exporter", exporters=["laminar"], exporter={"api_key": "dummy"}),
    alone("four exporters", exporters=[f"otlp_http/{name}" for name in "abcd"]),
    alone("keep with masking", "content", processors={"strip": {"keep": ["messages", "tools", "errors"]}}),
    alone("merge mode", processors={"link": {"mode": "merge", "wait": "1s"}}),
]


def as_json(bodies):
    with scratch() as folder:
        for number, body in enumerate(bodies):
            (folder / f"{number}.pb").write_bytes(body.data)
        service = {"pipelines": {"traces": {"receivers": ["otlp"], "exporters": ["debug"], **BARE}}}
        sections = {"receivers": Setup().receiver(0), "exporters": {"debug": None}, "service": service}
        command = [*configured(SPANWAY, folder, **sections), "process"]
        files = [f"{number}.pb" for number in range(len(bodies))]
        lines = subprocess.check_output(command + files, cwd=folder).splitlines()
    return [Body(line, body.spans) for line, body in zip(lines, bodies, strict=True)]


def measure(contestant, path, bodies):
    """Spans per CPU-second, peak memory, and bytes sent as a multiple of default gzip's."""
    port, setup = free_port(), path.setup
    with (
        Backend() as backend,
        scratch() as folder,
        Process(CONTESTANTS[contestant](setup, port, backend, folder), folder, port) as relay,
    ):
        copies = len(setup.exporters) or 1
        warm = send(setup.receives, port, bodies[:1])
        backend.expect(warm * copies)
        before = relay.cpu_seconds()
        spans = send(setup.receives, port, bodies[1:], path.connections, ROUND_SECONDS)
        backend.expect((warm + spans) * copies)
        return spans / (relay.cpu_seconds() - before), relay.mebibytes(), backend.size_against_default_gzip()


def row(path, contestants, rounds):
    bodies, results, refusals = path.bodies(), {}, {}
    for contestant in [name for name in contestants if path.has_peers or name == "spanway"] * rounds:
        try:
            results.setdefault(contestant, []).append(measure(contestant, path, bodies))
        except Refused as refusal:
            refusals[contestant] = f"refused ({refusal})"
    medians = {name: list(map(statistics.median, zip(*own, strict=True))) for name, own in results.items()}
    rate, memory, size = medians["spanway"]

    def peer(name):
        own = medians.get(name)
        return f"{round(own[0], -2):,.0f} ({rate / own[0]:.1f}x)" if own else refusals.get(name, "")

    peers = map(peer, ["Rotel", "Collector"])
    return [path.name, f"{round(rate, -2):,.0f}", *peers, f"{memory:.0f}", f"{size:.2f}" if size else ""]


HEADER = ["Path", "spanway", "Rotel", "Collector", "spanway's peak MiB", "Bytes against gzip -6"]
