import base64
import io
import logging
from dataclasses import dataclass
from email.message import EmailMessage

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from servers import Proxy
from servers.imap import PASSWORD

from postroad import Bus, DeclarationError, Envelope, InvalidMessage, StoreUnavailable, command, document
from postroad.endpoints import Attachment, MailSource
from postroad.endpoints.files import digest_of
from postroad.endpoints.mail import source as mail_source
from postroad.endpoints.mail.mailbox import Mailbox
from postroad.endpoints.mail.parsing import attachments_of, heading_of
from postroad.endpoints.polling import MAX_CRASHES
from postroad.testing import Harness
from tests.endpoints.mails import Account, mail
from tests.endpoints.partners import problems, read_all, sent, serving
from tests.support.waiting import eventually

GOOD = ("lines.csv", "item,quantity\na,1\n")


@command("mail.line", key="item")
@dataclass
class Line:
    item: str
    quantity: int


@document("mail.file")
@dataclass
class Mailed(Attachment):
    pass


class Office(Account):
    def source(self, message=Line, url=None, **options):
        defaults = {"senders": ["Ann@Supplier.example", "@trusted.example"], "ssl_context": self.tls}
        return MailSource(url or self.url, message, every=0.05, **defaults | options)

    def read(self, *mails, **options):
        self.deliver(*mails)
        read_all(self.bus, self.source(**options))
        return sent(self.test)


@pytest.fixture
def office(dovecot):
    office = Office(dovecot)
    office.bus, office.seen = Bus("office"), []

    @office.bus.handler(on=["mail.line", "mail.file"])
    def see(envelope: Envelope) -> None:
        office.seen.append(envelope)

    with Harness(office.bus) as office.test, office.client:
        yield office


def workbook(*rows):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(content)
    return content.getvalue()


def test_the_records_of_each_attachment_come_in_order_with_the_mails_headers(office):
    excel = ("Bestätigung.xlsx", workbook(["Week 5"], ["Item", "Quantity"], ["007", 2]))
    first = mail(GOOD, excel, subject="Bestätigung\u00a0für PO-1")
    first.get_body().add_related(
        b"logo", "image", "png", cid="<logo>", filename="logo.png", disposition="inline"
    )
    first.add_attachment(b"signed", "application", "pkcs7-signature", filename="smime.p7s")
    assert office.read(first, mail(GOOD, sender="bob@TRUSTED.example")) == [("a", 1), ("007", 2), ("a", 1)]
    office.test.drain()
    assert next(each.headers for each in office.seen if each.key == "007") == {
        "mailfrom": "ann@supplier.example",
        "mailsubject": "Bestätigung für PO-1",
        "mailfile": "Bestätigung.xlsx",
    }
    assert (office.count(), office.count("INBOX.archive"), office.test.dead) == (0, 2, [])


def test_an_attachment_can_go_whole_and_its_name_has_no_folder(office):
    forwarded = mail(subject="Fwd")
    forwarded.add_attachment(mail(("inner.pdf", b"3"), sender="else@where.example"))
    office.read(
        mail(("../../etc/a.pdf", b"\xff"), ("C:\\x\\.b.pdf", b"2"), ("..", b"")), forwarded, message=Mailed
    )
    assert [(each.name, each.content, each.sender, each.subject) for each in office.test.sent(Mailed)] == [
        ("a.pdf", b"\xff", "ann@supplier.example", "Order"),
        ("b.pdf", b"2", "ann@supplier.example", "Order"),
        ("attachment.bin", b"", "ann@supplier.example", "Order"),
        ("inner.pdf", b"3", "ann@supplier.example", "Fwd"),
    ]


@pytest.mark.parametrize("has_id", [True, False])
def test_a_mail_that_comes_again_adds_nothing(office, has_id):
    twins = mail(GOOD, GOOD, Date="Mon, 07 Jan 2030 10:00:00 +0000")
    if not has_id:
        del twins["Message-ID"]
    assert office.read(twins, b"Received: by another relay\n" + bytes(twins)) == [("a", 1)]
    assert office.test.dead == []


def test_one_bad_attachment_refuses_the_mail_so_that_its_correction_doubles_nothing(office):
    assert office.read(mail(GOOD, ("more.csv", "item,quantity\nb,x\n"))) == []
    [dead] = office.test.dead
    assert all(part in dead.error for part in ("ann@supplier.example", "Order", "more.csv", "row 2"))
    assert office.read(mail(GOOD, ("more.csv", "item,quantity\nb,2\n"))) == [("a", 1), ("b", 2)]


def test_a_pattern_chooses_among_the_attachments(office):
    both = mail(("terms.pdf", b"%PDF\xff"), GOOD)
    assert office.read(both) == [] and "pattern=" in office.test.dead[0].error
    assert office.read(both, mail(("terms.pdf", b"")), pattern="*.CSV") == [("a", 1)]
    assert "it has terms.pdf" in office.test.dead[1].error


