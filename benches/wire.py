"""The two ends of a measurement: senders, and a backend that counts spans."""

import gzip
import http.client
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from workloads import Request

SERVICE = "opentelemetry.proto.collector.trace.v1.TraceService"
UNLIMITED = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
HEADERS = {
    "http": {"Content-Type": "application/x-protobuf"},
    "gzip": {"Content-Type": "application/x-protobuf", "Content-Encoding": "gzip"},
    "json": {"Content-Type": "application/json"},
}
SAMPLE_BYTES = 30_000_000


class Refused(Exception):
    pass


def connect(protocol, port):
    """A function that sends one body. It gives False if the relay asks to try later."""
    if protocol == "grpc":
        channel = grpc.insecure_channel(
            f"127.0.0.1:{port}", [*UNLIMITED, ("grpc.use_local_subchannel_pool", 1)]
        )
        export = channel.unary_unary(f"/{SERVICE}/Export")

        def call(data):
            try:
                export(data)
            except grpc.RpcError as error:
                if error.code() != grpc.StatusCode.UNAVAILABLE:
                    raise Refused(error.code().name) from error
                return False
            return True

        return call
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.connect()

    def post(data):
        try:
            connection.request("POST", "/v1/traces", data, HEADERS[protocol])
            response = connection.getresponse()
            response.read()
        except OSError as error:
            raise Refused(type(error).__name__) from error
        if response.status not in (200, 429, 503):
            raise Refused(response.status)
        return response.status == 200

    return post


def send(protocol, port, bodies, connections=4, seconds=3600):
    """Sends `bodies` in order until they or the time run out. Gives the number of spans."""
    channels = [connect(protocol, port) for _ in range(connections)]
    bodies, lock, deadline = iter(bodies), threading.Lock(), time.monotonic() + seconds
    all_ready = threading.Barrier(connections)

    def take():
        with lock:
            return next(bodies, None) if time.monotonic() < deadline else None

    def sender(deliver):
        spans = 0
        all_ready.wait()
        for body in iter(take, None):
            while not deliver(body.data):
                time.sleep(0.02)
            spans += body.spans
        return spans

    with ThreadPoolExecutor(connections) as pool:
        return sum(pool.map(sender, channels))


class Backend:
    """Takes OTLP over HTTP and gRPC on loopback, while `is_up`."""

    def __init__(self):
        self.spans, self.is_up, self.changed = 0, True, threading.Condition()
        self.arrivals, self.sample, self.sampled = [], [], 0
        backend = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self):
                sent = self.rfile.read(int(self.headers["Content-Length"]))
                if is_up := backend.is_up:
                    is_packed = self.headers["Content-Encoding"] == "gzip"
                    backend.take(gzip.decompress(sent) if is_packed else sent, is_packed and len(sent))
                self.send_response(200 if is_up else 503)
                self.send_header("Content-Type", "application/x-protobuf")
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self.http = ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self.http.request_queue_size, self.http.handle_error = 128, lambda *_: None
        self.http.server_bind()
        self.http.server_activate()
        threading.Thread(target=self.http.serve_forever, args=[0.01], daemon=True).start()
        export = grpc.unary_unary_rpc_method_handler(lambda data, _: self.take(data, None) or b"")
        handlers = [grpc.method_handlers_generic_handler(SERVICE, {"Export": export})]
        self.grpc = grpc.server(ThreadPoolExecutor(4), handlers, options=UNLIMITED)
        self.ports = {"http": self.http.server_port, "grpc": self.grpc.add_insecure_port("127.0.0.1:0")}
        self.grpc.start()

    def take(self, data, packed_size):
        groups = Request.FromString(data).resource_spans
        spans = sum(len(scope.spans) for group in groups for scope in group.scope_spans)
        with self.changed:
            self.spans += spans
            self.arrivals.append((self.spans, time.monotonic()))
            if packed_size and self.sampled < SAMPLE_BYTES:
                self.sample.append((data, packed_size))
                self.sampled += len(data)
            self.changed.notify_all()

    def expect(self, spans):
        with self.changed:
            self.changed.wait_for(lambda: self.spans >= spans, timeout=120)
        if self.spans != spans:
            raise SystemExit(f"the backend has {self.spans} spans, and should have {spans}")

    def size_against_default_gzip(self):
        default = sum(len(gzip.compress(data, 6)) for data, _ in self.sample)
        return default and sum(size for _, size in self.sample) / default

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.shutdown()
        self.http.server_close()
        self.grpc.stop(None)
