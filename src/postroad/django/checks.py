"""System checks."""

from typing import Any

from django.core.checks import Error

from postroad.core.errors import PostroadError
from postroad.django import bus
from postroad.django.database import UNSUPPORTED, default_connection, is_supported


def check_database(**_: Any) -> list[Error]:
    if is_supported(default_connection()):
        return []
    return [Error(UNSUPPORTED, hint='Change DATABASES["default"]["ENGINE"].', id="postroad.E001")]


def check_handlers(**_: Any) -> list[Error]:
    """Reports what would keep a worker from starting, as far as that is known without a connection."""
    if check_database():
        return []
    try:
        application = bus.application()
        for subscription in application.subscriptions:
            application.dependencies(subscription)
    except PostroadError as error:
        return [Error(str(error), id="postroad.E002")]
    return []
