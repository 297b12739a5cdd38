"""Reads who sent a mail, and what is attached to it."""

import base64
import mimetypes
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from email import errors, message_from_bytes, policy
from email.message import EmailMessage
from email.parser import BytesHeaderParser
from functools import cache
from typing import Any, NamedTuple

from postroad.core.errors import InvalidMessage, describe
from postroad.endpoints.files import File

MAX_PARTS = 1000
MAX_NESTING = 20
MAX_LINES = 5_000_000  # The parser keeps each line as an object, and compares it with every boundary.
_MAX_HEADER = 2000  # Characters. The standard library takes quadratic time for some longer ones.
_MAX_PARSED = 200_000  # Characters of all the headers that describe its parts. Each may take a kilobyte.
_MAX_NAME = 200  # bytes

_SIGNATURES = ("application/pkcs7-signature", "application/x-pkcs7-signature", "application/pgp-signature")
_ACCESSORY = re.compile(r"ATT\d{5}\.(htm|html|txt)|.*\.vcf", re.IGNORECASE)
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
    is_bounce: bool  # It may enclose a file that we sent ourselves.


def _parse_header(name: str, value: str) -> Any:
    return policy.default.header_factory(name, value[:_MAX_HEADER])


def heading_of(headers: bytes) -> Heading:
    """It never raises, since anyone can send a mail. The older policy parses no header by itself."""
    raw: dict[str, list[str]] = {}
    for name, value in BytesHeaderParser(policy=policy.compat32).parsebytes(headers).raw_items():
        raw.setdefault(name.lower(), []).append(" ".join(value.split()))

    def first(name: str) -> str:
        return raw.get(name, [""])[0]

    sender, subject = "", ""
    with suppress(Exception):  # The parser raises errors of many kinds for malformed headers.
        [address] = _parse_header("from", first("from")).addresses
        if len(raw["from"]) == 1 and len(first("from")) < _MAX_HEADER:
            sender = _text(address.addr_spec).lower()
    with suppress(Exception):
        subject = _text(" ".join(_parse_header("subject", first("subject")).split()))
    identity = raw.get("message-id") or [*raw.get("date", ()), subject]
    # The first of these headers is the receiving server's own.
    is_forged = bool(re.search(r"\bdmarc=fail\b", first("authentication-results"), re.IGNORECASE))
    is_bounce = first("content-type").lower().startswith("multipart/report") or (
        first("return-path") == "<>" and first("auto-submitted").lower().startswith("auto-replied")
    )
    return Heading(sender, subject, (sender, *identity), is_forged, is_bounce)


def attachments_of(content: bytes) -> list[File]:
    """Raises `InvalidMessage` for a mail that is damaged."""
    count = lines = parsed = 0

    @cache  # The standard library parses a header again at each use.
    def parse_header(name: str, value: str) -> Any:
        nonlocal parsed
        parsed += min(len(value), _MAX_HEADER)
        if parsed > _MAX_PARSED:
            raise InvalidMessage("its parts' headers are too long: send fewer attachments")
        return _parse_header(name, value)

    class Part(EmailMessage):
        depth = 0

        def attach(self, payload: "Part") -> None:  # type: ignore[override]
            nonlocal count
            count, payload.depth = count + 1, self.depth + 1
            if count > MAX_PARTS or payload.depth > MAX_NESTING:
                raise InvalidMessage(f"it has over {MAX_PARTS:,} parts or {MAX_NESTING} levels: send fewer")
            super().attach(payload)

    def parse(content: bytes) -> EmailMessage:
        nonlocal lines
        lines += content.count(b"\n") + content.count(b"\r") - content.count(b"\r\n")
        if lines > MAX_LINES:
            raise InvalidMessage(f"it has over {MAX_LINES:,} lines: have its attachments sent in base64")
        return message_from_bytes(content, Part, policy=policy.default.clone(header_factory=parse_header))

    try:
        files = _files(parse(content), parse)
        # A forwarded mail may have the same attachment again.
        return list({(each.name, each.content): each for each in files}.values())
    except InvalidMessage:
        raise
    except Exception as error:
        raise InvalidMessage(f"it cannot be parsed ({describe(error)}): have it sent again") from None


def _files(mail: EmailMessage, parse: Callable[[bytes], EmailMessage]) -> Iterator[File]:
    pages = [each.get_payload(decode=True) for each in mail.walk() if each.get_content_type() == "text/html"]
    embedded = {
        id for page in pages if isinstance(page, bytes) for id in re.findall(rb"cid:([^\s\"'>)]+)", page)
    }
    for part in mail.walk():
        if any(isinstance(each, _BROKEN_STRUCTURE) for each in part.defects):
            raise InvalidMessage("it is cut short, or its parts are malformed: have it sent again")
        is_encoded = str(part["content-transfer-encoding"]).strip().lower() == "base64"
        if part.get_content_type() == "message/rfc822" and is_encoded:  # MIME forbids it, yet programs do it.
            yield from _files(parse(base64.b64decode(str(part.get_payload(0)))), parse)
        if part.is_multipart() or not _is_attachment(part, embedded):
            continue
        name, content = _name_of(part), part.get_payload(decode=True)
        if not isinstance(content, bytes) or any(isinstance(each, _BROKEN_CONTENT) for each in part.defects):
            raise InvalidMessage(f"its attachment {name} is damaged: have it sent again")
        if name.lower() == "winmail.dat" or part.get_content_type() == "application/ms-tnef":
            raise InvalidMessage(
                "Outlook has packed its attachments into winmail.dat: have it sent as HTML, not as Rich Text"
            )
        yield File(name, content)


def _is_attachment(part: EmailMessage, embedded: set[bytes]) -> bool:
    """Pictures in the text, pieces of the text, business cards and digital signatures are none."""
    name, id = part.get_filename() or "", str(part["content-id"] or "").strip(" <>")
    if part.get_content_type() in _SIGNATURES or _ACCESSORY.fullmatch(name):
        return False
    is_picture = part.get_content_maintype() == "image" or str(mimetypes.guess_type(name)[0]).startswith(
        "image/"
    )
    if is_picture and id and (not part.is_attachment() or id.encode(errors="replace") in embedded):
        return False
    return part.is_attachment() or bool(name)


def _name_of(part: EmailMessage) -> str:
    """The name without any folder or control character, so that it is safe to join to a path."""
    name = re.split(r"[/\\]", _text(part.get_filename() or ""))[-1]
    name = "".join(each if each.isprintable() else " " for each in name).strip().lstrip(". ")
    name = name.encode()[-_MAX_NAME:].decode(errors="ignore").lstrip(". ")
    return name or f"attachment{mimetypes.guess_extension(part.get_content_type()) or ''}"


def _text(header: str) -> str:
    """The parser passes on bytes that are not ASCII as surrogates."""
    return header.encode(errors="surrogateescape").decode(errors="replace").replace("\0", "")
