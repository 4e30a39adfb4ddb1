"""spanway alone: memory, start-up, latency, backlogs and the command line."""

import os
import signal
import statistics
import subprocess
import threading
import time
import urllib.request
from bisect import bisect_left
from contextlib import contextmanager
from itertools import islice

import relays
from relays import SPANWAY, Process, Setup, configured, free_port
from scratch import scratch
from throughput import Path, measure
from wire import Backend, connect, send
from workloads import Template

ANY_REQUEST = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"


def pi(megabytes):
    template = Template("pi", 512, 2_000_000)
    return islice(template.bodies(), megabytes * 1_000_000 // template.request.ByteSize())


@contextmanager
def started(setup=None):
    """Gives the process, its port, its backend, and a function that starts it again."""
    port = free_port()
    with Backend() as backend, scratch() as folder:
        command = relays.spanway(setup or Setup(), port, backend, folder)
        with Process(command, folder, port, ANY_REQUEST) as process:
            yield process, port, backend, lambda: Process(command, folder, port, ANY_REQUEST)


def idle():
    with started() as (process, *_):
        time.sleep(3)
        return f"answers after {process.seconds_to_start * 1000:.0f} ms; {process.mebibytes('VmRSS'):.0f} MiB"


def latency():
    """From the start of a request until the backend has it, at 20,000 spans a second."""
    bodies, sent, syncs = list(pi(80)), [], []
    with started() as (_, port, backend, _), scratch() as folder:
        post, began, spans = connect("http", port), time.monotonic(), 0
        for body in bodies:
            time.sleep(max(0, began + spans / 20_000 - time.monotonic()))
            spans += body.spans
            sent.append((spans, time.monotonic()))
            post(body.data)
        backend.expect(spans)
        with (folder / "probe").open("wb", buffering=0) as probe:
            for body in bodies:
                began = time.monotonic()
                probe.write(body.data)
                os.fdatasync(probe.fileno())
                syncs.append(time.monotonic() - began)
    delays = [backend.arrivals[bisect_left(backend.arrivals, (total,))][1] - at for total, at in sent]
    delay, sync = (statistics.quantiles(own, n=100)[98] * 1000 for own in (delays, syncs))
    return f"99th percentile {delay:.0f} ms; the disk's own sync {sync:.1f} ms"


def backlog(megabytes):
    with started(Setup(exporter={"retry_on_failure": {"max_interval": "1s"}})) as (process, port, backend, _):
        backend.is_up = False
        spans = send("http", port, pi(megabytes))
        filled, backend.is_up = process.cpu_seconds(), True
        backend.expect(spans)
        rates = (spans / seconds for seconds in (filled, process.cpu_seconds() - filled))
        return "in at {:,.0f} and out at {:,.0f} spans per CPU-second; peak {:.0f} MiB".format(
            *(round(rate, -3) for rate in rates), process.mebibytes()
        )


def open_runs():
    """Runs whose root has come and nothing else. The first 100,000 also fill the process's buffers."""

    def roots_only(recording):
        for scope in (scope for group in recording.resource_spans for scope in group.scope_spans):
            for span in [own for own in scope.spans if own.name != "pi.durable.submit" or own.status.code]:
                scope.spans.remove(span)

    template, marks = Template("pi", 500, 2_000_000, roots_only), []
    bodies, spans = template.bodies(), 0
    with started() as (process, port, backend, restart):
        for more in (100_000, 900_000):
            spans += send("http", port, islice(bodies, more // template.spans))
            backend.expect(spans)
            time.sleep(3)
            marks.append((spans, process.cpu_seconds(), process.mebibytes("VmRSS")))
        delay = longest_delay(process, port)
        process.child.kill()
        process.child.wait()
        (few, early_cpu, early_memory), (many, cpu, memory) = marks
        with restart() as again:
            return (
                f"{memory:.0f} MiB, or {(memory - early_memory) * 2**20 / (many - few):.0f} bytes for each more; "
                f"{(cpu / many) / (early_cpu / few):.2f} times the time a span of the first 100,000; "
                f"answers {again.seconds_to_start:.2f} s after kill -9; {delay}"
            )


def held_spans():
    """Model calls whose agent has not come, with `hold` on."""

    def calls_only(recording):
        for scope in (scope for group in recording.resource_spans for scope in group.scope_spans):
            for span in [own for own in scope.spans if not own.name.startswith("chat ")]:
                scope.spans.remove(span)

    template = Template("pydantic", 500, 2_000_000, calls_only)
    with started(Setup(processors={"link": {"hold": "1h"}})) as (process, port, backend, _):
        spans = send("http", port, islice(template.bodies(), 1_000_000 // template.spans))
        time.sleep(3)
        if backend.arrivals:
            raise RuntimeError("some spans were not held")
        memory = process.mebibytes("VmRSS")
        return f"{spans:,} in {memory:.0f} MiB; {longest_delay(process, port)}"


def longest_delay(process, port):
    """The slowest answer to small requests during a reload, and until the next snapshot is written."""
    post, delays = connect("http", port), []
    # Mostly padding, so that the log soon grows by enough to want a snapshot.
    padded = Template("pi", 1, 1, lambda recording: pad_resource(recording, 200_000)).bodies()

    def snapshots():
        return [path.stat().st_mtime_ns for path in process.folder.rglob("pipelines/*/state")]

    before = snapshots()
    process.child.send_signal(signal.SIGHUP)
    while snapshots() == before or len(delays) < 500:
        body, began = next(padded), time.monotonic()
        post(body.data)
        delays.append(time.monotonic() - began)
    return f"the slowest request during a reload and a snapshot takes {max(delays) * 1000:.0f} ms"


def pad_resource(recording, size):
    recording.resource_spans[0].resource.attributes.add(key="padding", value={"string_value": "x" * size})


def console():
    """With the page's own polling, against no admin endpoint."""
    admin, done = f"127.0.0.1:{free_port()}", threading.Event()
    paths = [Path("off"), Path("on", setup=Setup(service={"admin": {"endpoint": admin}}))]

    def poll():
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        while not done.wait(2):
            for name in ("status", "runs"):
                if relays.answers(int(admin.split(":")[1]), None):
                    opener.open(f"http://{admin}/api/{name}").read()

    threading.Thread(target=poll, daemon=True).start()
    bodies = paths[0].bodies()
    rounds = [[measure("spanway", path, bodies)[0] for path in paths] for _ in range(7)]
    done.set()
    off, on = map(statistics.median, zip(*rounds, strict=True))
    return f"{round(on, -3):,.0f} spans per CPU-second, against {round(off, -3):,.0f} without"


def file_exporter():
    port, lines = free_port(), {"path": "out.jsonl"}
    service = {"pipelines": {"traces": {"receivers": ["otlp"], "exporters": ["file"]}}, "drain_timeout": "1m"}
    with scratch() as folder:
        sections = {"receivers": Setup().receiver(port), "exporters": {"file": lines}, "service": service}
        with Process(configured(SPANWAY, folder, **sections), folder, port) as process:
            spans = send("http", port, pi(300))
            process.child.terminate()
            return finished(process.child, spans, folder / "out.jsonl")


def process_command():
    with scratch() as folder, (folder / "out.jsonl").open("w") as out:
        spans = 0
        for number, body in enumerate(pi(1000)):
            (folder / f"{number:06}.pb").write_bytes(body.data)
            spans += body.spans
        command = [SPANWAY, "process", *sorted(path.name for path in folder.glob("*.pb"))]
        return finished(
            subprocess.Popen(command, cwd=folder, env={}, stdout=out), spans, folder / "out.jsonl"
        )


def cpu_seconds_at_exit(child):
    usage = os.wait4(child.pid, 0)[2]
    return usage.ru_utime + usage.ru_stime


def finished(child, spans, output):
    seconds = cpu_seconds_at_exit(child)
    with output.open("rb") as lines:
        written = sum(line.count(b'"startTimeUnixNano"') for line in lines)
    if written != spans:
        raise SystemExit(f"{written} spans were written, of {spans}")
    return f"{round(spans / seconds, -3):,.0f} spans per CPU-second"


CASES = {
    "idle": idle,
    "latency": latency,
    "200 MB backlog": lambda: backlog(200),
    "2 GB backlog": lambda: backlog(2000),
    "a million open runs": open_runs,
    "a million held spans": held_spans,
    "console open": console,
    "file exporter": file_exporter,
    "process on 1 GB": process_command,
}
