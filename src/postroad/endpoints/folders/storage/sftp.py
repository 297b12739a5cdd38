"""A folder on an SFTP server, through AsyncSSH on fsspec's event loop. It runs no command there.

fsspec's own SFTP file systems do not fit: their rename overwrites, and their requests have no deadline.
"""

import asyncio
import logging
import os
import posixpath
import stat
import tempfile
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple, Self
from urllib.parse import unquote

import asyncssh
from fsspec.asyn import get_loop, sync  # type: ignore[import-untyped]

from postroad.core.errors import describe
from postroad.endpoints.folders.storage.protocol import Entry, Folder
from postroad.endpoints.polling import AFTER_REFUSAL
from postroad.endpoints.servers import TIMEOUT, ServerRefused, ServerUnavailable, ServerUrl

_CHUNK = 1024 * 1024
_REQUEST_TIMEOUT = 3 * TIMEOUT  # The server answers keepalives even while its disk hangs.
_URL_PARTS = {"port": "port", "username": "user", "password": "password"}  # by asyncssh's option
_KNOWN_HOSTS = ("~/.ssh/known_hosts", "/etc/ssh/ssh_known_hosts")
_NETWORK_ERRORS = (asyncssh.DisconnectError, asyncssh.ChannelOpenError, ConnectionError, TimeoutError)
_LOST = (asyncssh.SFTPConnectionLost, asyncssh.SFTPNoConnection, asyncssh.SFTPBadMessage)

if not logging.getLogger("asyncssh").level:  # It logs every connection and channel at the level INFO.
    logging.getLogger("asyncssh").setLevel(logging.WARNING)


def _call(function: Callable[..., Awaitable[Any]], *arguments: object) -> Any:
    async def call() -> Any:
        async with asyncio.timeout(_REQUEST_TIMEOUT):
            return await function(*arguments)

    return sync(get_loop(), call)


class _Connection(NamedTuple):
    ssh: asyncssh.SSHClientConnection
    sftp: asyncssh.SFTPClient

    @classmethod
    async def open(cls, host: str, options: Mapping[str, Any]) -> Self:
        ssh = await asyncssh.connect(host, **options)
        try:
            return cls(ssh, await ssh.start_sftp_client(path_errors="surrogateescape"))
        except BaseException:
            ssh.abort()
            raise

    def close(self) -> None:
        get_loop().call_soon_threadsafe(self.ssh.abort)


