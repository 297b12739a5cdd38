"""The web console: an ASGI application over the operations API, and a way to serve it."""

from postroad.console.application import Console
from postroad.console.auth import Operator
from postroad.console.serving import serving

__all__ = ["Console", "Operator", "serving"]
