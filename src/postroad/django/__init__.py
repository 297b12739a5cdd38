"""Postroad as a Django app. Add `"postroad.django"` to `INSTALLED_APPS`."""

from postroad.bus import Bus
from postroad.django.settings import configured_bus

__all__ = ["bus"]

bus: Bus = configured_bus()
"""The project's bus. Its store is the default database, and its sends and cancels join `atomic()`."""
