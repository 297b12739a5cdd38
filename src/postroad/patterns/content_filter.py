"""Content filter: a translator that lets only the fields of a smaller type through."""

from typing import Any

import msgspec

from postroad.core.errors import DeclarationError
from postroad.core.functions import Function
from postroad.core.messages import is_message
from postroad.core.options import HandlerOptions
from postroad.core.replies import return_address
from postroad.core.signals import Reject
from postroad.core.unit_of_work import UnitOfWork
from postroad.patterns.message_translator import replace
from postroad.patterns.pattern import Pattern


class ContentFilter(Pattern):
    pattern = "content filter"

    def __init__(self, source: type, keep: Any, options: HandlerOptions) -> None:
        if not is_message(keep):
            raise DeclarationError(f"keep= takes a message class with the fields to keep, not {keep!r}")

        def narrow(message: Any) -> Any:
            try:
                if hasattr(keep, "model_validate"):
                    return keep.model_validate(message, from_attributes=True)
                return msgspec.convert(message, keep, from_attributes=True)
            except ValueError as error:
                raise Reject(f"it does not hold a {keep.__name__}: {error}") from None

        narrow.__name__, narrow.__annotations__ = f"to_{keep.__name__}", {"message": source, "return": keep}
        super().__init__(Function(narrow), options)
        self.require(
            not (isinstance(source, type) and issubclass(source, keep)),
            f"a subclass of {keep.__name__} would pass whole: keep= takes a class of its own",
        )

    async def step(self, work: UnitOfWork) -> None:
        # Headers may hold just what was to be left out.
        replace(work, await work.call(self.function, work.message), return_address(work.delivery))
