"""The errors of the operations API."""

from postroad.core.errors import PostroadError, StoreError


class NoStore(StoreError):
    """There is no store at the address, because no bus has used it yet."""


class NotFound(PostroadError):
    """There is no such message, dead letter, subscription or detour."""


class Refused(PostroadError):
    """The request is ambiguous, invalid or unsafe, so it was not carried out."""
