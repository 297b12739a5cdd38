"""librdkafka reconnects silently and for ever. This turns its error callbacks into one exception."""

import time
from collections.abc import Callable
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from postroad.brokers.protocol import BrokerError, BrokerUnavailable
from postroad.brokers.transports.kafka.settings import Settings

LOGIN_REFUSED = (KafkaError._AUTHENTICATION, KafkaError.SASL_AUTHENTICATION_FAILED)
FORBIDDEN = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
)


class Health:
    """The errors that one client has reported."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._failure: BrokerError | None = None
        self._last_transient_error = ""

    def on_error(self, error: KafkaError) -> None:
        explained = self.explain(error)
        if error.fatal() or not isinstance(explained, BrokerUnavailable):
            self.fail(explained)
        elif error.code() != KafkaError._ALL_BROKERS_DOWN:  # The error before that one says more.
            self._last_transient_error = error.str()

    def fail(self, failure: BrokerError) -> None:
        self._failure = self._failure or failure

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def explain(self, error: KafkaError) -> BrokerError:
        address, text = self._settings.address, " ".join(error.str().split())
        # A connection that breaks in the middle of a login has the same code as a refusal.
        if error.code() in LOGIN_REFUSED and "Local: " not in text:
            return BrokerError(
                f"{address} refused the login: check the user name, password and sasl.mechanism"
            )
        if error.code() == KafkaError._SSL and "certificate verify failed" in text:
            return BrokerError(
                f"the certificate of {address} is not trusted: "
                "check the host name, or name its authority with ?ssl.ca.location="
            )
        if error.code() in FORBIDDEN:
            return BrokerError(f"{address} refused: {text}")
        return BrokerUnavailable(f"{address} is unavailable: {text}")

    def topics(
        self, client: Any, serve_callbacks: Callable[[], object], topic: str | None = None
    ) -> dict[str, int]:
        """Return the partition count of every existing topic, or only of `topic`.

        It asks with short timeouts, because a refused login is reported only between requests.
        """
        deadline = time.monotonic() + self._settings.timeout
        timeout = 0.5
        while True:
            try:
                found = client.list_topics(topic, timeout=timeout).topics
                return {name: len(found[name].partitions) for name in found if found[name].partitions}
            except KafkaException as failure:
                serve_callbacks()
                self.check()
                left = deadline - time.monotonic()
                if left <= 0:
                    reason = self._last_transient_error or failure.args[0].str()
                    raise BrokerUnavailable(f"{self._settings.address} is unreachable: {reason}") from None
                timeout = min(timeout * 2, max(left, 0.1))
