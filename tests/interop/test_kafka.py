"""Two tiers on a real Apache Kafka, against one process, under faults, and with the Collector."""

import time
from collections import Counter
from itertools import cycle

import pytest
from cluster import PARTITIONS, PASSWORD, USER, Broker, Tiers, await_balance
from conftest import RELAY, ROOT, Recording, eventually, fetch, free_port

PATIENT = {"link": {"wait": "10m"}}


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    broker = Broker(tmp_path_factory.mktemp("broker"))
    yield broker
    broker.close()


@pytest.fixture
def tiers(bench, broker):
    return Tiers(bench, broker)


def span(trace, id, name, attributes=None, **more):
    pairs = [
        {"key": key, "value": {"intValue" if isinstance(value, int) else "stringValue": value}}
        for key, value in (attributes or {}).items()
    ]
    return {"traceId": f"{trace:032x}", "spanId": f"{id:016x}", "name": name, "attributes": pairs, **more}


def post(port, spans):
    assert not any(
        fetch(
            f"http://127.0.0.1:{port}/v1/traces", {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}
        ).values()
    )


def step(run, number):
    """Step 0 of a Pi Durable run is its root, 9 settles it, and those between are model calls."""
    id, own = run * 10 + number, {"rivet.actor.id": f"actor{run}"}
    if number == 0:
        return span(run, id, "pi.durable.submit", own | {"conversation.id": 1, "submission.id": 7})
    parent = {"parentSpanId": f"{run * 10:016x}"}
    if number == 9:
        settles = span(run, id, "", {"submission.id": 7, "submission.status": "done"})["attributes"]
        events = [{"name": "pi.durable.submission", "attributes": settles}]
        return span(run, id, "pi.durable.phase", own, events=events, **parent)
    call = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-5", "gen_ai.usage.input_tokens": 10}
    return span(run, id, "chat gpt-5", own | call, **parent)


def distinct(count):
    return lambda spans: len({span["spanId"] for span in spans}) >= count


def test_two_edges_and_three_workers_give_what_one_process_does(bench, tiers, broker):
    one = bench.spanway({"file": {"path": "one.jsonl"}})
    sink, edges = bench.spanway(**RELAY), [tiers.edge(producer={"compression": "none"}) for _ in range(2)]
    workers = [tiers.worker(sink) for _ in range(3)]
    files, count = sorted(ROOT.glob("tests/corpus/*/0*")), 0
    for file, edge in zip(files, cycle(edges)):
        bench.send(one, [file])
        count += bench.send(edge.port, [file])
        # As an SDK's batches are apart in time.
        eventually(edge.has_sent_all)
        if file == files[0]:
            await_balance(workers)

    def results(name):
        spans = bench.spans(lambda spans: len(spans) == count, name)
        return {(own["traceId"], own["spanId"]): own["attributes"] for own in spans}

    want, got = results("one.jsonl"), results("out.jsonl")
    assert got == want
    assert all(worker.metrics("otelcol_exporter_sent_spans") > [0] for worker in workers)
    assert b"gen_ai.usage" in broker.stored(tiers.topic) and b"CANARY" not in broker.stored(tiers.topic)


@pytest.mark.parametrize("fault", ["kill", "add", "stop", "reload", "broker"])
def test_a_fault_in_mid_run_loses_no_span_and_no_session(bench, tiers, broker, fault):
    sink, edge, runs = bench.spanway(**RELAY), tiers.edge(timeout="1s"), range(1, 301)
    workers = [tiers.worker(sink, PATIENT) for _ in range(3)]
    # Every third run's root comes late, so its calls are parked when the fault strikes.
    orders = {run: range(10) if run % 3 else [1, 2, 3, 4, 5, 6, 0, 7, 8, 9] for run in runs}
    for position in range(10):
        post(edge.port, [step(run, orders[run][position]) for run in runs])
        if position == 0:
            await_balance(workers)
        elif position == 2:
            time.sleep(1)
        elif position == 4:
            time.sleep(0.05)  # so that some spans are delivered and not committed
            strike(fault, tiers, sink, workers, broker)
        elif position == 6 and fault == "broker":
            time.sleep(3)
            broker.boot()
        time.sleep(0.05)

    spans = bench.spans(distinct(len(runs) * 10))
    for own in spans:
        assert own["attributes"]["session.id"] == f"actor{int(own['traceId'], 16)}:1"
    totals = {own["spanId"]: own["attributes"].get("spanway.run.input_tokens") for own in spans}
    assert Counter(totals.values()) == {"80": len(runs), None: len(runs) * 9}
    repeats = len(spans) - len(totals)
    print(f"{fault}: {len(totals)} spans, none lost, {repeats} repeated")
    assert repeats == 0 or fault in ("kill", "broker")


