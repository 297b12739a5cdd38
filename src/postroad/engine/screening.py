"""What happens to a claimed message before any handler sees it."""

from typing import Any, Final

from postroad.core.delivery import Delivery
from postroad.core.errors import InvalidMessage
from postroad.core.inputs import NotForUs, UnknownChannel
from postroad.core.subscription import Subscription
from postroad.core.versions import NewerVersion
from postroad.engine import outcomes

FILTERED: Final = object()


def screen(subscription: Subscription, delivery: Delivery, errors: dict[int, BaseException]) -> Any:
    """The decoded message if the step should run. Otherwise its `Outcome`, or FILTERED."""
    options = subscription.options
    if unfit := outcomes.unfit(delivery, options):
        return unfit
    try:
        message = subscription.decode(delivery)
    except NotForUs:
        return FILTERED
    except UnknownChannel as error:
        return outcomes.beside_code(delivery, options, str(error))
    except NewerVersion as newer:
        return outcomes.ahead_of_code(delivery, newer)
    except BaseException as error:
        return _invalid(subscription, delivery, error)
    try:
        if not subscription.admits(message):
            return FILTERED
    except BaseException as error:
        errors[delivery.message] = error
        return outcomes.failed(delivery, options, error, is_final=True)
    try:
        key = subscription.sort_key(delivery, message)
    except BaseException as error:
        return _invalid(subscription, delivery, error)
    return message if key == delivery.key else outcomes.sorted_under(delivery, key)


def _invalid(subscription: Subscription, delivery: Delivery, error: BaseException) -> Any:
    cause = str(error) if isinstance(error, InvalidMessage) else outcomes.describe(error)
    return outcomes.dead(delivery, subscription.options, "invalid", cause)
