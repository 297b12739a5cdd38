"""What all patterns share: reading a declaration, and forwarding a message unchanged."""

import typing
from collections.abc import Iterable
from enum import Enum
from typing import Any, Literal

from postroad.core.errors import DeclarationError, InvalidMessage
from postroad.core.handlers.functions import Function
from postroad.core.handlers.options import HandlerOptions, Options
from postroad.core.messages.delivery import Delivery
from postroad.core.messages.outgoing import ANY_SOURCE, Outgoing, prepare
from postroad.core.messages.topics import check_channel
from postroad.core.runs.signals import Reject
from postroad.core.runs.unit_of_work import UnitOfWork
from postroad.core.subscriptions.inputs import Inputs
from postroad.core.subscriptions.subscription import Subscription


class Pattern(Subscription):
    """A pattern around one function. The type of its first parameter selects the channel."""

    def __init__(self, function: Function, given: HandlerOptions, takes: Any = None) -> None:
        options = Options.of(function.name, given)
        super().__init__([function], Inputs(options.name, takes or function.takes, options.on), options)
        self.function = function
        self.require(not self.inputs.is_batch, f"the {self.pattern} takes one message, not a list")

    def channel(self, name: str | None) -> str | None:
        """Validate a channel name that the declaration gives."""
        try:
            return None if name is None else check_channel(name)
        except InvalidMessage as error:
            raise DeclarationError(f"{self.name}: {error}") from None


def forward(work: UnitOfWork, channel: object) -> Outgoing:
    """Send the current message to another channel, with the same id, key, tenant, priority and content."""
    channel = channel.value if isinstance(channel, Enum) else channel
    try:
        if not isinstance(channel, str):
            raise InvalidMessage(f"{channel!r:.80} is no channel name: give a str")
        if channel == work.delivery.channel:
            raise InvalidMessage(f"it came from {channel!r}, and would go round for ever: name another")
        outgoing = _copy(work.delivery, channel)
    except InvalidMessage as error:
        raise Reject(f"cannot forward the message: {error}") from None
    if outgoing.scope != ANY_SOURCE:
        # Copies that reach a channel by different routes are not duplicates, so each gets its own
        # deduplication scope. That is safe because this commit happens only once. A business id keeps its
        # scope, and is deduplicated across routes.
        outgoing.scope = f"via {work.scope.subscription_id}/{work.delivery.message}"
    return work.add(outgoing)


def _copy(delivery: Delivery, channel: str) -> Outgoing:
    outgoing = prepare(delivery.envelope(), delivery.source, {"to": channel}, delivery, unknown="document")
    outgoing.causation_id = delivery.causation_id
    return outgoing


def named_channels(annotation: Any) -> Iterable[str]:
    """Yield the channels that a return annotation lists in a `Literal` or an `Enum`."""
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        yield from (str(member.value) for member in annotation)
    elif typing.get_origin(annotation) is Literal:
        yield from (each for each in typing.get_args(annotation) if isinstance(each, str))
    else:
        for argument in typing.get_args(annotation):
            yield from named_channels(argument)
