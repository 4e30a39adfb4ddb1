"""Jaeger and Phoenix: the runs are read back through their own APIs."""

import os

import pytest
from conftest import ROOT, Recording, eventually, fetch, free_port

MERGE = {"processors": {"link": {"mode": "merge"}}}
RECORDING = Recording("pi-durable-failures")
FAILED_SPANS = 13


def look(bench, name, url):
    """With SCREENSHOTS set to a folder, saves how the page looks."""
    if folder := os.environ.get("SCREENSHOTS"):
        bench.run("node", str(ROOT / "tests/interop/screenshot.js"), url, f"{folder}/{name}.png")


def test_jaeger_shows_each_run_under_its_caller(bench):
    otlp, ui = free_port(), free_port()
    others = (
        *("admin.http.host-port", "collector.grpc-server.host-port", "collector.http-server.host-port"),
        *("collector.otlp.http.host-port", "query.grpc-server.host-port"),
    )
    ports = {name: free_port() for name in others} | {
        "collector.otlp.grpc.host-port": otlp,
        "query.http-server.host-port": ui,
    }
    flags = [f"--{name}=127.0.0.1:{port}" for name, port in ports.items()]
    bench.start(ui, "jaeger", *flags, OTEL_TRACES_SAMPLER="always_off")
    count = bench.send(
        bench.spanway({"otlp": {"endpoint": f"http://127.0.0.1:{otlp}"}}, **MERGE), RECORDING.files
    )

    def read():
        services = fetch(f"http://127.0.0.1:{ui}/api/services")["data"] or []
        period = "start=1&end=9000000000000000&limit=100"
        found = [
            fetch(f"http://127.0.0.1:{ui}/api/traces?service={name}&{period}")["data"] for name in services
        ]
        spans = {span["spanID"]: span for traces in found for trace in traces for span in trace["spans"]}
        return len(spans) == count and spans

    spans = eventually(read)
    tags = [{tag["key"]: tag["value"] for tag in span["tags"]} for span in spans.values()]
    assert sum(own.get("gen_ai.usage.input_tokens", 0) for own in tags) == RECORDING.total("input_tokens")
    assert sum(1 for own in tags if own.get("error") and "error.type" in own) == FAILED_SPANS
    for run in RECORDING.truth["runs"]:
        root = spans[run["root_span_id"]]
        assert root["traceID"] == run["caller_trace_id"]
        # Jaeger joins the parent and the link to it into one reference, which comes first.
        assert root["references"][0]["spanID"] == run["caller_span_id"]


def test_phoenix_adds_up_to_the_true_tokens(bench):
    port, copies = free_port(), Recording("nested-langgraph-openinference")
    bench.start(
        port,
        *(str(ROOT / "target/interop/phoenix/bin/phoenix"), "serve"),
        PHOENIX_HOST="127.0.0.1",
        PHOENIX_PORT=str(port),
        PHOENIX_GRPC_PORT=str(free_port()),
        PHOENIX_TELEMETRY_ENABLED="false",
        PHOENIX_ALLOW_EXTERNAL_RESOURCES="false",
    )
    url = f"http://127.0.0.1:{port}"
    spanway = bench.spanway(
        {"otlp_http": {"endpoint": url, "headers": {"x-project-name": "agents"}}}, **MERGE
    )
    count = bench.send(spanway, RECORDING.files + copies.files)

    def read():
        spans = fetch(f"{url}/v1/projects/agents/spans?limit=1000")["data"]
        return len(spans) == count and {span["context"]["span_id"]: span for span in spans}

    spans = eventually(read)
    query = "{ projects { edges { node { id name tokenCountPrompt tokenCountCompletion } } } }"
    projects = (
        edge["node"] for edge in fetch(f"{url}/graphql", {"query": query})["data"]["projects"]["edges"]
    )
    project = next(project for project in projects if project["name"] == "agents")
    for shown, field in (("tokenCountPrompt", "input_tokens"), ("tokenCountCompletion", "output_tokens")):
        assert project[shown] == pytest.approx(RECORDING.total(field) + copies.total(field))
    for run in RECORDING.truth["runs"]:
        assert spans[run["root_span_id"]]["parent_id"] == run["caller_span_id"]
    callers = {run["caller_trace_id"] for run in RECORDING.truth["runs"]}
    failed = [
        s for s in spans.values() if s["status_code"] == "ERROR" and s["context"]["trace_id"] in callers
    ]
    assert len(failed) == FAILED_SPANS
    look(
        bench,
        "phoenix",
        f"{url}/projects/{project['id']}/traces/{RECORDING.truth['runs'][2]['caller_trace_id']}",
    )
