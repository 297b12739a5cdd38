"""Which messages may form one list, or share a transaction under `batch=`."""

from collections.abc import Collection, Sequence

from postroad.core.messages.delivery import Delivery
from postroad.core.messages.headers import propagated_headers


def may_share(first: Delivery, other: Delivery, headers: Sequence[str], reruns: Collection[int]) -> bool:
    """They must agree on the tenant and propagated `headers`, which middleware may set up a session by."""
    if first.tenant != other.tenant or _runs_alone(first, reruns) or _runs_alone(other, reruns):
        return False
    if not headers or first.encoded_headers == other.encoded_headers:
        return True
    return propagated_headers(first, headers) == propagated_headers(other, headers)


def _runs_alone(delivery: Delivery, reruns: Collection[int]) -> bool:
    """One that has failed or waited is likely to do so again, and would take the others with it."""
    return bool(delivery.attempts or delivery.encoded_wait) or delivery.message in reruns


def grouped(deliveries: Sequence[Delivery], headers: Sequence[str]) -> Sequence[Delivery]:
    """Put messages that agree on the tenant and `headers` together, as far as each key's order allows."""
    if not headers and len({each.tenant for each in deliveries}) < 2:
        return deliveries
    groups: list[list[Delivery]] = []
    latest_with_values: dict[object, int] = {}
    latest_with_key: dict[str | None, int] = {}
    for delivery in deliveries:
        values = delivery.tenant, tuple(propagated_headers(delivery, headers).items()) if headers else ()
        index = latest_with_values.get(values, -1)
        if index < latest_with_key.get(delivery.key, 0):
            index = latest_with_values[values] = len(groups)
            groups.append([])
        groups[index].append(delivery)
        if delivery.key is not None:
            latest_with_key[delivery.key] = index
    return [delivery for group in groups for delivery in group]
