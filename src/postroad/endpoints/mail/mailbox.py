"""An IMAP folder over TLS, through imap-tools."""

import imaplib
import re
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple
from urllib.parse import unquote

from imap_tools import (
    BaseMailBox,
    ImapToolsError,
    MailBox,
    MailboxCopyError,
    MailboxFolderCreateError,
    MailboxLoginError,
    MailboxMoveError,
    MailBoxStartTls,
)

from postroad.core.errors import describe
from postroad.endpoints.servers import TIMEOUT, ServerRefused, ServerUnavailable, ServerUrl

_MAX_HEADERS = 256 * 1024


class Login(NamedTuple):
    user: str
    password: str | None
    token: Callable[[], str] | None
    tls: ssl.SSLContext | None


class Mailbox:
    """For one thread. It connects at its first use, and again after any error."""

    def __init__(self, url: ServerUrl, login: Login, archive: str | None) -> None:
        self._url = url
        self._login = login
        self._folder = unquote(url.path.removeprefix("/")) or "INBOX"
        self._archive = archive or f"{self._folder}/archive"
        self._delimiter = "/"
        self._connection: BaseMailBox | None = None
        self._failures = "", 0  # a mail, and how often in a row it could not be fetched

    def _connect(self) -> BaseMailBox:
        url = self._url
        kind, port = (MailBox, 993) if url.scheme == "imaps" else (MailBoxStartTls, 143)
        # Without a context, imaplib would accept any certificate.
        tls = self._login.tls or ssl.create_default_context()
        box = self._connection = kind(url.host, url.port or port, timeout=TIMEOUT, ssl_context=tls)
        self._log_in(box)
        # Servers name most of what they can do, such as MOVE, only after the login.
        box.client.capabilities = tuple(box.client.capability()[1][-1].decode().upper().split())
        self._delimiter = box.folder.list("", "INBOX")[0].delim or "/"
        try:
            box.folder.set(self._on_server(self._folder))
        except ImapToolsError:
            raise ServerRefused(
                f"{url.server} has no folder {self._folder!r}: create it, or name another"
            ) from None
        return box

    def _log_in(self, box: BaseMailBox) -> None:
        user, password, get_token, _ = self._login
        try:
            token = get_token and get_token()
        except Exception as error:  # Its text may quote a client secret.
            raise ServerUnavailable(f"the function in token= raised {type(error).__name__}") from None
        try:
            if token:
                box.xoauth2(user, token, None)
            elif f"{user}{password}".isascii():
                box.login(user, password or "", None)
            else:
                box.login_utf8(user, password or "", None)
        except imaplib.IMAP4.abort:
            raise
        except (MailboxLoginError, imaplib.IMAP4.error) as error:
            if "[UNAVAILABLE]" in str(error):
                raise ServerUnavailable(f"{self._url.server} cannot check the login at the moment") from None
            raise ServerRefused(
                f"{self._url.server} refuses the login: check the user and the password or token"
            ) from None

    def _on_server(self, folder: str) -> str:
        return folder.replace("/", self._delimiter)

    @contextmanager
    def _connected(self) -> Iterator[BaseMailBox]:
        try:
            box = self._connection or self._connect()
            # imaplib keeps every notice from the server until someone asks for it.
            box.client.untagged_responses.clear()
            yield box
        except (OSError, imaplib.IMAP4.error, ImapToolsError) as error:
            self.close()
            if isinstance(error, ServerUnavailable):
                raise
            if isinstance(error, ssl.SSLCertVerificationError):
                raise ServerRefused(
                    f"the certificate of {self._url.server} is not trusted ({error.verify_message}): "
                    "check the host's name, or give its authority in ssl_context="
                ) from None
            raise ServerUnavailable(f"cannot use {self._url.server}: {describe(error)}") from None

    def uids(self) -> list[str]:
        """The mails in the folder, oldest first."""
        with self._connected() as box:
            box.client.noop()  # Some servers show new mail only after this.
            return sorted(box.uids("UNDELETED", charset=None), key=int)

    def failed_fetches(self, uid: str) -> int:
        return self._failures[1] if self._failures[0] == uid else 0

    @contextmanager
    def _fetching(self, uid: str) -> Iterator[BaseMailBox]:
        try:
            with self._connected() as box:
                yield box
        except ServerUnavailable:
            self._failures = uid, self.failed_fetches(uid) + 1
            raise

    def headers(self, uid: str) -> tuple[bytes, int] | None:
        """A mail's headers and its whole size, or None if it is gone."""
        with self._fetching(uid) as box:
            box.client.noop()  # Until then a mail that another worker has moved seems to be there, but empty.
            if uid not in box.uids(f"UID {uid} UNDELETED", charset=None):
                return None
            response, headers = _fetch(box, uid, f"(RFC822.SIZE BODY.PEEK[HEADER]<0.{_MAX_HEADERS}>)")
        size = re.search(rb"RFC822\.SIZE (\d+)", response)
        return (headers or b"", int(size[1])) if size else None

    def content(self, uid: str) -> bytes | None:
        with self._fetching(uid) as box:
            return _fetch(box, uid, "(BODY.PEEK[])")[1]

    def archive(self, uid: str, *inside: str) -> None:
        folder = self._on_server("/".join([self._archive, *inside]))
        with self._connected() as box:
            try:
                box.move(uid, folder)
            except (MailboxMoveError, MailboxCopyError):
                with suppress(MailboxFolderCreateError):  # The second move's error tells more.
                    box.folder.create(folder)
                    box.folder.subscribe(folder, True)  # Mail programs show only such folders.
                box.move(uid, folder)

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with suppress(OSError):
                connection.client.shutdown()


def _fetch(box: BaseMailBox, uid: str, items: str) -> tuple[bytes, bytes | None]:
    """The server's response, and the content in it. imap-tools would parse a mail that is too large, too."""
    status, answer = box.client.uid("FETCH", uid, items)
    if status != "OK":
        raise ServerUnavailable(f"the server cannot give mail {uid} now: {answer}")
    response = b" ".join(each[0] if isinstance(each, tuple) else each or b"" for each in answer)
    return response, next((each[1] for each in answer if isinstance(each, tuple)), None)