def nested(levels):
    opening = "".join(f"Content-Type: multipart/mixed; boundary=b{n}\n\n--b{n}\n" for n in range(levels))
    return f"From: ann@supplier.example\n{opening}".encode()


REFUSED = {
    "unlisted": (mail(GOOD, sender="eve@elsewhere.example"), "eve@elsewhere.example"),
    "display name": (mail(GOOD, sender='"ann@supplier.example" <eve@x.example>'), "not listed"),
    "lookalike": (mail(GOOD, sender="eve@untrusted.example"), "not listed"),
    "two senders": (mail(GOOD, sender="ann@supplier.example, eve@x.example"), "an unclear sender"),
    "two headers": (b"From: ann@supplier.example\n" + bytes(mail(GOOD, sender="eve@x.example")), "unclear"),
    "forged": (mail(GOOD, Authentication_Results="mx.shop.example; dmarc=fail"), "DMARC"),
    "no attachment": (mail(), "no attachment"),
    "too large": (mail(("a.csv", bytes(400_000))), "max_size="),
    "cut short": (bytes(mail(("a.csv", "item,quantity\n" + "a,1\n" * 300)))[:-400], "cut short"),
    "damaged": (bytes(mail(GOOD)).replace(b"aXRlbS", b"aX*lbS"), "damaged"),
    "no mail": (b"\xff\xfe no mail at all", "an unclear sender"),
    "poison header": (b"From: ann@supplier.example\nContent-Type: text/plain; name*\n\n", "cannot be parsed"),
    "bounce": (bytes(mail(GOOD)).replace(b"multipart/mixed", b"multipart/report"), "a bounce"),
    "rich text": (mail(GOOD, ("winmail.dat", b"x")), "Rich Text"),
    "too deep": (nested(3000), "levels"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_mail_that_cannot_be_taken_is_one_dead_letter_and_the_next_is_read(office, case):
    refused, told = REFUSED[case]
    assert office.read(refused, refused, mail(GOOD), max_size=500_000) == [("a", 1)]
    [dead] = office.test.dead
    assert dead.reason == "invalid" and told in dead.error
    assert (office.count(), office.count("INBOX.archive.refused")) == (0, 2)


def test_a_mail_stays_until_its_messages_are_committed(office):
    tries = []

    def accept(real, chunk):
        tries.append(chunk)
        raise StoreUnavailable("away")

    office.deliver(mail(GOOD))
    with serving(office.bus, office.source(), accept):
        eventually(lambda: len(tries) > 1)
    assert (office.count(), office.read(), office.count()) == (1, [("a", 1)], 0)


def test_a_mail_that_keeps_killing_its_reader_is_refused(office):
    for worker in range(2, 2 + MAX_CRASHES):  # None of them is registered, so each counts as dead.
        office.bus.store.source_locks.acquire(digest_of(office.source().name), worker)
    assert office.read(mail(GOOD), mail(GOOD)) == [("a", 1)] and "died" in office.test.dead[0].error


def test_other_folders_starttls_and_a_token(office):
    office.client.create('"Eing&AOQ-nge.New orders"')
    office.deliver(mail(GOOD), folder='"Eing&AOQ-nge.New orders"')
    url = f"imap://{office.user}@127.0.0.1:{office.server.starttls_port}/Eingänge/New orders"
    assert office.read(url=url, token=lambda: PASSWORD, archive="Done") == [("a", 1)]
    assert office.count("Done") == 1


@pytest.mark.parametrize("told", ["refuses the login", "not trusted", "has no folder", "raised KeyError"])
def test_what_keeps_it_from_reading_shows_without_the_password(office, caplog, told):
    caplog.set_level(logging.DEBUG)
    options = {
        "refuses the login": {"password": "s3cret-but-wrong"},
        "not trusted": {"ssl_context": None},
        "has no folder": {"url": f"{office.url}/Missing"},
        "raised KeyError": {"url": office.server.url.replace("//", "//ann@"), "token": lambda: {}["s3cret"]},
    }[told]
    with serving(office.bus, source := office.source(**options)):
        [problem] = eventually(lambda: problems(office.test))
    assert told in problem and "s3cret" not in problem + source.name + caplog.text


def test_an_outage_shows_until_it_ends(office):
    with Proxy(office.server) as proxy, serving(office.bus, office.source(url=proxy.url_for(office.url))):
        proxy.cut(new=True)
        assert "cannot use imaps://" in eventually(lambda: problems(office.test))[0]
        office.deliver(mail(GOOD))
        proxy.restore()
        eventually(lambda: sent(office.test) and not problems(office.test))


def test_two_sources_cannot_share_a_folder(office):
    bus = Bus("both")
    bus.add_source(office.source())
    bus.add_source(source := office.source(Mailed))
    with Harness(bus), pytest.raises(DeclarationError, match="two sources"):
        source.serve(type("Intake", (), {"app": bus.application()}))


@pytest.mark.parametrize(
    ("url", "options"),
    [
        ("pop3://ann:s3cret@127.0.0.1", {}),
        ("imaps://ann@127.0.0.1", {}),
        ("imaps://ann:s3cret/@127.0.0.1", {}),
        ("imaps://ann@127.0.0.1", {"password": "s3cret\n"}),
        ("imaps://ann@127.0.0.1", {"token": "s3cret"}),
        ("imaps://ann:s3cret@127.0.0.1", {"senders": []}),
        ("imaps://ann:s3cret@127.0.0.1", {"senders": ["supplier.example"]}),
        ("imaps://ann:s3cret@127.0.0.1", {"archive": "inbox"}),
    ],
)
def test_bad_options_are_refused(url, options):
    with pytest.raises(DeclarationError) as caught:
        MailSource(url, Line, **{"senders": "a@b.example"} | options)
    assert "s3cret" not in str(caught.value)


@given(st.text(max_size=300) | st.text("./\\\0 a\n", max_size=12))
def test_any_attachments_name_is_one_visible_step(name):
    message = EmailMessage()
    encoded = "".join(f"%{byte:02X}" for byte in name.encode())
    [file] = attachments_of(
        f"Content-Disposition: attachment; filename*=utf-8''{encoded}\n{message}".encode()
    )
    assert file.name.isprintable() and file.name[0] != "." and not {"/", "\\"} & set(file.name)


WHOLE = bytes(mail(GOOD, ("ü.pdf", b"\xff"), subject="Grüße"))


@given(st.integers(0, len(WHOLE)), st.integers(0, 20), st.binary(max_size=8) | st.sampled_from([b'"', b"<"]))
def test_any_damage_gives_files_or_a_refusal(place, length, inserted):
    damaged = WHOLE[:place] + inserted + WHOLE[place + length :]
    heading = heading_of(damaged)
    assert "\0" not in (heading.sender + heading.subject).encode().decode()
    try:
        assert len(attachments_of(damaged)) <= 2
    except InvalidMessage as error:
        assert "sent again" in str(error)


def test_a_mail_that_would_take_minutes_to_parse_is_refused():
    parts = "".join(f"--b\nContent-Type: a/{number}{'x' * 2000}\n\n" for number in range(300))
    with pytest.raises(InvalidMessage, match="headers are too long"):
        attachments_of(f"Content-Type: multipart/mixed; boundary=b\n\n{parts}--b--".encode())
    with pytest.raises(InvalidMessage, match="5,000,000 lines"):
        attachments_of(nested(19) + b"\r" * 5_000_000)


def test_what_mail_programs_add_is_no_attachment():
    message = mail(("ATT00001.htm", "<p>"), ("Ann.vcf", "BEGIN:VCARD"))
    message.add_attachment('<img src="cid:logo@x">', "html", disposition="inline")
    message.add_attachment(b"png", "application", "octet-stream", filename="logo.png", cid="<logo@x>")
    message.add_attachment(b"jpg", "image", "jpeg", filename="scan.jpg", cid="<scan@x>")
    forwarded = base64.encodebytes(bytes(mail(GOOD))).decode()
    encoded = f"Content-Type: message/rfc822\nContent-Transfer-Encoding: base64\n\n{forwarded}"
    assert [each.name for each in attachments_of(bytes(message))] == ["scan.jpg"]
    assert [each.name for each in attachments_of(encoded.encode())] == ["lines.csv"]


def test_a_mail_that_the_server_cannot_give_out_blocks_no_other(office, monkeypatch):
    monkeypatch.setattr(mail_source, "MAX_FAILED_FETCHES", 2)
    office.deliver(mail(("other.csv", "x")))
    [stored] = (office.server.folder / "mail" / office.user).glob("[cn][ue][rw]/*")
    stored.chmod(0)
    assert office.read(mail(GOOD)) == [("a", 1)] and "to give it out" in office.test.dead[0].error


def test_a_mail_that_another_worker_has_just_read_is_no_dead_letter(office, monkeypatch):
    def list_then_lose(mailbox, real=Mailbox.uids):
        if uids := real(mailbox):
            office.client.create("Elsewhere")
            office.client.select()
            office.client.uid("MOVE", uids[0], "Elsewhere")
        return uids

    monkeypatch.setattr(Mailbox, "uids", list_then_lose)
    assert office.read(mail(GOOD)) == office.test.dead == []
