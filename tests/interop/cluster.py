"""A one-node Apache Kafka on loopback, and the two tiers of spanway from their example files."""

import json
import re
import shutil
import signal
import subprocess
import urllib.request
import uuid

import yaml
from conftest import ROOT, SPANWAY, Bench, eventually, free_port

JAVA = ("java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-cp", f"{ROOT}/target/interop/kafka/*")
PARTITIONS = 6
USER, PASSWORD = "spanway", "CANARY-password"
LOGIN = "org.apache.kafka.common.security"


class Broker(Bench):
    """`plain` is its open port, and `secure` takes SASL over TLS."""

    def __init__(self, folder, **properties):
        super().__init__(folder)
        self.certify()
        (folder / "both.pem").write_text((folder / "key.pem").read_text() + (folder / "cert.pem").read_text())
        self.port, secure, controller = free_port(), free_port(), free_port()
        self.plain, self.secure = f"127.0.0.1:{self.port}", f"127.0.0.1:{secure}"
        listeners = f"PLAINTEXT://{self.plain},SASL_SSL://{self.secure}"
        properties |= {
            "process.roles": "broker,controller",
            "node.id": 1,
            "listeners": f"{listeners},CONTROLLER://127.0.0.1:{controller}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@127.0.0.1:{controller}",
            "log.dirs": folder / "data",
            "num.partitions": PARTITIONS,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": folder / "both.pem",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": f'{LOGIN}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";',
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": f"{LOGIN}.scram.ScramLoginModule required;",
        }
        (folder / "kafka.properties").write_text(
            "".join(f"{key}={value}\n" for key, value in properties.items())
        )
        scram = f"SCRAM-SHA-512=[name={USER},password={PASSWORD}]"
        self.run(
            *JAVA,
            "kafka.tools.StorageTool",
            "format",
            "-t",
            "A" * 21 + "w",
            "-c",
            "kafka.properties",
            "-S",
            scram,
        )
        self.boot()

    def boot(self):
        self.start(self.port, *JAVA, "kafka.Kafka", "kafka.properties")

    def stored(self, topic):
        """The bytes on its disk of every topic whose name has `topic` in it."""
        return b"".join(path.read_bytes() for path in self.folder.glob(f"data/*{topic}*/*.log"))

    def live_keys(self, topic):
        """Those that compaction would keep."""
        files = ",".join(map(str, self.folder.glob(f"data/{topic}-*/*.log")))
        dump = self.run(*JAVA, "org.apache.kafka.tools.DumpLogSegments", "--print-data-log", "--files", files)
        sizes = {key: size for size, key in re.findall(r"valueSize: (-?\d+) .*? key: (\S+)", dump)}
        return [key for key, size in sizes.items() if size != "-1"]


class Node:
    """One spanway, with a home of its own."""

    def __init__(self, bench, config):
        self.home, self.admin = bench.folder / uuid.uuid4().hex, free_port()
        self.home.mkdir()
        config["service"]["admin"] = {"endpoint": f"127.0.0.1:{self.admin}"}
        self.config = config
        (self.home / "pipeline.yaml").write_text(json.dumps(config))
        with (self.home / "log").open("w") as log:
            self.process = subprocess.Popen(
                [SPANWAY], cwd=self.home, env={"HOME": str(self.home)}, stderr=log
            )
        bench.processes.append(self.process)
        eventually(lambda: self.get("readyz"))

    def get(self, path):
        assert self.process.poll() is None, self.log()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{self.admin}/{path}") as response:
            return response.read().decode()

    def metrics(self, *names):
        text = self.get("metrics")
        return [sum(map(float, re.findall(rf"^{name}\b.* (\S+)$", text, re.MULTILINE))) for name in names]

    def has_sent_all(self):
        received, waiting, sent = self.metrics(
            "spanway_pipeline_received_total", "spanway_pipeline_waiting", "otelcol_exporter_sent_spans"
        )
        return received == waiting + sent

    def log(self):
        return (self.home / "log").read_text()

    def await_log(self, part):
        eventually(lambda: part in self.log())

    def assignments(self):
        return [json.loads(own) for own in re.findall(r"has partitions (\[.*\])", self.log())]

    def reload(self):
        (self.home / "pipeline.yaml").write_text(json.dumps(self.config))
        self.process.send_signal(signal.SIGHUP)
        self.await_log("reloaded")

    def destroy(self):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.home)


class Tiers:
    """Edges and workers on a topic of their own."""

    def __init__(self, bench, broker):
        self.bench, self.topic, self.connection = bench, uuid.uuid4().hex, {"brokers": [broker.plain]}

    def edge(self, processors=None, **exporter):
        config, port = example("edge", processors), free_port()
        config["receivers"]["otlp"]["protocols"] = {"http": {"endpoint": f"127.0.0.1:{port}"}}
        config["exporters"]["kafka"] |= self.connection | {"traces": {"topic": self.topic}} | exporter
        edge = Node(self.bench, config)
        edge.port = port
        return edge

    def worker(self, sink, processors=None, **receiver):
        config = example("worker", processors)
        group = {"group_id": self.topic, "session_timeout": "4s", "heartbeat_interval": "500ms"}
        config["receivers"]["kafka"] |= (
            self.connection | group | {"traces": {"topics": [self.topic]}} | receiver
        )
        config["exporters"] = {"otlp_http": {"endpoint": f"http://127.0.0.1:{sink}"}}
        config["exporters"]["otlp_http"]["retry_on_failure"] = {"max_interval": "500ms"}
        config["service"]["pipelines"]["traces"]["exporters"] = ["otlp_http"]
        return Node(self.bench, config)


def example(tier, processors):
    config = yaml.safe_load((ROOT / f"examples/kafka-{tier}.yaml").read_text())
    config["processors"] |= processors or {}
    return config


def await_balance(workers):
    def is_balanced():
        shares = [(worker.assignments() or [[]])[-1] for worker in workers]
        return all(shares) and sorted(id for share in shares for id in share) == list(range(PARTITIONS))

    eventually(is_balanced)
