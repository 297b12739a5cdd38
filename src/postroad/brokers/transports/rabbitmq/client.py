"""A blocking client for one connection. Its I/O thread sends heartbeats while the caller is busy."""

import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import urlsplit

import pika
from pika import exceptions
from pika.adapters.select_connection import IOLoop
from pika.channel import Channel
from pika.credentials import ExternalCredentials

from postroad.brokers.protocol import BrokerError, BrokerUnavailable
from postroad.brokers.transports.rabbitmq.connection import Connection
from postroad.brokers.transports.rabbitmq.settings import Settings

ACCESS_REFUSED, NOT_FOUND, RESOURCE_LOCKED, NOT_ALLOWED = 403, 404, 405, 530
CLOSE_TIMEOUT = 2  # Seconds. A silent broker must not delay a reconnection or a shutdown for long.

T = TypeVar("T")


class Refused(BrokerError):
    """The broker refused a request by closing its channel. The connection stays open."""

    def __init__(self, client: "Client", closure: exceptions.ChannelClosedByBroker) -> None:
        super().__init__(f"{client.address} refused: {closure.reply_text}")
        self.code = closure.reply_code


class Client:
    """pika is not thread-safe, so only the I/O thread calls it, through `schedule` and `request`.

    Callbacks run on the I/O thread. They hold `changed` while they update what the caller is waiting for.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.address = settings.address
        self.changed = threading.Condition()
        self._timeout = settings.timeout
        self._failure: BrokerError | None = None
        self._alarm: str | None = None
        self._closures: dict[Channel, exceptions.ChannelClosedByBroker] = {}
        self._closed = threading.Event()
        parameters = _parameters(settings)
        self._loop = IOLoop()
        opened: list[object] = []
        self.connection = Connection(
            parameters, self._collector(opened), self._on_closed, self._on_closed, self._loop
        )
        self.connection.add_on_connection_blocked_callback(self._on_alarm)
        self.connection.add_on_connection_unblocked_callback(self._on_alarm)
        self._thread = threading.Thread(target=self._run, name="postroad-rabbitmq", daemon=True)
        self._thread.start()
        try:
            self.expect(lambda: opened)
        except BaseException:
            self.close()
            raise

    def schedule(self, action: Callable[[], object]) -> None:
        """Run `action` on the I/O thread, unless its channel has closed by then."""

        def run() -> None:
            with suppress(exceptions.ChannelWrongStateError, exceptions.ConnectionWrongStateError):
                action()

        self.check()
        self._loop.add_callback_threadsafe(run)

    def open_channel(self) -> Channel:
        def on_open(channel: Channel) -> None:
            channel.add_on_close_callback(self._on_channel_closed)
            self._collector(opened)(channel)

        opened: list[Channel] = []
        self.schedule(lambda: self.connection.channel(on_open_callback=on_open))
        return self.expect(lambda: opened)[0]

    def request(self, channel: Channel, method: Callable[..., object], *args: Any, **kwargs: Any) -> Any:
        """Call one of the channel's methods and await its answer. Raises `Refused`."""
        answers: list[object] = []
        self.schedule(lambda: method(*args, **kwargs, callback=self._collector(answers)))
        self.expect(lambda: answers or self.refusal(channel))
        if not answers:
            raise Refused(self, self._closures.pop(channel))
        return answers[0]

    def try_request(self, method: str, *args: Any, unless: int | None = None, **kwargs: Any) -> bool:
        """Make one request on a new channel. Return False if it is refused with the code `unless`."""
        channel = self.open_channel()
        try:
            self.request(channel, getattr(channel, method), *args, **kwargs)
        except Refused as refusal:
            if refusal.code != unless:
                raise
            return False
        self.schedule(channel.close)
        return True

    def refusal(self, channel: Channel) -> exceptions.ChannelClosedByBroker | None:
        return self._closures.get(channel)

    def forget(self, channel: Channel) -> None:
        self._closures.pop(channel, None)

    def wait(self, condition: Callable[[], T], timeout: float) -> T:
        """Return the condition's value once it is true, or at the timeout."""
        with self.changed:
            self.changed.wait_for(lambda: self._failure or condition(), timeout)
            self.check()
            return condition()

    def expect(self, condition: Callable[[], T]) -> T:
        """Wait for an answer from the broker. A timeout fails the connection."""
        if value := self.wait(condition, self._timeout):
            return value
        cause = f"blocks publishers: {self._alarm}" if self._alarm else f"was silent for {self._timeout} s"
        silence = BrokerUnavailable(f"{self.address} {cause}")
        self.fail(silence)
        raise silence

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def fail(self, failure: BrokerError) -> None:
        with self.changed:
            self._failure = self._failure or failure
            self.changed.notify_all()

    def close(self) -> None:
        """If the broker does not answer in time, pika's own timeouts end the connection and its thread."""

        def close_connection() -> None:
            with suppress(exceptions.ConnectionWrongStateError):
                self.connection.close()

        if not self._closed.is_set():
            self.fail(BrokerUnavailable(f"the connection to {self.address} is closed"))
            self._loop.add_callback_threadsafe(close_connection)
            self._closed.set()
            self._thread.join(CLOSE_TIMEOUT)

    def _run(self) -> None:
        try:
            self._loop.start()
        except Exception as error:
            self.fail(self._explain(error))
        self._closed.wait()  # Until then, the calling thread may still add callbacks to the loop.
        self._loop.close()

    def _collector(self, values: list[T]) -> Callable[[T], None]:
        def collect(value: T) -> None:
            with self.changed:
                values.append(value)
                self.changed.notify_all()

        return collect

    def _on_alarm(self, _: object, notice: Any) -> None:
        self._alarm = getattr(notice.method, "reason", None)

    def _on_channel_closed(self, channel: Channel, reason: Exception) -> None:
        if isinstance(reason, exceptions.ChannelClosedByBroker):
            with self.changed:
                self._closures[channel] = reason
                self.changed.notify_all()

    def _on_closed(self, _: object, error: BaseException) -> None:
        self.fail(self._explain(error))
        self._loop.stop()

    def _explain(self, error: BaseException) -> BrokerError:
        cause = _root_cause(error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            return BrokerError(
                f"the certificate of {self.address} is not trusted ({cause.verify_message}): "
                "check the host name, or name its authority with ?cacertfile="
            )
        if isinstance(cause, exceptions.AuthenticationError):
            return BrokerError(f"{self.address} does not offer this way to log in: check auth_mechanism")
        if isinstance(cause, exceptions.ConnectionClosedByBroker):
            if cause.reply_code == ACCESS_REFUSED:
                return BrokerError(f"{self.address} refused the login: check the user name and password")
            if cause.reply_code == NOT_ALLOWED:
                return BrokerError(f"{self.address} refused: {cause.reply_text}")
            return BrokerUnavailable(f"{self.address} closed the connection: {cause.reply_text}")
        return BrokerUnavailable(f"{self.address} is unreachable: {str(cause) or type(cause).__name__}")


def _parameters(settings: Settings) -> pika.ConnectionParameters:
    address, location = settings.address, urlsplit(str(settings.address))
    tls = None
    if address.scheme == "amqps":
        server_name = address.options.get("server_name_indication", location.hostname)
        tls = pika.SSLOptions(settings.tls_context(), server_name)
    login = ("guest", "guest") if address.user is None else (address.user, address.password or "")
    return pika.ConnectionParameters(
        host=location.hostname or "",
        port=location.port or (5671 if tls else 5672),
        virtual_host=address.path or "/",
        credentials=ExternalCredentials()
        if settings.logs_in_by_certificate
        else pika.PlainCredentials(*login),
        ssl_options=tls,
        heartbeat=max(1, settings.timeout // 2),
        socket_timeout=settings.timeout,
        stack_timeout=settings.timeout,
        # During a resource alarm the broker sends heartbeats, but reads nothing, not even a close.
        blocked_connection_timeout=settings.timeout + CLOSE_TIMEOUT,
        # With pika's lower default, a large message would end every connection that received it.
        max_inbound_message_body_size=pika.ConnectionParameters.MAX_INBOUND_MESSAGE_BODY_SIZE_LIMIT,
    )


def _root_cause(error: BaseException) -> BaseException:
    """pika wraps errors in several ways, and its outer errors only guess at the cause."""
    attempts = getattr(error, "exceptions", ())
    for inner in (*attempts[-1:], getattr(error, "exception", None), error.__cause__, *error.args[:1]):
        if isinstance(inner, BaseException):
            return _root_cause(inner)
    return error
