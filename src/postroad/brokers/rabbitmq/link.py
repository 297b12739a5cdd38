"""One connection on a thread of its own, so that heartbeats go on while its user is busy."""

import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from pika import exceptions
from pika.adapters.select_connection import IOLoop
from pika.channel import Channel

from postroad.brokers.protocol import BrokerError, BrokerUnavailable
from postroad.brokers.rabbitmq.connection import Connection
from postroad.brokers.rabbitmq.settings import Settings

ACCESS_REFUSED, NOT_FOUND, RESOURCE_LOCKED, NOT_ALLOWED = 403, 404, 405, 530
CLOSING_SECONDS = 2

T = TypeVar("T")


class Refused(BrokerError):
    """The broker closed a channel over a request. The connection lives on."""

    def __init__(self, link: "Link", closure: exceptions.ChannelClosedByBroker) -> None:
        super().__init__(f"{link.address} refused: {closure.reply_text}")
        self.code = closure.reply_code


class Link:
    """pika's objects are touched only on the link's thread, which `soon` and `request` reach.

    Callbacks run there, and change what the user's thread awaits while they hold `changed`.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.address = settings.address
        self.changed = threading.Condition()
        self._timeout = settings.timeout
        self._failure: BrokerError | None = None
        self._alarm: str | None = None
        self._closures: dict[Channel, exceptions.ChannelClosedByBroker] = {}
        self._closed = False
        parameters = settings.parameters()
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

    def soon(self, action: Callable[[], object]) -> None:
        """Run `action` on the link's thread, unless its channel has closed by then."""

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
        self.soon(lambda: self.connection.channel(on_open_callback=on_open))
        return self.expect(lambda: opened)[0]

    def request(self, channel: Channel, method: Callable[..., object], *args: Any, **kwargs: Any) -> Any:
        """Call one of the channel's methods and await its answer. Raises `Refused`."""
        answers: list[object] = []
        self.soon(lambda: method(*args, **kwargs, callback=self._collector(answers)))
        self.expect(lambda: answers or self.refusal(channel))
        if not answers:
            raise Refused(self, self._closures.pop(channel))
        return answers[0]

    def succeeds(self, method: str, *args: Any, unless: int | None = None, **kwargs: Any) -> bool:
        """Make one request on a channel of its own. False if it is refused with the code `unless`."""
        channel = self.open_channel()
        try:
            self.request(channel, getattr(channel, method), *args, **kwargs)
        except Refused as refusal:
            if refusal.code != unless:
                raise
            return False
        self.soon(channel.close)
        return True

    def refusal(self, channel: Channel) -> exceptions.ChannelClosedByBroker | None:
        return self._closures.get(channel)

    def forget(self, channel: Channel) -> None:
        self._closures.pop(channel, None)

    def wait(self, condition: Callable[[], T], timeout: float) -> T:
        """The condition's value once it is true, or at the timeout."""
        with self.changed:
            self.changed.wait_for(lambda: self._failure or condition(), timeout)
            self.check()
            return condition()

    def expect(self, condition: Callable[[], T]) -> T:
        """As `wait`, for something that the broker owes."""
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
        def say_goodbye() -> None:
            if self.connection.is_open:
                self._loop.call_later(CLOSING_SECONDS, self.connection.abort)
            with suppress(exceptions.ConnectionWrongStateError):
                self.connection.close()

        if not self._closed:
            self._closed = True
            self.fail(BrokerUnavailable(f"the connection to {self.address} is closed"))
            self._loop.add_callback_threadsafe(say_goodbye)
            self._thread.join(self._timeout + CLOSING_SECONDS)
            if not self._thread.is_alive():
                self._loop.close()

    def _run(self) -> None:
        try:
            self._loop.start()
        except Exception as error:
            self.fail(self._explain(error))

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


def _root_cause(error: BaseException) -> BaseException:
    """pika wraps errors in several ways, and guesses at causes in the outer layers."""
    attempts = getattr(error, "exceptions", ())
    for inner in (*attempts[-1:], getattr(error, "exception", None), error.__cause__, *error.args[:1]):
        if isinstance(inner, BaseException):
            return _root_cause(inner)
    return error
