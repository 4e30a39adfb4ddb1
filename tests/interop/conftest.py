"""Starts programs on free loopback ports, with nothing of the caller's environment."""

import json
import os
import socket
import subprocess
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SPANWAY = str(ROOT / "target/interop/spanway")
RELAY = {"pipeline": {"processors": [], "allow_content": True}}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(check, seconds=120):
    """The first true result of `check`, which may fail to connect meanwhile."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError):
            if result := check():
                return result
        time.sleep(0.02)
    raise TimeoutError


def fetch(url, body=None):
    request = urllib.request.Request(
        url, body and json.dumps(body).encode(), {"content-type": "application/json"}
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as response:
        return json.load(response)


class Recording:
    def __init__(self, name):
        folder = ROOT / "tests/corpus" / name
        self.files = sorted(map(str, folder.glob("0*")))
        self.truth = json.loads((folder / "truth.json").read_text())

    def total(self, field):
        return sum(call[field] for call in self.truth["calls"])


class Bench:
    def __init__(self, folder):
        self.folder = folder
        self.processes = []

    def environment(self, variables):
        return {"PATH": os.environ["PATH"], "HOME": str(self.folder), **variables}

    def run(self, *command, **variables):
        done = subprocess.run(
            command,
            cwd=self.folder,
            check=False,
            env=self.environment(variables),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=180,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def start(self, port, *command, **variables):
        process = subprocess.Popen(command, cwd=self.folder, env=self.environment(variables))
        self.processes.append(process)

        def is_listening():
            assert process.poll() is None, f"{command[0]} exited"
            socket.create_connection(("127.0.0.1", port)).close()
            return True

        eventually(is_listening)
        return process

    def relay(self, program, receiver, exporters, service, port=None, others=None, **sections):
        """spanway and the Collector read the same format. Gives the port of its OTLP receiver."""
        port = port or free_port()
        protocols = {name: {"endpoint": f"127.0.0.1:{port}", **(own or {})} for name, own in receiver.items()}
        receivers = {"otlp": {"protocols": protocols}, **(others or {})}
        pipeline = {
            "receivers": list(receivers),
            "exporters": list(exporters),
            **sections.pop("pipeline", {}),
        }
        config = {
            "receivers": receivers,
            "exporters": exporters,
            "service": {"pipelines": {"traces": pipeline}, **service},
            **sections,
        }
        (self.folder / f"{port}.yaml").write_text(json.dumps(config))
        self.start(port, program, "--config", f"{port}.yaml")
        return port

    def spanway(self, exporters=None, tls=None, service=None, **sections):
        """With no exporters given, it writes what `spans` reads."""
        receiver, exporters = {"http": tls and {"tls": tls}}, exporters or {"file": {"path": "out.jsonl"}}
        return self.relay(SPANWAY, receiver, exporters, {"storage": "memory", **(service or {})}, **sections)

    def collector(self, receiver, exporters, others=None):
        return self.relay(
            "otelcol", receiver, exporters, {"telemetry": {"metrics": {"level": "none"}}}, others=others
        )

    def send(self, port, files, *options):
        """Gives the number of spans."""
        return int(
            self.run(SPANWAY, "send", "--endpoint", f"http://127.0.0.1:{port}", *options, *files).split()[1]
        )

    def certify(self):
        """Writes cert.pem and key.pem, for 127.0.0.1."""
        files = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test"
        extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        self.run("openssl", *files.split(), *extensions.split())

    def written(self, name="out.jsonl"):
        return (self.folder / name).read_text()

    def spans(self, is_complete, name="out.jsonl"):
        """The written spans, each with its attributes as a dict, once they satisfy `is_complete`."""

        def read():
            lines = self.written(name).split("\n")[:-1]
            groups = (group for line in lines for group in json.loads(line)["resourceSpans"])
            spans = [span for group in groups for scope in group["scopeSpans"] for span in scope["spans"]]
            for span in spans:
                span["attributes"] = {
                    p["key"]: next(iter(p["value"].values())) for p in span.get("attributes", [])
                }
            return is_complete(spans) and spans

        return eventually(read)

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()


@pytest.fixture
def bench(tmp_path):
    bench = Bench(tmp_path)
    yield bench
    bench.close()
