"""Content filter: a translator that copies only the fields of a smaller type."""

from functools import lru_cache
from inspect import signature
from typing import Any

import msgspec

from postroad.core.errors import DeclarationError
from postroad.core.handlers.functions import Function
from postroad.core.handlers.options import HandlerOptions
from postroad.core.messages.replies import return_address
from postroad.core.messages.types import is_message
from postroad.core.runs.signals import Reject
from postroad.core.runs.unit_of_work import UnitOfWork
from postroad.core.serialization.aliases import has_validation_alias
from postroad.core.serialization.members import is_pydantic
from postroad.patterns.message_translator import replace
from postroad.patterns.pattern import Pattern


class ContentFilter(Pattern):
    pattern = "content filter"

    def __init__(self, source: type, keep: Any, options: HandlerOptions) -> None:
        if not is_message(keep):
            raise DeclarationError(f"keep= takes a message class with the fields to keep, not {keep!r}")

        def narrow(message: Any) -> Any:
            try:
                return msgspec.convert(message, keep, from_attributes=True, dec_hook=_as_model)
            except ValueError as error:
                raise Reject(f"it does not hold a {keep.__name__}: {error}") from None

        narrow.__name__, narrow.__annotations__ = f"to_{keep.__name__}", {"message": source, "return": keep}
        super().__init__(Function(narrow), options)
        self.require(
            not (isinstance(source, type) and issubclass(source, keep)),
            f"a subclass of {keep.__name__} would pass whole: keep= takes a class of its own",
        )

    async def step(self, work: UnitOfWork) -> None:
        # Other headers are dropped, because they may contain the very data that is being filtered out.
        replace(work, await work.call(self.function, work.message), return_address(work.delivery))


def _as_model(cls: Any, value: object) -> object:
    """The msgspec hook for a class that it does not know, whether that is `keep` or a field's type."""
    if not is_pydantic(cls):
        return value  # msgspec raises unless the value is already an instance of the class.
    return cls.model_validate(value, from_attributes=True, **_name_options(cls))


@lru_cache(maxsize=1024)
def _name_options(model: Any) -> dict[str, bool]:
    """Make Pydantic read the source's attributes by field name. By default it looks only for aliases."""
    if "by_name" in signature(model.model_validate).parameters:
        return {"by_name": True}
    if has_validation_alias(model.__pydantic_core_schema__):
        raise Reject(f"{model.__name__} has aliases, so a content filter needs Pydantic 2.11 or newer")
    return {}
