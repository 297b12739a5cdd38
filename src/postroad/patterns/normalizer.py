"""Normalizer: several formats arrive on one channel, and each has a translator to one canonical type."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, overload

import msgspec

from postroad.core import limits
from postroad.core.errors import CodecUnavailable, DeclarationError, InvalidMessage
from postroad.core.handlers.functions import Declared, Function
from postroad.core.handlers.options import HandlerOptions, Options
from postroad.core.messages.delivery import Delivery
from postroad.core.messages.envelope import Envelope
from postroad.core.messages.types import is_message, message_type, type_named
from postroad.core.runs.signals import Reject
from postroad.core.runs.unit_of_work import UnitOfWork
from postroad.core.serialization.codecs import json_codec
from postroad.core.subscriptions.inputs import Inputs
from postroad.core.subscriptions.subscription import Subscription
from postroad.patterns.message_translator import replace


class _Format:
    def __init__(
        self, function: Function, source: str | None, when: Callable[[Envelope], bool] | None
    ) -> None:
        self.function = function
        self._source, self._when, self._cls = source, when, function.takes
        self._inputs = Inputs(function.name, self._cls, ()) if is_message(self._cls) else None
        self._codec = None if self._inputs or self._cls is Envelope else json_codec(self._cls)

    def read(self, delivery: Delivery, envelope: Envelope) -> Any:
        """Decode the translator's argument, or raise an error that says why the format does not match."""
        if self._source is not None and not fnmatchcase(envelope.source, self._source):
            raise InvalidMessage(f"its source is not {self._source!r}")
        if self._when is not None and not self._when(envelope):
            raise InvalidMessage("when= does not hold")
        if self._inputs:
            name = message_type(self._cls).name
            if delivery.type != name and type_named(delivery.type):
                raise InvalidMessage(f"its type is not {name!r}")
            return self._inputs.decode(msgspec.structs.replace(delivery, type=name))
        if self._codec is None:
            return envelope
        limits.check_nesting(envelope.body or b"")
        return self._codec.decode(envelope.body or b"")


class _Match(NamedTuple):
    envelope: Envelope
    function: Function
    argument: Any


class NormalizerSubscription(Subscription):
    pattern = "normalizer"

    def __init__(self, canonical: type, given: HandlerOptions) -> None:
        if not is_message(canonical):
            raise DeclarationError(f"a normalizer takes its canonical message class, not {canonical!r}")
        options = Options.of(f"normalize_{canonical.__name__}", given)
        super().__init__([], Inputs(options.name, Envelope, options.on), options)
        self._canonical = canonical
        self._formats: list[_Format] = []

    def add_format(self, added: _Format) -> None:
        self._formats.append(added)
        self.functions = [*self.functions, added.function]

    def emits(self) -> list[str]:
        return [self.options.to or message_type(self._canonical).name]

    def decode(self, delivery: Delivery) -> _Match:
        envelope, mismatches = super().decode(delivery), []
        for each in self._formats:
            try:
                return _Match(envelope, each.function, each.read(delivery, envelope))
            except CodecUnavailable:
                raise  # This format may yet match, so a later one must not take the message.
            except Exception as error:
                mismatches.append(f"{each.function.name}: {error}")
        raise InvalidMessage(
            f"no translator knows this form, from {delivery.source!r}. {'; '.join(mismatches)}"
        )

    def admits(self, message: _Match) -> bool:
        return super().admits(message.envelope)

    async def step(self, work: UnitOfWork) -> None:
        _, function, argument = work.message
        result = await work.call(function, argument)
        for each in result if isinstance(result, list | tuple) else [result]:
            if type(each) is not self._canonical:
                raise Reject(f"{function.name} must return a {self._canonical.__name__}, not {each!r:.80}")
            replace(work, each)


class Normalizer:
    """Translates several formats into one canonical message type. `Handlers.normalizer` creates it."""

    def __init__(self, subscription: NormalizerSubscription) -> None:
        self._subscription = subscription

    @overload
    def translator(self, function: Declared, /) -> Declared: ...

    @overload
    def translator(
        self, /, *, source: str | None = None, when: Callable[[Envelope], bool] | None = None
    ) -> Callable[[Declared], Declared]: ...

    def translator(
        self,
        function: Any = None,
        /,
        *,
        source: str | None = None,
        when: Callable[[Envelope], bool] | None = None,
    ) -> Any:
        """Add the translator for one format. Use it with or without options.

        A message goes to the first translator whose `source` and `when` match and whose parameter type
        decodes the body. If none does, it becomes an `invalid` dead letter.

        Args:
            function: Takes a message class, any dataclass, Struct or Pydantic model, or an `Envelope`, and
                returns the canonical type, or yields any number of them. Omit it when giving options.
            source: A glob that the message's source must match.
            when: A predicate that the message's `Envelope` must satisfy.

        Returns:
            The function unchanged, or a decorator if no function was given.

        Raises:
            DeclarationError: The function's signature is invalid.
        """

        def declare(call: Declared) -> Declared:
            self._subscription.add_format(_Format(Function(call), source, when))
            return call

        return declare if function is None else declare(function)
