"""Stand-ins for Amazon's services: ElasticMQ for SQS, and moto for SNS.

ElasticMQ has no SNS, and moto's FIFO queues reorder a group whose visibility timeout ends. So moto keeps the
topics and applies the filter policies, and delivers to ElasticMQ's queues.
"""

import sys
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from servers.base import HOST, Command, NotInstalled, Server, find_program
from servers.kafka import INSTALL, SMALL_JVM, classpath

POM = Path(__file__).with_name("elasticmq-pom.xml")
REGION, ACCOUNT = "eu-west-1", "123456789012"  # The account is moto's.


class ElasticMQ(Server):
    def __init__(self) -> None:
        super().__init__()
        self._java = [find_program("java", install=INSTALL), *SMALL_JVM, "-XX:TieredStopAtLevel=1"]
        self._classpath = classpath(POM)

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    def _prepare(self) -> None:
        (self.folder / "elasticmq.conf").write_text(f"""
            include classpath("application.conf")
            node-address {{ host = "{HOST}", port = {self.port} }}
            rest-sqs {{ bind-hostname = "{HOST}", bind-port = {self.port} }}
            rest-stats.enabled = false
            aws {{ region = "{REGION}", accountId = "{ACCOUNT}" }}
            pekko.loglevel = WARNING
        """)
        (self.folder / "logback.xml").write_text("""
            <configuration>
              <appender name="out" class="ch.qos.logback.core.ConsoleAppender">
                <encoder><pattern>%msg%n</pattern></encoder>
              </appender>
              <root level="WARN"><appender-ref ref="out"/></root>
            </configuration>
        """)

    def _command(self) -> Command:
        files = ["-Dconfig.file=elasticmq.conf", "-Dlogback.configurationFile=logback.xml"]
        return [*self._java, *files, "-cp", self._classpath, "org.elasticmq.server.Main"]


class MotoSns(Server):
    def __init__(self, queues: ElasticMQ) -> None:
        super().__init__()
        if find_spec("moto") is None:
            raise NotInstalled("moto", "pip install --editable '.[dev]'")
        self.queues = queues
        self.endpoint = f"http://{HOST}:{self.port}"

    @property
    def url(self) -> str:
        return f"sqs://test:test@{REGION}?endpoint_url={self.queues.url}&sns_endpoint_url={self.endpoint}"

    def _prepare(self) -> None:
        """It keeps everything in memory."""

    def _command(self) -> Command:
        program = Path(__file__).with_name("moto_sns.py")
        return [sys.executable, "-P", program, HOST, str(self.port), self.queues.url]

    def _environment(self) -> Mapping[str, str]:
        return {"AWS_EC2_METADATA_DISABLED": "true"}
