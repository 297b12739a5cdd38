"""Calls SQS and SNS through botocore, and turns its errors into Postroad's, without any credentials."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from botocore import exceptions  # type: ignore[import-untyped]
from botocore.config import Config  # type: ignore[import-untyped]
from botocore.session import Session  # type: ignore[import-untyped]

from postroad.brokers import BrokerError, BrokerUnavailable
from postroad.brokers.transports.sqs.settings import Settings

Item = TypeVar("Item")

MAX_ENTRIES = 10  # in any batch request, and in the answer to a receive
MAX_CONNECTIONS = 10
POLL_SECONDS = 1  # A consumer waits for its polls to end before it closes, so they are short.

_MISSING = {"AWS.SimpleQueueService.NonExistentQueue", "QueueDoesNotExist", "NotFound"}
_DENIED = {"AccessDenied", "AccessDeniedException", "AuthorizationError"}
_INVALID = {
    *("InvalidParameter", "InvalidParameterValue", "ParameterValueInvalid", "InvalidMessageContents"),
    *("BatchRequestTooLong", "AWS.SimpleQueueService.BatchRequestTooLong"),
}
_TRANSIENT = ("Throttl", "OverLimit", "QueueDeletedRecently", "ExpiredToken", "ConcurrentAccess")


class Missing(BrokerUnavailable):
    """A queue, topic or subscription does not exist."""


class Denied(BrokerError):
    """The credentials are good, but lack a permission."""


class Invalid(BrokerError):
    """AWS refuses the content of the request."""


class Client:
    """Threads may share it."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        address = settings.address
        config = Config(
            connect_timeout=settings.timeout,
            read_timeout=settings.timeout + POLL_SECONDS,
            max_pool_connections=MAX_CONNECTIONS,
            # A second attempt gets past a pooled connection that the server has closed.
            retries={"mode": "standard", "total_max_attempts": 2},
        )
        with self._translating("connect"):
            session = Session()
            session.set_config_variable("region", address.hosts)
            if address.user:
                session.set_credentials(address.user, address.password)
            self._sqs = session.create_client("sqs", endpoint_url=settings.sqs_endpoint, config=config)
            self._sns = session.create_client("sns", endpoint_url=settings.sns_endpoint, config=config)

    def sqs(self, action: str, **parameters: object) -> Any:
        with self._translating(action, parameters):
            return getattr(self._sqs, action)(**parameters)

    def sns(self, action: str, **parameters: object) -> Any:
        with self._translating(action, parameters):
            return getattr(self._sns, action)(**parameters)

    def subscriptions(self, topic: str) -> dict[str, str]:
        """The ARN of each of a topic's confirmed subscriptions, by its endpoint."""
        action = "list_subscriptions_by_topic"
        with self._translating(action, {"TopicArn": topic}):
            pages = self._sns.get_paginator(action).paginate(TopicArn=topic)
            found = {each["Endpoint"]: each["SubscriptionArn"] for each in pages.search("Subscriptions[]")}
        return {endpoint: arn for endpoint, arn in found.items() if arn.startswith("arn:")}

    def close(self) -> None:
        self._sqs.close()
        self._sns.close()

    def refusal(self, what: str, code: str, text: str, is_senders_fault: bool) -> BrokerError:
        """The error for a failed request, or for a failed entry of a batch."""
        start = f"{self.settings.address} cannot {what} ({code})"
        # Only these explanations are shown. That of a wrong signature quotes the session token.
        explained = f"{start}: {' '.join(text.split()):.400}"
        if code in _MISSING:
            return Missing(f"{start}: it does not exist")
        if code in _INVALID:
            return Invalid(explained)
        if code in _DENIED:
            return Denied(explained)
        if not is_senders_fault or any(word in code for word in _TRANSIENT):
            return BrokerUnavailable(start)
        if "kms" in code.lower():
            return Denied(f"{start}: check its KMS key, and the permission to use it")
        return BrokerError(f"{start}: check the credentials, the region and the account's quotas")

    @contextmanager
    def _translating(self, action: str, parameters: dict[str, object] | None = None) -> Iterator[None]:
        given = parameters or {}
        resource = next((given[name] for name in ("QueueName", "QueueUrl", "TopicArn") if name in given), "")
        what = f"{action} {resource}".strip()
        try:
            yield
        except exceptions.ClientError as error:
            details, status = error.response["Error"], error.response["ResponseMetadata"]["HTTPStatusCode"]
            code, text = details.get("Code") or str(status), details.get("Message") or ""
            raise self.refusal(what, code, text, status < 500) from None
        except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
            raise BrokerUnavailable(
                f"{self.settings.address} is unreachable ({type(error).__name__})"
            ) from None
        except exceptions.BotoCoreError as error:
            # Its text is left out, because it may quote the output of a program that gives credentials.
            raise BrokerError(
                f"{self.settings.address} cannot {what} ({type(error).__name__}): "
                "check the AWS credentials in the URL, the environment or the profile"
            ) from None


def batches(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    return (items[start : start + MAX_ENTRIES] for start in range(0, len(items), MAX_ENTRIES))
