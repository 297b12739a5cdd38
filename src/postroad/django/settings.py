"""Reads the `POSTROAD` setting, and the `OPTIONS` of a task backend."""

from collections.abc import Mapping
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from postroad.core.errors import DeclarationError
from postroad.django.project_bus import ProjectBus

_KEYS = ("NAME", "BROKER", "RETENTION", "SEND_TIMEOUT", "MAX_HOPS", "PROPAGATE")


def keywords(setting: str, given: object, known: tuple[str, ...]) -> dict[str, Any]:
    """A setting's entries as keyword arguments."""
    if not isinstance(given, Mapping):
        raise ImproperlyConfigured(f"{setting} must be a dict, with any of the keys {', '.join(known)}")
    for key in given:
        if key not in known:
            raise ImproperlyConfigured(f"{setting} has no key {key!r}: choose from {', '.join(known)}")
    return {key.lower(): value for key, value in given.items()}


def configured_bus() -> ProjectBus:
    given = keywords("POSTROAD", getattr(settings, "POSTROAD", {}), _KEYS)
    try:
        return ProjectBus(given.pop("name", "django"), **given)
    except DeclarationError as error:
        raise ImproperlyConfigured(f"in the POSTROAD setting, {error}") from None
