"""Live SDKs, configured as the manual says. Every piece of content holds the word CANARY."""

import sys

import pytest
from conftest import ROOT

SENDERS = ROOT / "tests/interop/senders"
GPT_5_CALL = (1000 * 1.25 + 100 * 10) / 1e6


def run_of(bench):
    """The attributes of the span that has a run's totals."""
    spans = bench.spans(lambda spans: any("spanway.run.status" in span["attributes"] for span in spans))
    assert "CANARY" not in bench.written()
    return next(span["attributes"] for span in spans if "spanway.run.status" in span["attributes"])


def test_pi_durable_on_the_node_sdk(bench):
    bench.run(
        *("node", str(SENDERS / "pi-durable.js")),
        OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=f"http://localhost:{bench.spanway()}/v1/traces",
        OTEL_SERVICE_NAME="shop",
        OTEL_METRICS_EXPORTER="none",
        OTEL_LOGS_EXPORTER="none",
    )
    run = run_of(bench)
    assert (run["spanway.run.status"], run["session.id"], run["spanway.run.model_calls"]) == (
        "done",
        "shop:1",
        "1",
    )
    spans = {span["name"]: span for span in bench.spans(lambda spans: any(s["name"] == "ask" for s in spans))}
    assert spans["pi.durable.submit"]["attributes"]["spanway.caller.span_id"] == spans["ask"]["spanId"]


@pytest.mark.parametrize("protocol", ["grpc", "http"])
def test_the_python_sdk(bench, protocol):
    bench.run(
        *(sys.executable, str(SENDERS / "otel.py"), protocol),
        OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=f"http://localhost:{bench.spanway()}",
        OTEL_EXPORTER_OTLP_COMPRESSION="gzip",
    )
    assert run_of(bench)["spanway.run.cost_usd"] == pytest.approx(GPT_5_CALL)


def test_laminars_python_sdk(bench):
    bench.run(sys.executable, str(SENDERS / "laminar.py"), str(bench.spanway()))
    (call,) = bench.spans(bool)
    assert call["attributes"]["gen_ai.usage.cost_usd"] == pytest.approx(GPT_5_CALL)
    assert "CANARY" not in bench.written()


def test_laminars_node_sdk_as_the_pi_extension_starts_it(bench):
    port = bench.spanway()
    variables = {"LMNR_BASE_URL": f"http://localhost:{port}:{port}", "LMNR_PROJECT_API_KEY": "dummy"}
    bench.run("node", str(SENDERS / "laminar.js"), **variables)
    assert run_of(bench)["spanway.run.cost_usd"] == pytest.approx(GPT_5_CALL)
