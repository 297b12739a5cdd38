"""Reads who sent a mail, and what is attached to it."""

import mimetypes
import re
from collections.abc import Iterator
from email import errors, message_from_bytes, policy
from email.message import EmailMessage, Message
from email.parser import BytesHeaderParser
from typing import Any, NamedTuple

from postroad.core.errors import InvalidMessage, describe
from postroad.endpoints.files import File

MAX_PARTS = 1000
MAX_NESTING = 20
_MAX_HEADER = 2000  # Characters. The standard library takes quadratic time for some longer ones.
_MAX_NAME = 200  # bytes

_SIGNATURES = ("application/pkcs7-signature", "application/x-pkcs7-signature", "application/pgp-signature")
_BROKEN_STRUCTURE = (
    errors.NoBoundaryInMultipartDefect,
    errors.StartBoundaryNotFoundDefect,
    errors.CloseBoundaryNotFoundDefect,
)
_BROKEN_CONTENT = (errors.InvalidBase64LengthDefect, errors.InvalidBase64CharactersDefect)


class Heading(NamedTuple):
    sender: str  # empty unless there is exactly one
    subject: str
    identity: tuple[str, ...]  # the same whenever this mail is delivered
    is_forged: bool


def _parse_header(name: str, value: str) -> Any:
    return policy.default.header_factory(name, value[:_MAX_HEADER])


_POLICY = policy.default.clone(header_factory=_parse_header)


def heading_of(headers: bytes) -> Heading:
    mail = BytesHeaderParser(policy=_POLICY).parsebytes(headers)
    raw: dict[str, list[str]] = {}
    for name, value in mail.raw_items():
        raw.setdefault(name.lower(), []).append(" ".join(value.split()))
    addresses = list(getattr(_header(mail, "from"), "addresses", ()))
    is_one = len(addresses) == len(raw.get("from", ())) == 1 and len(raw["from"][0]) < _MAX_HEADER
    sender = _text(addresses[0].addr_spec).lower() if is_one else ""
    subject = _text(" ".join(str(_header(mail, "subject") or "").split()))
    identity = raw.get("message-id") or [*raw.get("date", ()), subject]
    # The first of these headers is the receiving server's own.
    is_forged = bool(re.search(r"\bdmarc=fail\b", raw.get("authentication-results", [""])[0], re.IGNORECASE))
    return Heading(sender, subject, (sender, *identity), is_forged)


def _header(mail: Message, name: str) -> object:
    try:
        return mail[name]
    except Exception:  # The parser raises errors of many kinds for malformed headers.
        return None


def attachments_of(content: bytes) -> list[File]:
    """Raises `InvalidMessage` for a mail that is damaged."""
    count = 0

    class Part(EmailMessage):
        depth = 0

        def attach(self, payload: "Part") -> None:  # type: ignore[override]
            nonlocal count
            count, payload.depth = count + 1, self.depth + 1
            if count > MAX_PARTS or payload.depth > MAX_NESTING:
                raise InvalidMessage(f"it has over {MAX_PARTS:,} parts or {MAX_NESTING} levels: send fewer")
            super().attach(payload)

    try:
        return list(_files(message_from_bytes(content, Part, policy=_POLICY)))
    except InvalidMessage:
        raise
    except Exception as error:
        raise InvalidMessage(f"it cannot be parsed ({describe(error)}): have it sent again") from None


def _files(mail: EmailMessage) -> Iterator[File]:
    for part in mail.walk():
        if any(isinstance(each, _BROKEN_STRUCTURE) for each in part.defects):
            raise InvalidMessage("it is cut short, or its parts are malformed: have it sent again")
        if part.is_multipart() or not _is_attachment(part):
            continue
        name, content = _name_of(part), part.get_payload(decode=True)
        if not isinstance(content, bytes) or any(isinstance(each, _BROKEN_CONTENT) for each in part.defects):
            raise InvalidMessage(f"its attachment {name} is damaged: have it sent again")
        yield File(name, content)


def _is_attachment(part: EmailMessage) -> bool:
    """A logo in the mail's text and a digital signature are none."""
    if part.get_content_type() in _SIGNATURES:
        return False
    is_logo = part.get_content_maintype() == "image" and "content-id" in part
    return part.is_attachment() or (bool(part.get_filename()) and not is_logo)


def _name_of(part: EmailMessage) -> str:
    """The name without any folder or control character, so that it is safe to join to a path."""
    name = re.split(r"[/\\]", _text(part.get_filename() or ""))[-1]
    name = "".join(each if each.isprintable() else " " for each in name).strip().lstrip(". ")
    name = name.encode()[-_MAX_NAME:].decode(errors="ignore").lstrip(". ")
    return name or f"attachment{mimetypes.guess_extension(part.get_content_type()) or ''}"


def _text(header: str) -> str:
    """The parser passes on bytes that are not ASCII as surrogates."""
    return header.encode(errors="surrogateescape").decode(errors="replace").replace("\0", "")
