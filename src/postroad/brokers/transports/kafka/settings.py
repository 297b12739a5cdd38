"""The options of a kafka:// or kafkas:// URL. An option with a dot in its name is passed to librdkafka."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from postroad.brokers.transports.address import BrokerAddress
from postroad.brokers.transports.kafka.shards import KafkaShard
from postroad.core.errors import DeclarationError
from postroad.core.limits import MAX_BODY

OPTIONS = ("timeout", "create_topics", "partitions", "replicas", "share")
CLUSTER_DEFAULT = -1
GROUP_PREFIX = "postroad."

# Postroad's guarantees depend on these, so a URL cannot change them.
EVERY_CLIENT = {"allow.auto.create.topics": False}
PRODUCER = {"enable.idempotence": True, "request.required.acks": "all", "delivery.report.only.error": False}
CONSUMER = {"enable.auto.commit": False, "enable.auto.offset.store": False, "enable.partition.eof": True}
# A shard takes part of each assignment, which only an eager rebalance allows.
SHARDED = {"group.protocol": "classic", "partition.assignment.strategy": "range"}
# A killed worker keeps its partitions for this long. Under the newer group protocol, the server decides.
SESSION = {"session.timeout.ms": 10_000, "heartbeat.interval.ms": 1000}

Client = TypeVar("Client")


class Settings:
    def __init__(self, address: BrokerAddress) -> None:
        self.shard = KafkaShard.of(address)
        fixed = {*EVERY_CLIENT, *PRODUCER, *CONSUMER}
        if self.shard:
            fixed |= {"group.id", "partitioner", *SHARDED}
        for option in address.options:
            if option in fixed:
                raise DeclarationError(f"Postroad sets `{option}` itself: remove it from the broker's URL")
            if "." not in option and option not in (*OPTIONS, "partitioner"):
                raise address.unknown_option(option, f"{', '.join(OPTIONS)} or a setting of librdkafka")
        self.address = address
        self.timeout = address.timeout
        self.create_topics = address.choice("create_topics", "true", "false") == "true"
        self.partitions = address.number("partitions", self.shard.count if self.shard else CLUSTER_DEFAULT)
        if self.shard and self.partitions % self.shard.count:
            raise DeclarationError(f"`partitions` must be a multiple of the {self.shard.count} shares")
        self.replicas = address.number("replicas", CLUSTER_DEFAULT)
        self._chosen = {name: value for name, value in address.options.items() if name not in OPTIONS}
        self._group = self._chosen.pop("group.id", None)
        self._has_server_side_groups = self._chosen.get("group.protocol") == "consumer"
        # Whether a rebalance moves only some of a member's partitions.
        self.is_incremental = self._has_server_side_groups or "cooperative" in self._chosen.get(
            "partition.assignment.strategy", ""
        )
        # Unless told otherwise, librdkafka would ignore ssl.* and sasl.* options, and use plain text.
        secure = address.scheme == "kafkas" or any(name.startswith("ssl.") for name in self._chosen)
        sasl = address.user is not None or any(name.startswith("sasl.") for name in self._chosen)
        self._defaults: dict[str, Any] = {
            "bootstrap.servers": address.hosts,
            "client.id": "postroad",
            "security.protocol": ("sasl_" if sasl else "") + ("ssl" if secure else "plaintext"),
            "socket.timeout.ms": self.timeout * 1000,
            "reconnect.backoff.max.ms": 1000,
            "log_level": 0,  # Errors are raised instead of printed.
        }
        if address.user is not None:
            self._defaults |= {"sasl.username": address.user, "sasl.password": address.password or ""}
            if "sasl.mechanisms" not in self._chosen:
                self._defaults["sasl.mechanism"] = "PLAIN"

    def group_of(self, service: str) -> str:
        return self._group or GROUP_PREFIX + service

    def admin(self, make: Callable[[dict[str, Any]], Client], on_error: Callable[..., None]) -> Client:
        return self._client(make, {}, {"error_cb": on_error})

    def producer(
        self,
        make: Callable[[dict[str, Any]], Client],
        on_error: Callable[..., None],
        fixed: Mapping[str, object] = {},
    ) -> Client:
        defaults = {
            "partitioner": "murmur2_random",  # This is the Java client's partitioner.
            "message.max.bytes": 2 * MAX_BODY,  # Let the broker's own limit decide.
            "message.timeout.ms": self.timeout * 1000,
            "queue.buffering.max.messages": 0,  # No limit, since the batch is in memory already.
            "queue.buffering.max.kbytes": 2**31 - 1,
        }
        return self._client(make, defaults, {**PRODUCER, **fixed, "error_cb": on_error})

    @property
    def starts_at_end(self) -> bool:
        return self._chosen.get("auto.offset.reset") in ("latest", "largest", "end")

    def consumer(
        self, make: Callable[[dict[str, Any]], Client], on_error: Callable[..., None], group: str
    ) -> Client:
        defaults = {
            "auto.offset.reset": "earliest",
            **({} if self._has_server_side_groups else SESSION),
            "fetch.wait.max.ms": 200,
            "fetch.queue.backoff.ms": 10,
            "queued.max.messages.kbytes": 8192,
            "check.crcs": True,
            **(SHARDED if self.shard else {}),
        }
        return self._client(make, defaults, CONSUMER | {"error_cb": on_error, "group.id": group})

    def _client(
        self, make: Callable[[dict[str, Any]], Client], defaults: dict[str, Any], fixed: dict[str, Any]
    ) -> Client:
        from confluent_kafka import KafkaException

        try:
            return make(self._defaults | defaults | self._chosen | EVERY_CLIENT | fixed)
        except KafkaException as error:
            reason = error.args[0].str()
            raise DeclarationError(f"a setting in the URL of {self.address} is wrong: {reason}") from None