def strike(fault, tiers, sink, workers, broker):
    match fault:
        case "kill":
            workers[0].destroy()
        case "add":
            await_balance([*workers, tiers.worker(sink, PATIENT)])
        case "stop":
            workers[0].process.terminate()
            assert workers[0].process.wait() == 0
        case "reload":
            workers[0].reload()
        case "broker":
            broker.close()


def test_a_backlog_does_not_use_up_the_wait(bench, tiers):
    edge = tiers.edge()
    post(edge.port, [step(1, 1)])
    eventually(edge.has_sent_all)
    for first in range(100, 4100, 1000):
        post(
            edge.port,
            [span(2, id, "x" * 2000, {"rivet.actor.id": "actor1"}) for id in range(first, first + 1000)],
        )
    post(edge.port, [step(1, 0)])
    eventually(edge.has_sent_all)
    time.sleep(5)
    tiers.worker(bench.spanway(**RELAY), {"link": {"wait": "4s"}})
    (call,) = (own for own in bench.spans(distinct(4002)) if own["name"] == "chat gpt-5")
    assert call["attributes"]["session.id"] == "actor1:1"


def test_a_dead_backend_pauses_reading_and_commits_nothing(bench, tiers):
    edge, sink = tiers.edge(), free_port()
    for first in range(1, 801, 100):
        post(edge.port, [span(id, id, "x" * 100_000) for id in range(first, first + 100)])
    stuck = tiers.worker(sink)
    eventually(lambda: stuck.metrics("spanway_queue_bytes") > [25e6])
    time.sleep(8)  # two session timeouts
    assert len(stuck.assignments()) == 1
    assert stuck.metrics("otelcol_receiver_accepted_spans") < [400]
    stuck.destroy()
    worker = tiers.worker(sink)
    eventually(lambda: worker.metrics("spanway_queue_bytes") > [25e6])
    time.sleep(1)
    bench.spanway(port=sink, **RELAY)
    assert len(bench.spans(distinct(800))) == 800


@pytest.mark.parametrize("exporter", ["otlp_http", "otlp_http/new"])
def test_a_reload_that_mends_the_exporter_and_renames_the_pipeline_loses_and_repeats_nothing(
    bench, tiers, exporter
):
    edge, sink = tiers.edge(), bench.spanway(**RELAY)
    post(edge.port, [step(1, 1)])
    worker = tiers.worker(free_port(), PATIENT)
    eventually(lambda: worker.metrics("spanway_pipeline_waiting") == [1])
    time.sleep(2)  # so that the waiting span is committed
    post(edge.port, [step(2, 0)])
    worker.await_log("cannot reach")
    pipeline = worker.config["service"]["pipelines"].pop("traces") | {"exporters": [exporter]}
    worker.config["service"] |= {"pipelines": {"traces/new": pipeline}, "drain_timeout": "1s"}
    worker.config["exporters"] = {exporter: {"endpoint": f"http://127.0.0.1:{sink}"}}
    worker.reload()
    post(edge.port, [step(1, 0)])
    bench.spans(distinct(3))
    time.sleep(1)
    assert sorted(own["attributes"]["session.id"] for own in bench.spans(bool)) == [
        "actor1:1",
        "actor1:1",
        "actor2:1",
    ]


def test_latest_skips_only_what_came_before_the_group(bench, tiers):
    edge, sink = tiers.edge(), bench.spanway(**RELAY)
    post(edge.port, [step(1, 0)])
    eventually(edge.has_sent_all)
    first = tiers.worker(sink, initial_offset="latest")
    await_balance([first])
    time.sleep(3)
    first.process.terminate()
    first.process.wait()
    post(edge.port, [step(2, 0)])
    eventually(edge.has_sent_all)
    tiers.worker(sink, initial_offset="latest")
    assert [own["attributes"]["session.id"] for own in bench.spans(bool)] == ["actor2:1"]


