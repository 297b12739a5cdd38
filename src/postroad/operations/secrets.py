"""Reveals what is hidden of a sensitive message, and records that."""

from postroad.operations.access import Access


class Secrets:
    """Reveals what is hidden of a message that has sensitive fields. Every call is recorded."""

    def __init__(self, access: Access) -> None:
        self._access = access
