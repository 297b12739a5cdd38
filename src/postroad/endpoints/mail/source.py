"""A source that sends the attachments of each mail in an IMAP folder, once and in order.

A message's id comes from its mail, its attachment and its position there. A mail is moved only after all its
messages are stored, so reading it twice adds nothing.
"""

import io
import re
import ssl
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from importlib.util import find_spec
from typing import IO, TYPE_CHECKING, Unpack

from postroad.core.durations import Duration
from postroad.core.errors import DeclarationError, InvalidMessage, MissingExtra
from postroad.core.messages.outgoing import Outgoing
from postroad.endpoints.arrived_file import ArrivedFile, Destination, send_checked
from postroad.endpoints.files import Attachment, digest_of, matches
from postroad.endpoints.mail.parsing import Heading, attachments_of, heading_of
from postroad.endpoints.polling import StoreLock, checked_interval, poll, too_many_crashes
from postroad.endpoints.servers import ServerUrl, scheme_of
from postroad.formats import format_of
from postroad.formats.records import ReadSettings
from postroad.sending import spool
from postroad.sending.intake import Intake
from postroad.telemetry.logs import log

if TYPE_CHECKING:
    from postroad.endpoints.mail.mailbox import Mailbox

MAX_FAILED_FETCHES = 8  # of one mail in a row, while the folder can still be listed
MAX_SIZE = 50_000_000  # above what Gmail and Microsoft 365 deliver by default


