"""What an operator can see and do, from the store alone. The command line and the console share it."""

from postroad.operations.access import NO_HANDLER, NoStore, NotFound, Refused
from postroad.operations.api import Operations
from postroad.operations.dead.selection import Selection

__all__ = ["NO_HANDLER", "NoStore", "NotFound", "Operations", "Refused", "Selection"]
