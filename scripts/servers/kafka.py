"""Apache Kafka as one KRaft node, on the machine's JDK, from jars that Maven resolves."""

import hashlib
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from servers.base import HOST, Command, NotInstalled, Server, find_program, free_port

INSTALL = "apt-get install default-jdk-headless maven"
POM = Path(__file__).with_name("kafka-pom.xml")
DEBEZIUM_POM = POM.with_name("debezium-pom.xml")
CACHE = Path(__file__).parents[2] / ".cache"
SMALL_JVM = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:-UsePerfData"]


def classpath(pom: Path = POM) -> str:
    """Kafka's jars, or those of another pom. The first call downloads them."""
    cached = CACHE / f"kafka-{hashlib.sha256(pom.read_bytes()).hexdigest()[:12]}.classpath"
    if not cached.exists() or not all(map(os.path.exists, cached.read_text().split(os.pathsep))):
        maven = find_program("mvn", install=INSTALL)
        CACHE.mkdir(exist_ok=True)
        draft = cached.with_suffix(f".{os.getpid()}")
        goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:build-classpath"
        command = [str(maven), "--batch-mode", "--quiet", f"--file={pom}", goal]
        if subprocess.run([*command, f"-Dmdep.outputFile={draft}"], capture_output=True).returncode:
            raise NotInstalled("Kafka", " ".join(command))
        draft.replace(cached)
    return cached.read_text()


class Listener(NamedTuple):
    protocol: str
    port: int
    advertised: int


class Kafka(Server):
    def __init__(self, settings: Mapping[str, object] = {}, optimising: bool = False) -> None:
        """`settings` are lines of server.properties.

        `optimising` turns on the JVM's full JIT compiler. It slows the start, so only benchmarks use it.
        """
        super().__init__()
        compiler = [] if optimising else ["-XX:TieredStopAtLevel=1"]
        self.java = [find_program("java", install=INSTALL), *SMALL_JVM, *compiler, "-cp", classpath()]
        self._settings = settings
        self._listeners = {
            "CLIENT": Listener("PLAINTEXT", self.port, self.port),
            "INTERNAL": Listener("PLAINTEXT", internal := free_port(), internal),
            "CONTROLLER": Listener("PLAINTEXT", controller := free_port(), controller),
        }

    @property
    def url(self) -> str:
        return f"kafka://{HOST}:{self.port}"

    def add_listener(self, name: str, protocol: str, advertised_port: int | None = None) -> int:
        """Add a port before the server starts. `advertised_port` directs its clients to a proxy."""
        port = free_port()
        self._listeners[name] = Listener(protocol, port, advertised_port or port)
        return port

    def _prepare(self) -> None:
        listeners = self._listeners.items()
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{HOST}:{self._listeners['CONTROLLER'].port}",
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "INTERNAL",
            "listeners": ",".join(f"{name}://{HOST}:{it.port}" for name, it in listeners),
            "advertised.listeners": ",".join(f"{name}://{HOST}:{it.advertised}" for name, it in listeners),
            "listener.security.protocol.map": ",".join(f"{name}:{it.protocol}" for name, it in listeners),
            "log.dirs": self.folder / "data",
            "num.partitions": 4,
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            # A crashed node may register again only once its old session has expired.
            "broker.session.timeout.ms": 4000,
            "broker.heartbeat.interval.ms": 500,
            "log.cleaner.dedupe.buffer.size": 2**21,
            **self._settings,
        }
        (self.folder / "server.properties").write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
        options = ["--cluster-id", "cG9zdHJvYWQtdGVzdC1rYQ", "--config", "server.properties"]
        self._run(*self.java, "kafka.tools.StorageTool", "format", *options)

    def _command(self) -> Command:
        return [*self.java, "kafka.Kafka", "server.properties"]

    def _is_ready(self) -> bool:
        return self._has_logged(b"Kafka Server started")
