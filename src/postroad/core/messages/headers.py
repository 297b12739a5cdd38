"""Headers that are added automatically: propagated from a message's cause, or set by `on_send` hooks."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from inspect import iscoroutinefunction
from types import MappingProxyType
from typing import Any, TypeAlias
from uuid import UUID

from postroad.core import limits
from postroad.core.errors import DeclarationError, InvalidMessage, PostroadError
from postroad.core.messages.delivery import Delivery
from postroad.core.messages.envelope import Envelope, Headers
from postroad.core.messages.outgoing import Outgoing, add_headers, is_internal_header
from postroad.core.messages.scheduling import TENANT, checked_tenant

SendHook: TypeAlias = Callable[[Envelope], Mapping[str, str | int | bool | UUID | None] | None]

# Hooks are not called for these internal messages, because a hook that reads bodies would not expect them.
INTERNAL_TYPES = (
    "postroad.timer",
    "postroad.cancel",
    "postroad.done",
    "postroad.empty-split",
    "postroad.split",
)


def checked_propagate(names: Iterable[str]) -> tuple[str, ...]:
    if isinstance(names, str):
        raise DeclarationError(f"propagate= takes a list of header names, as in propagate=[{names!r}]")
    try:
        checked = tuple(limits.check_text("header name", name) for name in names)
    except (InvalidMessage, TypeError) as error:
        raise DeclarationError(f"propagate= takes a list of header names: {error}") from None
    for name in checked:
        if is_internal_header(name):
            raise DeclarationError(f"Postroad itself decides where the header {name!r} goes: leave it out")
    return checked


def propagated_headers(cause: Delivery, names: Iterable[str]) -> Headers:
    headers = cause.headers
    return {name: headers[name] for name in names if name in headers}


def add_default_headers(outgoing: Outgoing, defaults: Headers) -> None:
    """Add headers, without overwriting those that the message already has."""
    if defaults:
        outgoing.headers = limits.encode_headers({**defaults, **limits.decode_headers(outgoing.headers)})


class SendHooks:
    """A bus's `on_send` functions. If two set the same header, the one declared later wins."""

    def __init__(self, hooks: Sequence[SendHook]) -> None:
        for hook in hooks:
            if not callable(hook) or iscoroutinefunction(hook):
                name = getattr(hook, "__name__", hook)
                raise DeclarationError(f"on_send takes a plain function, and {name} is none: use `def`")
        self.hooks = hooks

    def add_defaults(self, outgoing: Outgoing) -> None:
        """Add the hooks' headers to the application's own message. Explicit and propagated headers win."""
        add_default_headers(outgoing, self._call(outgoing))

    def override(self, outgoing: Outgoing) -> None:
        """Add the hooks' headers to an external file or request, overwriting any that its sender set."""
        add_headers(outgoing, self._call(outgoing))

    def _call(self, outgoing: Outgoing) -> Headers:
        """Return the hooks' headers. A tenant among them goes to the message itself, if that has none."""
        headers: dict[str, Any] = {}
        if outgoing.type in INTERNAL_TYPES or outgoing.invalid:
            return headers
        envelope = _envelope_of(outgoing)
        for hook in self.hooks:
            given = hook(envelope)
            if not isinstance(given, Mapping | None):
                raise DeclarationError(
                    f"{getattr(hook, '__name__', 'an on_send hook')} returned a {type(given).__name__}: "
                    "return a dict of headers, or None"
                )
            headers |= {name: value for name, value in (given or {}).items() if value is not None}
        if (tenant := headers.pop(TENANT, None)) is not None and outgoing.tenant is None:
            outgoing.tenant = checked_tenant(tenant)
        return headers


def _envelope_of(outgoing: Outgoing) -> Envelope:
    return Envelope(
        id=outgoing.id,
        channel=outgoing.channel,
        type=outgoing.type,
        source=outgoing.source,
        body=outgoing.body,
        content_type=outgoing.content_type,
        key=outgoing.key,
        version=outgoing.version,
        correlation_id=outgoing.correlation_id,
        causation_id=outgoing.causation_id,
        headers=MappingProxyType(
            limits.decode_headers(outgoing.headers)
        ),  # read-only, as a change would have no effect
        tenant=outgoing.tenant,
        priority=outgoing.priority,
    )


class CommonHeaders(Mapping[str, str | int | bool]):
    """The headers of a list handler's messages. Reading one whose values differ raises, even by `get`."""

    def __init__(self, deliveries: Sequence[Delivery]) -> None:
        self._all = [each.headers for each in {one.encoded_headers: one for one in deliveries}.values()]

    def __getitem__(self, name: str) -> str | int | bool:
        if len({headers.get(name) for headers in self._all}) > 1:
            raise PostroadError(
                f"the messages of this list differ in the header {name!r}: read it from ctx.of(message), "
                "or add it to the bus's propagate=, so that each list has one value"
            )
        return self._all[0][name]

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(name for headers in self._all for name in headers))

    def __len__(self) -> int:
        return sum(1 for _ in self)
