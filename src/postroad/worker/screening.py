"""Decodes and filters a claimed message, before any handler or transaction is involved."""

from typing import Any, Final

from postroad.core.errors import CodecUnavailable, InvalidMessage, describe
from postroad.core.messages.delivery import Delivery
from postroad.core.messages.versions import NewerVersion
from postroad.core.subscriptions.inputs import Filtered, UnknownChannel
from postroad.core.subscriptions.subscription import Subscription
from postroad.worker import failure_policy

FILTERED: Final = object()


def screen(subscription: Subscription, errors: dict[int, BaseException], delivery: Delivery) -> Any:
    """The decoded message if the step should run. Otherwise its `Transition`, or FILTERED."""
    options = subscription.options
    if (delivery.sole_crash_count or delivery.expires_at is not None) and (
        unfit := failure_policy.unfit(delivery, options)
    ):
        return unfit
    try:
        message = subscription.decode(delivery)
    except Filtered:
        return FILTERED
    except UnknownChannel as error:
        return failure_policy.awaiting_deploy(delivery, options, str(error))
    except NewerVersion as newer:
        return failure_policy.awaiting_version(delivery, newer)
    except CodecUnavailable as error:
        return failure_policy.awaiting_codec(delivery, error)
    except BaseException as error:
        return _invalid(subscription, delivery, error)
    try:
        if not subscription.admits(message):
            return FILTERED
    except BaseException as error:
        errors[delivery.message] = error
        return failure_policy.failed(delivery, options, error, is_final=True)
    try:
        key = subscription.ordering_key(delivery, message)
    except BaseException as error:
        return _invalid(subscription, delivery, error)
    return message if key == delivery.key else failure_policy.rekeyed(delivery, key)


def _invalid(subscription: Subscription, delivery: Delivery, error: BaseException) -> Any:
    cause = str(error) if isinstance(error, InvalidMessage) else describe(error)
    return failure_policy.dead(delivery, subscription.options, "invalid", cause)