class SftpFolder(Folder):
    def __init__(self, url: ServerUrl, options: Mapping[str, Any]) -> None:
        path = unquote(url.path)
        # As in curl, a path is absolute unless it starts with ~, which is the account's home.
        root = f".{path[2:]}" if f"{path}/".startswith("/~/") else path or "/"
        super().__init__(str(url), posixpath.normpath(root), url.server)
        self._url = url
        self._options = options
        self._lock = threading.Lock()
        self._connection: _Connection | None = None
        self._failure: tuple[float, type[ServerUnavailable], str] = (0.0, ServerUnavailable, "")

    def _connect(self) -> _Connection:
        url = self._url
        options = {
            "connect_timeout": TIMEOUT,
            "keepalive_interval": TIMEOUT / 4,
            "keepalive_count_max": 3,
            **{name: getattr(url, part) for name, part in _URL_PARTS.items() if getattr(url, part)},
            **self._options,
        }
        # The user's SSH configuration could otherwise turn the check of the host key off.
        known = [path for path in map(os.path.expanduser, _KNOWN_HOSTS) if os.path.exists(path)]
        given = options.get("known_hosts")
        options["known_hosts"] = (
            os.fspath(given) if isinstance(given, os.PathLike) else given or known or b"#"
        )
        if options.get("password") and "client_keys" not in options:
            # The server may allow fewer attempts than this machine has keys.
            options["client_keys"] = None
        try:
            connection: _Connection = _call(_Connection.open, url.host, options)
        except asyncssh.HostKeyNotVerifiable:
            port = f"-p {options['port']} " if "port" in options else ""
            raise ServerRefused(
                f"the host key of {self.server} is unknown or has changed, so nothing was sent to it: check "
                f"the output of `ssh-keyscan {port}{url.host}` with its owner, and add it to known_hosts"
            ) from None
        except asyncssh.PermissionDenied:
            raise ServerRefused(
                f"{self.server} refuses the login: check the user, and the password or client_keys"
            ) from None
        except (PermissionError, FileNotFoundError, ValueError, TypeError) as error:
            raise ServerRefused(
                f"check storage_options= and the files that they name: {describe(error)}"
            ) from None
        except (OSError, asyncssh.Error) as error:
            raise ServerUnavailable(f"cannot reach {self.server}: {describe(error)}") from None
        return connection

    @contextmanager
    def _connected(self, path: str) -> Iterator[asyncssh.SFTPClient]:
        with self._lock:
            if self._connection is None or self._connection.ssh.is_closed():
                until, kind, text = self._failure
                if time.monotonic() < until:  # Otherwise every waiting message would try to log in.
                    raise kind(text)
                try:
                    self._connection = self._connect()
                except ServerUnavailable as error:
                    pause = AFTER_REFUSAL if isinstance(error, ServerRefused) else 0.2
                    self._failure = time.monotonic() + pause, type(error), str(error)
                    raise
            connection = self._connection
        try:
            yield connection.sftp
        except (*_NETWORK_ERRORS, *_LOST) as error:
            with self._lock:
                if self._connection is connection:
                    self._connection = None
            connection.close()
            raise ServerUnavailable(f"lost the connection to {self.server}: {describe(error)}") from None
        except (asyncssh.SFTPNoSuchFile, asyncssh.SFTPNoSuchPath):
            raise FileNotFoundError(f"{self.server} has no {path!r}") from None
        except asyncssh.SFTPPermissionDenied:
            raise PermissionError(f"{self.server} denies access to {path!r}: ask its owner for it") from None
        except asyncssh.SFTPError as error:
            raise OSError(f"{self.server} fails on {path!r}, perhaps as it is full: {error.reason}") from None

    @contextmanager
    def _opened(self, path: str, mode: str) -> Iterator[asyncssh.SFTPClientFile]:
        with self._connected(path) as sftp:
            file = _call(sftp.open, path, mode)
            try:
                yield file
            except TimeoutError:
                raise  # Closing would wait as long again.
            except BaseException:
                with suppress(asyncssh.Error, OSError):
                    _call(file.close)
                raise
            _call(file.close)

    def entries(self, folder: str) -> list[Entry]:
        with suppress(FileNotFoundError), self._connected(folder) as sftp:
            found = _call(sftp.readdir, folder)
            return [_entry(each.filename, each.attrs) for each in found if each.filename not in (".", "..")]
        return []

    def stat(self, path: str) -> Entry | None:
        with suppress(FileNotFoundError), self._connected(path) as sftp:
            return _entry(posixpath.basename(path), _call(sftp.lstat, path))
        return None

    def has_writer(self, path: str) -> bool | None:
        with self._opened(path, "rb"):  # A file that may not be read must not be claimed.
            return None

    def make_folder(self, path: str) -> None:
        """Parents come second, since an account often may not look at those above its own folder."""
        if self.stat(path):
            return
        if path == self.root:  # The partner would never look into a folder with a mistyped name.
            raise ServerRefused(f"{self.server} has no folder {path!r}: check the URL, or create the folder")
        self.make_folder(posixpath.dirname(path) or ".")
        try:
            with self._connected(path) as sftp:
                _call(sftp.mkdir, path)
        except OSError:
            if not self.stat(path):
                raise

    @contextmanager
    def open(self, path: str) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile() as copy:
            with self._opened(path, "rb") as file:
                while chunk := _call(file.read, _CHUNK):
                    copy.write(chunk)
            copy.seek(0)
            yield copy

    def write(self, path: str, content: bytes, is_durable: bool = False) -> None:
        with self._opened(path, "wb") as file:
            for start in range(0, len(content), _CHUNK):
                _call(file.write, content[start : start + _CHUNK])
            if is_durable:
                with suppress(asyncssh.SFTPOpUnsupported):
                    _call(file.fsync)

    def rename(self, source: str, target: str) -> None:
        try:
            with self._connected(source) as sftp:
                _call(sftp.rename, source, target)
        except (ServerUnavailable, FileNotFoundError):
            raise
        except OSError:  # The protocol has one error code for every other failure.
            if self.stat(target):
                raise FileExistsError(target) from None
            raise

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError), self._connected(path) as sftp:
            _call(sftp.remove, path)

    def remove_folder(self, path: str) -> None:
        with suppress(FileNotFoundError), self._connected(path) as sftp:
            _call(sftp.rmtree, path)

    def remove_if_empty(self, folder: str) -> None:
        with suppress(OSError), self._connected(folder) as sftp:
            _call(sftp.rmdir, folder)

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()


def _entry(name: str, attributes: asyncssh.SFTPAttrs) -> Entry:
    mode = attributes.permissions or 0
    return Entry(
        attributes.mtime or 0,
        name,
        attributes.size or 0,
        "",
        "file" if stat.S_ISREG(mode) else "folder" if stat.S_ISDIR(mode) else "other",
    )
