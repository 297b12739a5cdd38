"""Reveals a sensitive message's errors to a full operator."""

from starlette.responses import Response

from postroad.console.context import RequestContext
from postroad.operations import Refused


def reveal(ctx: RequestContext) -> Response:
    """The answer to the POST is the page itself, so that no URL shows it again without a record."""
    if (number := ctx.number("number")) is None:
        raise Refused("say which message to reveal, by its number")
    return ctx.page("revealed", revealed=ctx.operator_api.secrets.reveal(number))
