"""The headers that `postroad send` gives a file's records."""

from postroad.core import limits
from postroad.core.errors import DeclarationError, InvalidMessage
from postroad.core.messages.envelope import Headers
from postroad.core.messages.headers import SendHooks
from postroad.core.messages.outgoing import Outgoing, add_headers


def parsed_headers(pairs: list[str] | None) -> Headers:
    """No error quotes a value, which may be a secret."""
    headers: dict[str, str] = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not equals or name != name.strip():
            raise DeclarationError("--header takes NAME=VALUE, as in --header tenant=north")
        if name.startswith("postroad"):
            raise DeclarationError(f"--header: Postroad itself sets {name!r}, so leave it out")
        if name in headers:
            raise DeclarationError(f"--header names {name!r} twice: give it one value")
        headers[name] = value
    try:
        limits.encode_headers(headers)
    except InvalidMessage as error:
        raise DeclarationError(f"--header: {error}") from None
    return headers


def apply_headers(hooks: SendHooks | None, given: Headers, outgoing: Outgoing) -> None:
    """The command line wins over the bus's hooks, and those win over the file."""
    if hooks:
        hooks.override(outgoing)
    add_headers(outgoing, given)