def test_runs_pass_through_a_line_of_owners(bench, tiers, broker):
    sink, edge = bench.spanway(**RELAY), tiers.edge()
    for number in range(10):
        post(edge.port, [step(run, number) for run in range(1, 31)])
        if number % 3 == 0:
            worker = tiers.worker(sink)
            bench.spans(distinct(30 * (number + 1)))
            worker.process.terminate()
            worker.process.wait()
    totals = [own["attributes"].get("spanway.run.input_tokens") for own in bench.spans(bool)]
    assert Counter(totals) == {"80": 30, None: 270}
    owners = {key.rsplit("/", 1)[0] for key in broker.live_keys(f"{tiers.topic}-{tiers.topic}-state")}
    assert len(owners) == PARTITIONS, "each partition keeps only its last owner's state"


@pytest.mark.parametrize("limit", [1_000_000, 8_000_000])
def test_messages_are_cut_to_the_brokers_limit(bench, tiers, limit):
    edge = tiers.edge(producer={"max_message_bytes": limit, "compression": "none"})
    tiers.worker(bench.spanway(**RELAY))
    post(edge.port, [span(1 + id % 2, id, "x" * 100_000) for id in range(1, 71)])
    eventually(edge.has_sent_all)
    assert len(bench.spans(distinct(70))) == 70


def test_a_span_that_no_message_can_hold_is_set_aside(bench, tiers):
    edge = tiers.edge()
    tiers.worker(bench.spanway(**RELAY))
    post(edge.port, [span(1, id, "x" * (2_000_000 if id == 1 else 10)) for id in range(1, 5)])
    eventually(lambda: edge.metrics("spanway_exporter_set_aside_total") == [1])
    assert len(bench.spans(distinct(3))) == 3


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_tls_and_sasl(bench, tiers, broker, mechanism):
    sasl = {"username": USER, "password": PASSWORD, "mechanism": mechanism}
    trust = {"ca_file": str(broker.folder / "cert.pem")}
    tiers.connection = {"brokers": [broker.secure], "tls": trust, "auth": {"sasl": sasl}}
    wrong = {
        "uthentication": tiers.edge(auth={"sasl": sasl | {"password": "CANARY"}}),
        "certificate": tiers.edge(tls={}),
    }
    for complaint, edge in wrong.items():
        post(edge.port, [step(2, 0)])
        edge.await_log(complaint)
        assert "CANARY" not in edge.log()
    post(tiers.edge().port, [step(1, 0)])
    tiers.worker(bench.spanway(**RELAY))
    assert [own["attributes"]["session.id"] for own in bench.spans(bool)] == ["actor1:1"]


def check_tokens(bench, port):
    recording = Recording("pydantic-ai")
    count = bench.send(port, recording.files)
    spans = bench.spans(lambda spans: len(spans) == count)
    assert sum(
        int(own["attributes"].get("gen_ai.usage.input_tokens", 0)) for own in spans
    ) == recording.total("input_tokens")


def test_the_collector_reads_what_an_edge_wrote(bench, tiers):
    sink = {"otlp_http": {"endpoint": f"http://127.0.0.1:{bench.spanway(**RELAY)}"}}
    kafka = tiers.connection | {"traces": {"topics": [tiers.topic]}, "initial_offset": "earliest"}
    edge = tiers.edge()
    bench.collector({"http": None}, sink, {"kafka": kafka | {"metadata": {"refresh_interval": "5s"}}})
    check_tokens(bench, edge.port)


@pytest.mark.parametrize("encoding", ["otlp_proto", "otlp_json"])
def test_a_worker_reads_what_the_collector_wrote(bench, tiers, encoding):
    kafka = tiers.connection | {
        "traces": {"topic": tiers.topic, "encoding": encoding},
        "partition_traces_by_id": True,
    }
    collector, worker = (
        bench.collector({"http": None}, {"kafka": kafka}),
        tiers.worker(bench.spanway(**RELAY)),
    )
    if encoding == "otlp_proto":
        check_tokens(bench, collector)
    else:
        post(collector, [step(1, 0)])
        worker.await_log("skipped offset 0")
