"""Recipient list: a function names every channel that gets a copy."""

from collections.abc import Iterable
from typing import Any

from postroad.patterns.content_based_router import ContentBasedRouter


class RecipientList(ContentBasedRouter):
    pattern = "recipient list"

    def channels_in(self, result: Any) -> list[Any]:
        return recipients_in(result)


def recipients_in(result: Any) -> list[Any]:
    """Return the distinct channels in a result, which is one name, several names, or None."""
    several = result if isinstance(result, Iterable) and not isinstance(result, str) else [result]
    return [channel for channel in dict.fromkeys(several) if channel is not None]
