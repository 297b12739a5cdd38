"""A message's tenant and priority: the values that they can have.

The application's own bad value is refused. One from another system is clamped or ignored, because it is not
worth a dead letter.
"""

import re
from enum import Enum
from uuid import UUID

from postroad.core import limits
from postroad.core.errors import InvalidMessage
from postroad.core.messages.keys import key_text

MIN_PRIORITY, MAX_PRIORITY = -100, 100

# Their names as CloudEvents extension attributes. The prefix leaves the plain names to users' headers.
TENANT, PRIORITY = "postroadtenant", "postroadpriority"

_WHOLE_NUMBER = re.compile(r"[-+]?[0-9]{1,20}")


def checked_tenant(value: object) -> str:
    """Convert a given tenant to text, which is the same as for a field with that value."""
    if isinstance(value, bool) or not isinstance(value, str | int | UUID | Enum):
        raise InvalidMessage(f"the tenant is a {type(value).__name__}: give a str, an int or a UUID")
    return tenant_text(value)


def tenant_text(value: object) -> str:
    return limits.check_text("tenant", "" if value == "" else key_text(value) or "")


def checked_priority(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not MIN_PRIORITY <= value <= MAX_PRIORITY:
        raise InvalidMessage(
            f"the priority is {value!r:.40}: give a whole number from {MIN_PRIORITY} to {MAX_PRIORITY}, "
            "where higher goes first"
        )
    return int(value)


def foreign_tenant(value: object) -> str | None:
    try:
        return None if value is None else checked_tenant(value)
    except InvalidMessage:
        return None


def foreign_priority(value: object) -> int | None:
    if isinstance(value, str) and _WHOLE_NUMBER.fullmatch(value):
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int):
        return None
    return max(MIN_PRIORITY, min(int(value), MAX_PRIORITY))


def are_different_tenants(one: str | None, other: str | None) -> bool:
    """A message without a tenant may be anyone's, as when it was sent before its type had `tenant=`."""
    return one is not None and other is not None and one != other
