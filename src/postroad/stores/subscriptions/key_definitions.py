"""How a subscription's code derives ordering keys, and the store's record of that."""

import hashlib
from operator import attrgetter
from types import CodeType

import msgspec

from postroad.core.errors import CodecUnavailable
from postroad.core.messages.delivery import AWAITING_REKEY, Delivery
from postroad.core.messages.types import is_message, message_type
from postroad.core.subscriptions.subscription import Subscription


class KeyRecord(msgspec.Struct, frozen=True):
    digest: str = ""  # of the code whose keys the backlog has; empty if that is unknown
    is_mixed: bool = False  # whether other code may have added messages since


def key_digest(subscription: Subscription) -> str:
    """Changes when the keys may. The version counts, because an upcaster can change a key's value."""
    types = sorted(
        (each.name, each.version, each.written(each.key_fields))
        for each in subscription.inputs.types.values()
        if each.key_fields or subscription.keeps_state
    )
    correlation = sorted((name, _describe(getter)) for name, getter in subscription.key_getters().items())
    return hashlib.sha256(repr((subscription.rekeys, types, correlation)).encode()).hexdigest()[:16]


def _describe(value: object) -> object:
    """A description that is the same in every process, so it has no address or order of a set."""
    code = getattr(value, "__code__", value)
    if isinstance(code, CodeType):
        return code.co_code, code.co_names, [_describe(each) for each in code.co_consts]
    return repr(value) if isinstance(value, attrgetter | str | int) else type(value).__qualname__


def has_keys(subscription: Subscription) -> bool:
    return subscription.keeps_state or any(each.key_fields for each in subscription.inputs.types.values())


def current_key(subscription: Subscription, delivery: Delivery) -> str | None:
    """The key that this code gives a stored message. Where the code gives none, the message keeps its own."""
    own = delivery.message_key if delivery.key == AWAITING_REKEY else delivery.key
    try:
        message = subscription.decode(delivery)
        if subscription.keeps_state:
            return subscription.ordering_key(delivery, message)
        if not is_message(type(message)):
            return own
        declared = message_type(type(message))
        # A sender finds the type by one of these names, and otherwise leaves an envelope's key as it is.
        is_known_to_senders = declared.name in (delivery.type, delivery.channel)
        return (is_known_to_senders and declared.key_of(message)) or own
    except CodecUnavailable:
        raise
    except Exception:
        return delivery.key  # The worker meets the same error, and reports it.
