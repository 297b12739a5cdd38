"""A handler whose return type is defined below it, which Python allows from 3.14."""

import os
from dataclasses import dataclass

from postroad import Bus, event
from tests.core.test_callables import Ask

bus = Bus("callables")


def plain(ask: Ask) -> Later:  # noqa: F821
    return Later(ask.number)


def optional(ask: Ask) -> Later | None:  # noqa: F821
    return Later(ask.number)


def several(ask: Ask) -> list[Later]:  # noqa: F821
    return [Later(ask.number)]


BY_RETURN_TYPE = {"Later": plain, "Later | None": optional, "list[Later]": several}
bus.handler(BY_RETURN_TYPE[os.environ["RETURNS"]], name="answer")


@event("callables.later")
@dataclass
class Later:
    number: int
