"""The target for parsing mail."""

import base64
from email.message import EmailMessage

from fuzz.target import Target
from postroad import InvalidMessage
from postroad.core import limits
from postroad.endpoints.files import digest_of
from postroad.endpoints.mail.parsing import attachments_of, heading_of


def _read(content: bytes) -> int:
    heading = heading_of(content)
    digest_of(*heading.identity)
    limits.encode_headers({"mailfrom": heading.sender, "mailsubject": heading.subject})
    try:
        files = attachments_of(content)
    except InvalidMessage:
        return 0
    for file in files:
        limits.check_text("name", file.name)
        assert not file.name.startswith(".") and not {"/", "\\"} & set(file.name), file.name
    return len(files)


def _mail() -> EmailMessage:
    mail = EmailMessage()
    mail["From"], mail["Subject"], mail["Message-ID"] = "Änn <ann@acme.example>", "Grüße", "<1@acme.example>"
    mail["Authentication-Results"] = "mx.example; dmarc=pass"
    mail.set_content('<img src="cid:logo">', "html")
    mail.add_related(b"PNG", "image", "png", cid="<logo>")
    mail.add_attachment("Item\nKöln\n", "csv", "latin-1", "quoted-printable", filename="../März.csv")
    return mail


def _seeds() -> list[bytes]:
    forward = _mail()
    forward.add_attachment(_mail())
    encoded = b"Content-Type: message/rfc822\nContent-Transfer-Encoding: base64\n\n"
    return [bytes(_mail()), bytes(forward), encoded + base64.encodebytes(bytes(_mail()))]


MAIL = Target(
    _read,
    _seeds,
    """
    =?utf-8?q? =?utf-16?b? =?unicode_escape?q? ?= \\ud800 =00 filename*0*= name*= utf-7'' charset= x-uuencode
    multipart/digest multipart/report message/delivery-status message/rfc822 From: Return-Path: group:; (((
    """,
)
