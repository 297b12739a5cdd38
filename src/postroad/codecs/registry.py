"""A Confluent Schema Registry: its client, and what its answers mean for a message."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from postroad.core.errors import CodecUnavailable, DeclarationError, InvalidMessage, MissingExtra, describe
from postroad.core.messages.sensitive import MASK

if TYPE_CHECKING:
    from confluent_kafka.schema_registry import Schema, SchemaRegistryClient

PREFIX_SIZE = 5  # a zero byte, and the schema's id in four bytes

# By itself the client would wait without limit, and sleep between retries on the worker's thread.
_DEFAULTS = {"timeout": 5, "max.retries": 0}
_FAIL_FAST_FOR = 0.5  # seconds after a failure, so that a backlog does not wait out one timeout a message
_NOT_FOUND = (40401, 40402, 40403)  # the registry's own codes; a bare 404 may come from a proxy
_REFUSED = (409, 422)  # an incompatible schema, and a malformed one
_USER_INFO = "basic.auth.user.info"
_SECRET_SETTING = re.compile(r"password|secret|token$|user\.info|proxy")


class Registry:
    """`given` is a URL, or the settings of confluent-kafka's client. `extra` is the one that installs it."""

    def __init__(self, given: str | Mapping[str, Any], extra: str) -> None:
        try:
            from confluent_kafka.schema_registry import SchemaRegistryClient
        except ImportError:
            raise MissingExtra(extra.title(), extra) from None
        settings = _settings(given)
        self._url = settings["url"]
        secrets = [str(value) for name, value in settings.items() if _SECRET_SETTING.search(name)]
        password = str(settings.get(_USER_INFO, "")).partition(":")[2]
        self._secrets = [each for each in (*secrets, password) if each]
        try:
            self._client = SchemaRegistryClient.new_client(settings)
        except (TypeError, ValueError, OSError) as error:
            raise DeclarationError(f"the schema registry's settings: {self._scrubbed(error)}") from None
        self._failure = (0.0, "")  # until when it holds, and its text

    @contextmanager
    def request(self, refusal: str) -> Iterator["SchemaRegistryClient"]:
        """Only a definite answer makes a message invalid. A wrong password is not the message's fault."""
        from confluent_kafka.schema_registry import SchemaRegistryError

        until, why = self._failure
        if time.monotonic() < until:
            raise CodecUnavailable(why)
        try:
            yield self._client
        except Exception as error:
            cause = self._scrubbed(error)
            if isinstance(error, SchemaRegistryError) and (
                error.error_code in _NOT_FOUND or error.http_status_code in _REFUSED
            ):
                raise InvalidMessage(f"{refusal}: {cause}") from None
            why = f"the schema registry at {self._url} is unavailable: {cause}"
            self._failure = (time.monotonic() + _FAIL_FAST_FOR, why)
            raise CodecUnavailable(why) from None

    def writers_schema(self, body: bytes, kind: str, form: str | None = None) -> "Schema":
        """Fetch the schema that a body names."""
        id = int.from_bytes(body[1:PREFIX_SIZE], signed=True)
        if len(body) < PREFIX_SIZE or body[0] != 0 or id < 0:
            raise InvalidMessage(
                "it is not in Confluent's wire format, which is a zero byte and a schema's id"
            )
        with self.request(f"its schema id {id} is unknown") as client:
            schema = client.get_schema(id, fmt=form)
        if (found := schema.schema_type or "AVRO") != kind:
            raise InvalidMessage(
                f"its schema id {id} is that of a {found} schema, and the codec reads {kind}"
            )
        return schema

    def _scrubbed(self, error: Exception) -> str:
        text = describe(error)
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        return text[:500]


def registration_refusal(subject: str, registers: bool) -> str:
    if registers:
        return f"the registry refuses its schema for {subject!r}, so make it compatible or choose a subject="
    return f"its schema is not under {subject!r} in the registry, so register it or leave out register=False"


def _settings(given: str | Mapping[str, Any]) -> dict[str, Any]:
    """Credentials are moved out of the URLs, because the HTTP client logs those."""
    settings: dict[str, Any] = _DEFAULTS | (dict(given) if isinstance(given, Mapping) else {"url": given})
    urls = []
    for url in re.split(r",\s*(?=https?://)", str(settings.get("url"))):
        scheme, _, rest = url.partition("://")
        if not (scheme == "mock" or (scheme in ("http", "https") and rest)):
            raise DeclarationError("give the schema registry's URL, as in https://user:password@host:8081")
        credentials, _, address = rest.rpartition("@")
        if credentials:
            settings.setdefault(_USER_INFO, unquote(credentials))
        urls.append(f"{scheme}://{address}")
    return settings | {"url": ",".join(urls)}
