"""Inspect and manage a store without the application's code. The CLI and the console use this API."""

from postroad.operations.api import Operations
from postroad.operations.dead.selection import Selection
from postroad.operations.directory import NO_HANDLER
from postroad.operations.erasure.subject import Subject
from postroad.operations.errors import NoStore, NotFound, Refused
from postroad.operations.services import Services

__all__ = ["NO_HANDLER", "NoStore", "NotFound", "Operations", "Refused", "Selection", "Services", "Subject"]