class MailSource:
    """Sends the attachments in an IMAP folder as messages, and then moves each mail to an archive folder.

    Add it with `bus.add_source`. If one attachment is refused, the whole mail is one dead letter. Each
    message has the headers `mailfrom`, `mailsubject` and `mailfile`.

    Args:
        url: `imaps://user:password@host/FOLDER`, or `imap://` for STARTTLS. The default folder is `INBOX`.
        message: The message type of each record. A type that extends `Attachment` or `File` gets each
            attachment whole.
        senders: The addresses whose mail is taken. "@example.com" stands for a whole domain.
        password: The password, if it is not in the URL.
        token: Instead of a password, a function that returns an OAuth 2.0 access token for each login.
        pattern: A glob for the attachments to read, such as "*.xlsx". Letter case is ignored.
        to: The channel. By default it is the type's own.
        archive: The IMAP folder for mail that has been read. By default it is `archive` inside the folder.
        every: The time between two polls.
        max_size: The size in bytes of the largest mail to read.
        ssl_context: For a private certificate authority or a client certificate.
        **settings: The fields of `postroad.formats.Settings`, such as `sheet`.

    Attributes:
        name: The source's name in `postroad status` and the logs.

    Raises:
        DeclarationError: `message` is not a declared type, or the URL or an option is invalid.
    """

    def __init__(
        self,
        url: str,
        message: type,
        *,
        senders: str | Iterable[str],
        password: str | None = None,
        token: Callable[[], str] | None = None,
        pattern: str = "*",
        to: str | None = None,
        archive: str | None = None,
        every: Duration = 10,
        max_size: int = MAX_SIZE,
        ssl_context: ssl.SSLContext | None = None,
        **settings: Unpack[ReadSettings],
    ) -> None:
        if scheme_of(url) not in ("imaps", "imap"):
            raise DeclarationError(
                "a mailbox's URL is imaps://user:password@host/FOLDER, or imap:// for STARTTLS"
            )
        address = ServerUrl.parse(url)
        self.name = f"mail {address.server}{address.path or '/INBOX'}"
        password = password or address.password
        if not address.user or bool(password) == bool(token) or (token and not callable(token)):
            raise DeclarationError(
                f"{self.name}: give a user in the URL, and either a password or a function as token="
            )
        if re.search(r"[\x00-\x1f]", f"{address.user}{password}"):
            raise DeclarationError(f"{self.name}: the user or password has a line break: strip it")
        if archive and archive.lower() == (address.path[1:] or "inbox").lower():
            raise DeclarationError(f"{self.name}: use another folder as archive=")
        self._senders = {
            each.strip().lower() for each in ([senders] if isinstance(senders, str) else senders)
        }
        if not self._senders or not all(
            re.fullmatch(r"[^@\s<>,*]*@[^@\s<>,*]+", each) for each in self._senders
        ):
            raise DeclarationError(f'{self.name}: senders= is a list such as ["ann@a.example", "@b.example"]')
        self._destination = Destination(self.name, message, to, settings)
        self._pattern, self._every, self._max_size = pattern, checked_interval(every), max_size
        if find_spec("imap_tools") is None:
            raise MissingExtra("MailSource", "mail")
        from postroad.endpoints.mail.mailbox import Login, Mailbox

        self._open = partial(Mailbox, address, Login(address.user, password, token, ssl_context), archive)

    def serve(self, intake: Intake) -> None:
        """Read the mailbox until the worker stops. Each worker calls this on a thread.

        Args:
            intake: The worker's intake for this source.

        Raises:
            DeclarationError: The bus has another source for the same folder.
        """
        if sum(each.name == self.name for each in getattr(intake.app, "sources", ())) > 1:
            raise DeclarationError(
                f"two sources read {self.name}, and each would refuse the other's mail: have the server sort "
                "it into a folder for each, or take whole attachments and route them in a handler"
            )
        with closing(self._open()) as mailbox:
            read = partial(self._read_mailbox, intake, mailbox, StoreLock(intake, self.name))
            poll(intake, self.name, self._every, read)

    def _read_mailbox(self, intake: Intake, mailbox: "Mailbox", lock: StoreLock) -> None:
        lock.release()
        uids = mailbox.uids()
        intake.is_idle = not uids
        for uid in uids:
            # The lock is taken for each mail, so that its count of crashes is that mail's.
            with lock.acquire() as crashes:
                if crashes is None or intake.stop.is_set():
                    return
                self._read_mail(intake, mailbox, uid, crashes)

    def _read_mail(self, intake: Intake, mailbox: "Mailbox", uid: str, crashes: int) -> None:
        refusal, headers, size = too_many_crashes(crashes), b"", 0
        if mailbox.failed_fetches(uid) >= MAX_FAILED_FETCHES:
            refusal, size = f"the server has failed {MAX_FAILED_FETCHES} times to give it out", int(uid)
        elif found := mailbox.headers(uid):
            headers, size = found
        else:  # Another worker has just read it.
            return
        heading = heading_of(headers)
        described = f'the mail from {heading.sender or "an unclear sender"}, "{heading.subject[:200]}"'
        with spool.new() as checked:
            if not (refusal := refusal or self._refusal(heading, size)):
                if (content := mailbox.content(uid)) is None:
                    return
                refusal = self._check(heading, content, checked, intake)
            if refusal:
                id, error = digest_of(*heading.identity, size), f"{described} is refused whole: {refusal}"
                spool.fill(checked, [self._destination.dead_letter(intake.app.name, id, error, None)])
            sent = send_checked(checked, intake)
        if refusal:
            log.error("%s: %s is refused: %s", self.name, described, refusal)
            mailbox.archive(uid, "refused")
        else:
            sent.log(self.name, described)
            mailbox.archive(uid)

    def _refusal(self, heading: Heading, size: int) -> str | None:
        """Why a mail is not even downloaded."""
        if not self._senders & {heading.sender, f"@{heading.sender.rpartition('@')[2]}"}:
            return "its sender is not listed. To take it, add that to senders=, and move the mail back"
        if heading.is_forged:
            return "the mail server says that it fails DMARC, so its sender may be forged"
        if heading.is_bounce:
            return "it is a bounce or an automatic reply"
        if size > self._max_size:
            return f"it has {size:,} bytes and the limit is {self._max_size:,}: raise max_size="
        return None

    def _check(self, heading: Heading, content: bytes, checked: IO[bytes], intake: Intake) -> str | None:
        """Spool the messages of all the attachments, or return why none of them may be sent."""
        try:
            attached = attachments_of(content)
        except InvalidMessage as error:
            return str(error)
        if not (files := [each for each in attached if matches(each.name, self._pattern)]):
            names = ", ".join(each.name for each in attached[:10])
            return (
                f"no attachment matches {self._pattern}: it has {names}"
                if attached
                else "it has no attachment"
            )
        is_attachment = issubclass(self._destination.declared.cls, Attachment)
        fields = {"sender": heading.sender, "subject": heading.subject} if is_attachment else {}
        reading = ""

        def messages() -> Iterator[Outgoing]:
            nonlocal reading
            for file in files:
                reading = file.name
                headers = {"mailfrom": heading.sender, "mailsubject": heading.subject, "mailfile": file.name}
                stream = io.BytesIO(file.content)
                yield from ArrivedFile(
                    stream, file.name, self._destination, intake, heading.identity, headers
                ).messages(**fields)

        if (refusal := self._destination.check(messages(), checked, intake)) is None:
            return None
        is_other = len(files) > 1 and self._pattern == "*" and not _is_data(reading)
        hint = "\nTo skip such attachments, give a pattern=" if is_other else ""
        return f"{reading}: {refusal}{hint}"


def _is_data(name: str) -> bool:
    try:
        return bool(format_of(name))
    except InvalidMessage:
        return False
