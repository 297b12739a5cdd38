"""Frees what is stuck."""

from postroad.operations.access import Access


class Stuck:
    """Acts on waiting messages, and on open groups, gaps, process instances and workflows."""

    def __init__(self, access: Access) -> None:
        self._access = access
