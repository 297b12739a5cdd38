"""A folder on an SFTP server, through sshfs. It runs no command there, so the account needs no shell."""

import logging
import os
import posixpath
import shutil
import stat
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple
from urllib.parse import unquote

import asyncssh
from fsspec.asyn import sync  # type: ignore[import-untyped]
from sshfs import SSHFileSystem  # type: ignore[import-untyped]

from postroad.core.errors import describe
from postroad.endpoints.folders.storage.protocol import Entry, Folder
from postroad.endpoints.polling import AFTER_REFUSAL
from postroad.endpoints.servers import TIMEOUT, ServerRefused, ServerUnavailable, ServerUrl

_CHUNK = 4 * 1024 * 1024
_URL_PARTS = {"port": "port", "username": "user", "password": "password"}  # by asyncssh's option
_KNOWN_HOSTS = ("~/.ssh/known_hosts", "/etc/ssh/ssh_known_hosts")
_NETWORK_ERRORS = (asyncssh.DisconnectError, asyncssh.ChannelOpenError, ConnectionError, TimeoutError)
_LOST = (asyncssh.SFTPConnectionLost, asyncssh.SFTPNoConnection, asyncssh.SFTPBadMessage)

if not logging.getLogger("asyncssh").level:  # It logs every connection and channel at the level INFO.
    logging.getLogger("asyncssh").setLevel(logging.WARNING)


class _Connection(NamedTuple):
    files: Any
    # For what sshfs does differently: its rename overwrites, and its stat follows links.
    channel: asyncssh.SFTPClient

    def call(self, function: Any, *arguments: object) -> Any:
        async def call() -> Any:
            return await function(*arguments)

        return sync(self.files.loop, call)

    def close(self) -> None:
        self.files.loop.call_soon_threadsafe(self.files.client.abort)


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
        # sshfs would otherwise accept any host key.
        known = [path for path in map(os.path.expanduser, _KNOWN_HOSTS) if os.path.exists(path)]
        given = options.get("known_hosts")
        options["known_hosts"] = (
            os.fspath(given) if isinstance(given, os.PathLike) else given or known or b"#"
        )
        if options.get("password") and "client_keys" not in options:
            # The server may allow fewer attempts than this machine has keys.
            options["client_keys"] = None
        try:
            files = SSHFileSystem(url.host, skip_instance_cache=True, **options)
            channel = sync(files.loop, _start_channel, files.client)
        except asyncssh.HostKeyNotVerifiable:
            port = f"-p {options['port']} " if "port" in options else ""
            raise ServerRefused(
                f"the host key of {self.server} is unknown or has changed, so nothing was sent to it: check "
                f"the output of `ssh-keyscan {port}{url.host}` with its owner, and add it to known_hosts"
            ) from None
        except (PermissionError, FileNotFoundError, ValueError, TypeError) as error:
            if isinstance(error.__cause__, asyncssh.PermissionDenied):
                raise ServerRefused(
                    f"{self.server} refuses the login: check the user, and the password or client_keys"
                ) from None
            raise ServerRefused(
                f"check storage_options= and the files that they name: {describe(error)}"
            ) from None
        except (OSError, asyncssh.Error) as error:
            raise ServerUnavailable(f"cannot reach {self.server}: {describe(error)}") from None
        return _Connection(files, channel)

    @contextmanager
    def _connected(self, path: str) -> Iterator[_Connection]:
        with self._lock:
            if self._connection is None or self._connection.files.client.is_closed():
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
            yield connection
        except (*_NETWORK_ERRORS, *_LOST) as error:
            with self._lock:
                if self._connection is connection:
                    self._connection = None
            connection.close()
            raise ServerUnavailable(f"lost the connection to {self.server}: {describe(error)}") from None
        except (FileNotFoundError, asyncssh.SFTPNoSuchFile, asyncssh.SFTPNoSuchPath):
            raise FileNotFoundError(f"{self.server} has no {path!r}") from None
        except (PermissionError, asyncssh.SFTPPermissionDenied):
            raise PermissionError(f"{self.server} denies access to {path!r}: ask its owner for it") from None
        except asyncssh.SFTPError as error:
            raise OSError(f"{self.server} fails on {path!r}, perhaps as it is full: {error.reason}") from None

    def entries(self, folder: str) -> list[Entry]:
        with suppress(FileNotFoundError), self._connected(folder) as connection:
            found = connection.call(connection.channel.readdir, folder)
            return [_entry(each.filename, each.attrs) for each in found if each.filename not in (".", "..")]
        return []

    def stat(self, path: str) -> Entry | None:
        with suppress(FileNotFoundError), self._connected(path) as connection:
            return _entry(posixpath.basename(path), connection.call(connection.channel.lstat, path))
        return None

    def has_writer(self, path: str) -> bool | None:
        with self._connected(path) as connection:
            connection.files.open(path, "rb").close()  # A file that may not be read must not be claimed.
        return None

    def make_folder(self, path: str) -> None:
        """Parents come second, since an account often may not look at those above its own folder."""
        if self.stat(path):
            return
        self.make_folder(posixpath.dirname(path) or ".")
        try:
            with self._connected(path) as connection:
                connection.call(connection.channel.mkdir, path)
        except OSError:
            if not self.stat(path):
                raise

    @contextmanager
    def open(self, path: str) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile() as copy:
            with self._connected(path) as connection, connection.files.open(path, "rb") as file:
                shutil.copyfileobj(file, copy, _CHUNK)
            copy.seek(0)
            yield copy

    def read(self, path: str) -> bytes | None:
        with suppress(FileNotFoundError), self._connected(path) as connection:
            content: bytes = connection.files.cat_file(path)
            return content
        return None

    def write(self, path: str, content: bytes, is_durable: bool = False) -> None:
        with self._connected(path) as connection, connection.files.open(path, "wb") as file:
            file.write(content)
            if is_durable:
                with suppress(asyncssh.SFTPOpUnsupported):
                    file.fsync()

    def rename(self, source: str, target: str) -> None:
        try:
            with self._connected(source) as connection:
                connection.call(connection.channel.rename, source, target)
        except (ServerUnavailable, FileNotFoundError):
            raise
        except OSError:  # The protocol has one error code for every other failure.
            if self.stat(target):
                raise FileExistsError(target) from None
            raise

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError), self._connected(path) as connection:
            connection.files.rm_file(path)

    def remove_folder(self, path: str) -> None:
        with suppress(FileNotFoundError), self._connected(path) as connection:
            connection.call(connection.channel.rmtree, path)

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()


async def _start_channel(client: asyncssh.SSHClientConnection) -> asyncssh.SFTPClient:
    return await client.start_sftp_client(path_errors="surrogateescape")


def _entry(name: str, attributes: asyncssh.SFTPAttrs) -> Entry:
    mode = attributes.permissions or 0
    return Entry(
        attributes.mtime or 0,
        name,
        attributes.size or 0,
        "",
        "file" if stat.S_ISREG(mode) else "folder" if stat.S_ISDIR(mode) else "other",
    )
