"""Chooses the kind of folder for a path or a URL."""

import os
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any
from urllib.parse import unquote

from postroad.core.errors import DeclarationError, MissingExtra
from postroad.endpoints.folders.storage.local import LocalFolder
from postroad.endpoints.folders.storage.protocol import Folder
from postroad.endpoints.servers import ServerUrl, scheme_of


def open_folder(location: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> Folder:
    """Nothing is connected to yet."""
    text = os.fspath(location)
    scheme = scheme_of(text)
    rest = text.partition("://")[2]
    if scheme is None or (scheme == "file" and rest.startswith("/")):
        if options:
            raise DeclarationError("storage_options= are for a URL that starts with sftp:// or s3://")
        return LocalFolder(unquote(rest) if scheme else text)
    if scheme == "sftp":
        if options and options.get("known_hosts", True) in (None, False):
            raise DeclarationError("without known_hosts anyone could pose as the server: name a file of keys")
        if not (find_spec("asyncssh") and find_spec("fsspec")):
            raise MissingExtra("A folder on SFTP", "sftp")
        from postroad.endpoints.folders.storage.sftp import SftpFolder

        return SftpFolder(ServerUrl.parse(text), options or {})
    if scheme == "s3":
        bucket = rest.partition("/")[0]
        if not bucket or ":" in bucket or "@" in bucket:
            raise DeclarationError(
                "write it as s3://bucket/prefix, with any key, secret or endpoint_url in storage_options="
            )
        if find_spec("s3fs") is None:
            raise MissingExtra("A folder on S3", "s3")
        from postroad.endpoints.folders.storage.s3 import S3Folder

        return S3Folder(rest.rstrip("/"), options or {})
    raise DeclarationError(
        f"a folder cannot be at {scheme}://: give a path, sftp://user@host/path or s3://bucket"
    )
