"""Recipient list: a function names every channel that gets a copy."""

from collections.abc import Iterable
from typing import Any

from postroad.patterns.content_based_router import ContentBasedRouter


class RecipientList(ContentBasedRouter):
    pattern = "recipient list"

    def chosen(self, result: Any) -> list[Any]:
        return recipients_in(result)


def recipients_in(result: Any) -> list[Any]:
    """Each channel once, from one name, several, or None."""
    several = result if isinstance(result, Iterable) and not isinstance(result, str) else [result]
    return [channel for channel in dict.fromkeys(several) if channel is not None]
