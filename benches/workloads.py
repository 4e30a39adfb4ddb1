"""Requests made from the recordings in tests/corpus/, each with ids, names and times of its own."""

import random
import time
from dataclasses import dataclass
from itertools import count, cycle
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest as Request

CORPUS = Path(__file__).resolve().parents[1] / "tests/corpus"
RECORDINGS = {
    "pi": ["pi-durable-prompt", "pi-durable-failures", "pi-durable-concurrent"],
    "mixed": ["openinference-a*", "openllmetry-openai", "pydantic-ai", "vercel-ai-7", "plain-http"],
    "content": ["laminar-pi-extension"],
    "pydantic": ["pydantic-ai"],
    "other": ["langfuse", "langsmith-langgraph", "logfire", "nested-*", "otel-*", "vercel-ai-5"],
}
NAMING_KEYS = ("actor.id", "response.id", "session.id", "session_id")
# Any byte of it stays a letter when its low four bits change.
SALTED_TEXT = "@@@@@@"
MINUTE = 60 * 10**9


@dataclass
class Body:
    data: bytes
    spans: int


def spans_of(request):
    return (span for group in request.resource_spans for scope in group.scope_spans for span in scope.spans)


class Template:
    """Whole recordings in one request, and where its ids, names and times lie in the encoded bytes."""

    def __init__(self, workload, spans, max_bytes, edit=None):
        self.request, self.scopes, self.random = Request(), {}, random.Random(1)
        self.ids, self.times, self.spans, size = {SALTED_TEXT.encode()}, set(), 0, 0
        folders = [folder for name in RECORDINGS[workload] for folder in sorted(CORPUS.glob(name))]
        for copy, folder in enumerate(cycle(folders)):
            recording = Request.FromString(b"".join(map(Path.read_bytes, sorted(folder.glob("0*.pb")))))
            if edit:
                edit(recording)
            self.add(recording, copy)
            size += recording.ByteSize()
            if copy + 1 >= len(folders) and (self.spans >= spans or size >= max_bytes):
                break

    def add(self, recording, copy):
        fresh = {b"": b""}

        def renamed(old):
            return fresh.setdefault(old, self.random.randbytes(len(old)))

        month_ago = time.time_ns() - 43_200 * MINUTE
        shift = (
            month_ago + copy * MINUTE - min((s.start_time_unix_nano for s in spans_of(recording)), default=0)
        )
        for span in spans_of(recording):
            span.parent_span_id = renamed(span.parent_span_id)
            for owner in [span, *span.links]:
                owner.trace_id, owner.span_id = renamed(owner.trace_id), renamed(owner.span_id)
            times = [(span, "start_time_unix_nano"), (span, "end_time_unix_nano")]
            for owner, field in times + [(event, "time_unix_nano") for event in span.events]:
                setattr(owner, field, getattr(owner, field) + shift)
                self.times.add(getattr(owner, field).to_bytes(8, "little"))
            for pair in span.attributes:
                if pair.key.endswith(NAMING_KEYS) and pair.value.string_value:
                    pair.value.string_value = (
                        SALTED_TEXT + renamed(pair.value.string_value.encode())[:10].hex()
                    )
            self.spans += 1
        self.ids.update(new for old, new in fresh.items() if old)
        # An SDK's batch names each resource and scope once.
        for group in recording.resource_spans:
            for scope in group.scope_spans:
                key = (group.resource.SerializeToString(), scope.scope.SerializeToString())
                if key not in self.scopes:
                    own = self.request.resource_spans.add(resource=group.resource)
                    self.scopes[key] = own.scope_spans.add(scope=scope.scope)
                self.scopes[key].spans.extend(scope.spans)

    def stamper(self, request):
        """A function from a number to a copy of `request`. It treats the bytes as one integer."""
        data = request.SerializeToString()
        id_mask, time_mask = mask(data, self.ids), mask(data, self.times)
        plain, spans = int.from_bytes(data, "little"), sum(1 for _ in spans_of(request))

        def stamp(number):
            salt = int.from_bytes(bytes(number >> shift & 15 for shift in range(0, 24, 4)), "little")
            stamped = (plain ^ id_mask * salt) + time_mask * (number * 1_000_003_007)
            return Body(stamped.to_bytes(len(data), "little"), spans)

        return stamp

    def bodies(self, one_span_each=False):
        stampers = list(map(self.stamper, self.single_spans() if one_span_each else [self.request]))
        return (stamp(number) for number in count() for stamp in stampers)

    def spread_bodies(self, spread):
        """Each trace's spans are spread over so many requests, in the order in which they ended."""
        traces, parts = {}, [Request() for _ in range(spread)]
        for alone in self.single_spans():
            traces.setdefault(next(spans_of(alone)).trace_id, []).append(alone)
        for trace in traces.values():
            for at, alone in enumerate(trace):
                add_to_scope(parts[at * spread // len(trace)], alone)
        stampers = list(map(self.stamper, parts))
        for number in count():
            own = [stamp(number - age) for age, stamp in enumerate(stampers[: number + 1])]
            yield Body(b"".join(body.data for body in own), sum(body.spans for body in own))

    def single_spans(self):
        """In the order in which they ended, as an SDK that does not batch sends them."""
        requests = []
        for group in self.request.resource_spans:
            for scope in group.scope_spans:
                for span in scope.spans:
                    alone = {
                        "resource": group.resource,
                        "scope_spans": [{"scope": scope.scope, "spans": [span]}],
                    }
                    requests.append(Request(resource_spans=[alone]))
        return sorted(requests, key=lambda request: next(spans_of(request)).end_time_unix_nano)


def add_to_scope(request, alone):
    """Adds the one span of `alone` to `request`, under its resource and scope if those are there."""
    new = alone.resource_spans[0]
    for group in request.resource_spans:
        if (group.resource, group.scope_spans[0].scope) == (new.resource, new.scope_spans[0].scope):
            group.scope_spans[0].spans.extend(new.scope_spans[0].spans)
            return
    request.resource_spans.append(new)


def mask(data, values):
    """The integer with a 1 at the first byte of each of `values` in `data`. They differ in 6 bytes."""
    heads = {value[:6] for value in values}
    return int.from_bytes(bytes(data[at : at + 6] in heads for at in range(len(data))), "little")
