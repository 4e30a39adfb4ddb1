"""The OpenTelemetry Collector, behind spanway and in front of it."""

import pytest
from conftest import RELAY, Recording, fetch

SERVER_TLS = {"cert_file": "cert.pem", "key_file": "key.pem"}
PROTOCOLS = pytest.mark.parametrize(
    ("protocol", "tls"), [(p, t) for p in ("grpc", "http") for t in (False, True)]
)


@pytest.fixture(autouse=True)
def certificate(bench):
    bench.certify()


def exporter(protocol, port, tls=False, **more):
    """The same block serves both programs."""
    scheme = "" if protocol == "grpc" else "https://" if tls else "http://"
    trust = {"ca_file": "cert.pem"} if tls else {"insecure": True}
    return {f"otlp_{protocol}": {"endpoint": f"{scheme}127.0.0.1:{port}", "tls": trust, **more}}


def check_recording(bench, port):
    recording = Recording("langfuse")
    count = bench.send(port, recording.files)
    spans = bench.spans(lambda spans: len(spans) == count)
    tokens = sum(int(span["attributes"].get("gen_ai.usage.input_tokens", 0)) for span in spans)
    assert tokens == recording.total("input_tokens")
    assert "CANARY" not in bench.written()


@PROTOCOLS
def test_behind_spanway(bench, protocol, tls):
    sink = bench.spanway(**RELAY)
    collector = bench.collector(
        {protocol: {"tls": SERVER_TLS} if tls else None}, exporter("http", sink, encoding="json")
    )
    check_recording(bench, bench.spanway(exporter(protocol, collector, tls)))


@PROTOCOLS
def test_in_front_of_spanway(bench, protocol, tls):
    spanway = bench.spanway(tls=SERVER_TLS if tls else None)
    compression = "zstd" if tls else "gzip"
    check_recording(
        bench, bench.collector({"http": None}, exporter(protocol, spanway, tls, compression=compression))
    )


@pytest.mark.parametrize(
    ("protocol", "compression"), [("grpc", "gzip"), ("grpc", "snappy"), ("http", "snappy")]
)
@pytest.mark.parametrize("own_limit", ["4MB", "64MB"])
def test_a_large_request_passes_its_default_size_limit(bench, protocol, compression, own_limit):
    spans = [{"traceId": "1" * 32, "spanId": f"{id:016x}", "name": "x" * 120_000} for id in range(1, 201)]
    collector = bench.collector({protocol: None}, exporter("http", bench.spanway(**RELAY)))
    spanway = bench.spanway(
        exporter(protocol, collector, max_request_size=own_limit, compression=compression)
    )
    assert fetch(f"http://127.0.0.1:{spanway}", {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}) == {}
    got = bench.spans(lambda got: len(got) >= len(spans))
    assert sorted(span["spanId"] for span in got) == [span["spanId"] for span in spans]
