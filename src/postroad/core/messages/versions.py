"""Upcasts a body of an older version to the version that the code declares."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import msgspec

from postroad.core.errors import DeclarationError, InvalidMessage
from postroad.core.waits import VersionWait

Upcaster: TypeAlias = Callable[[dict[str, Any]], dict[str, Any]]


class NewerVersion(InvalidMessage):
    """The message may be valid, but only newer code can read it."""

    def __init__(self, type_name: str, version: int, known: int) -> None:
        self.wait = VersionWait(type_name, version)
        super().__init__(
            f"it is version {version} of {type_name}, and this code knows only version {known}: "
            "deploy code that declares it"
        )


class Upcasters:
    """A type's upcasters. Each converts one version's fields to the next's, and versions may have none."""

    def __init__(self, owner: str, version: int, steps: Mapping[int, Upcaster]) -> None:
        if not isinstance(steps, Mapping) or not all(
            type(older) is int and 1 <= older < version and callable(step) for older, step in steps.items()
        ):
            raise DeclarationError(
                f"{owner}: upcast= maps versions below this one, {version}, to functions, "
                "as in version=2, upcast={1: add_currency}"
            )
        self._steps = sorted(steps.items())

    @property
    def versions(self) -> list[int]:
        return [older for older, _ in self._steps]

    def apply(self, body: bytes, version: int) -> bytes:
        steps = [(older, step) for older, step in self._steps if older >= version]
        if not steps:
            return body
        fields = msgspec.json.decode(body, type=dict[str, Any])
        for older, step in steps:
            try:
                fields = step(fields)
            except Exception as error:
                raise InvalidMessage(
                    f"the upcaster for version {older} raised {type(error).__name__}: {error}"
                ) from None
            if not isinstance(fields, dict):
                raise InvalidMessage(f"the upcaster for version {older} must return the fields, as a dict")
        return msgspec.json.encode(fields)
