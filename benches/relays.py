"""How each contestant is set up and started. Every address is on loopback."""

import json
import os
import socket
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path

import rotel

ROOT = Path(__file__).resolve().parents[1]
SPANWAY = os.environ.get("SPANWAY", ROOT / "target/release/spanway")
COLLECTOR = ROOT / "target/interop/otelcol"
ROTEL = Path(rotel.__file__).with_name("rotel-agent")
BARE = {"processors": [], "allow_content": True}
KEPT_KEYS = [
    *("gen_ai.operation.name", "gen_ai.provider.name", "gen_ai.request.model", "gen_ai.response.model"),
    *("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens", "gen_ai.usage.cost_usd", "gen_ai.tool.name"),
    *("error.type", "exception.type", "service.name", "session.id", "rivet.actor.id", "conversation.id"),
]
INPUT, OUTPUT, COST = (
    f'span.attributes["gen_ai.usage.{key}"]' for key in ("input_tokens", "output_tokens", "cost_usd")
)
ERROR = 'span.attributes["error.type"]'
STATEMENTS = [
    f"set({COST}, Double({INPUT}) * 0.000003 + Double({OUTPUT}) * 0.000015) where {OUTPUT} != nil",
    f'set({ERROR}, "_OTHER") where span.status.code == STATUS_CODE_ERROR and {ERROR} == nil',
    'set(span.status.message, "")',
]


@dataclass
class Setup:
    """`receives` and `sends` apply to every contestant, and the rest to spanway alone."""

    receives: str = "http"
    sends: str = "http"
    exporters: list = field(default_factory=list)
    exporter: dict = field(default_factory=dict)
    processors: dict = field(default_factory=dict)
    pipeline: dict = field(default_factory=dict)
    service: dict = field(default_factory=dict)

    def receiver(self, port, **more):
        protocol = "grpc" if self.receives == "grpc" else "http"
        return {"otlp": {"protocols": {protocol: {"endpoint": f"127.0.0.1:{port}", **more}}}}

    def destination(self, backend):
        return {"endpoint": f"http://127.0.0.1:{backend.ports[self.sends]}", "tls": {"insecure": True}}


def configured(program, folder, **config):
    (folder / "config.yaml").write_text(json.dumps(config))
    return [program, "--config", "config.yaml"]


def spanway(setup, port, backend, folder):
    ids = setup.exporters or [f"otlp_{setup.sends}"]
    return configured(
        SPANWAY,
        folder,
        receivers=setup.receiver(port),
        processors={"link": {"wait": "1s"}} | setup.processors,
        exporters={id: setup.destination(backend) | setup.exporter for id in ids},
        service={"pipelines": {"traces": {"receivers": ["otlp"], "exporters": ids, **setup.pipeline}}}
        | setup.service,
    )


def collector(setup, port, backend, folder):
    """As much of spanway's job as its stock components can do."""
    exporter = f"otlp_{setup.sends}"
    limit = {"max_recv_msg_size_mib": 64} if setup.receives == "grpc" else {"max_request_body_size": 64 << 20}
    pipeline = {"receivers": ["otlp"], "processors": ["transform", "redaction"], "exporters": [exporter]}
    return configured(
        COLLECTOR,
        folder,
        receivers=setup.receiver(port, **limit),
        processors={
            "transform": {"error_mode": "ignore", "trace_statements": STATEMENTS},
            "redaction": {"allowed_keys": KEPT_KEYS, "summary": "silent"},
        },
        exporters={exporter: setup.destination(backend) | {"sending_queue": {"storage": "file_storage"}}},
        extensions={"file_storage": {"directory": str(folder), "fsync": True}},
        service={
            "extensions": ["file_storage"],
            "telemetry": {"metrics": {"level": "none"}},
            "pipelines": {"traces": pipeline},
        },
    )


def rotel_relay(setup, port, backend, _):
    grpc, http = (port, 0) if setup.receives == "grpc" else (0, port)
    return [
        *(ROTEL, "start", f"--otlp-grpc-endpoint=127.0.0.1:{grpc}", f"--otlp-http-endpoint=127.0.0.1:{http}"),
        f"--otlp-exporter-protocol={setup.sends}",
        f"--otlp-exporter-endpoint={setup.destination(backend)['endpoint']}",
    ]


CONTESTANTS = {"spanway": spanway, "Rotel": rotel_relay, "Collector": collector}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Process:
    """Runs a command in `folder`, with none of the caller's environment, until `port` answers."""

    def __init__(self, command, folder, port=None, request=None):
        self.folder, began = folder, time.monotonic()
        with (folder / "log").open("a") as log:
            self.child = subprocess.Popen(
                command, cwd=folder, env={"HOME": str(folder)}, stdout=log, stderr=log
            )
        while port and not answers(port, request):
            if self.child.poll() is not None:
                raise SystemExit((folder / "log").read_text())
            time.sleep(0.001)
        self.seconds_to_start = time.monotonic() - began

    def cpu_seconds(self):
        user, system = Path(f"/proc/{self.child.pid}/stat").read_text().rsplit(") ")[-1].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def mebibytes(self, which="VmHWM"):
        lines = Path(f"/proc/{self.child.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(which)) / 1024

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.child.kill()
        self.child.wait()


def answers(port, request):
    try:
        with socket.create_connection(("127.0.0.1", port)) as connection:
            return not request or (connection.sendall(request) or connection.recv(1))
    except OSError:
        return False
