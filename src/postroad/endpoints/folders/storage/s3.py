"""A folder in an S3 bucket, through s3fs.

An object appears whole, but there is no rename. So a move is a copy and a conditional delete, and a file is
published by completing a multipart upload, which can be done only once.
"""

import posixpath
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from mimetypes import guess_type
from typing import IO, Any

import msgspec
from aiohttp import ClientError as TransferError
from botocore import exceptions  # type: ignore[import-untyped]
from fsspec.asyn import sync  # type: ignore[import-untyped]
from s3fs import S3FileSystem  # type: ignore[import-untyped]

from postroad.core.errors import describe
from postroad.core.runs.signals import Reject
from postroad.endpoints.files import digest_of
from postroad.endpoints.folders.storage.protocol import Entry, Folder
from postroad.endpoints.servers import TIMEOUT, ServerRefused, ServerUnavailable

_CHUNK = 1024 * 1024
_MAX_SINGLE_COPY = 5 * 2**30
_RECEIPT = "postroad-receipt"  # the name of the metadata by which a retry recognises its own object
_UPLOAD_LIFETIME = 86400.0  # Seconds. A bucket's lifecycle rule may abort an upload that is older.
_REFUSALS = ("NoSuchBucket", "ExpiredToken", "InvalidToken", "AuthorizationHeaderMalformed")


class _Upload(msgspec.Struct):
    path: str
    id: str
    etag: str
    began_at: float


class S3Folder(Folder):
    quiet_if_closed = 0.0

    def __init__(self, root: str, options: Mapping[str, Any]) -> None:
        super().__init__(f"s3://{root}", root, "s3://")
        # The callers try again by themselves, and meanwhile show the error.
        config = {"connect_timeout": TIMEOUT, "read_timeout": TIMEOUT, "retries": {"total_max_attempts": 2}}
        self._options = {**options, "config_kwargs": config | dict(options.get("config_kwargs", {}))}

    @cached_property
    def _files(self) -> Any:
        files = S3FileSystem(**self._options | {"use_listings_cache": False, "skip_instance_cache": True})
        files.retries = 1
        return files

    @contextmanager
    def _translating(self, path: str) -> Iterator[None]:
        try:
            yield
        except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError):
            raise ServerRefused(
                f"{self.location} has no credentials: set AWS's variables, or give storage_options="
            ) from None
        except TypeError as error:
            raise ServerRefused(f"s3fs does not take these storage_options=: {error}") from None
        except (exceptions.BotoCoreError, TransferError, OSError) as error:
            if not isinstance(error.__cause__, exceptions.ClientError):
                if type(error) in (OSError, FileNotFoundError, PermissionError):  # from the local disk
                    raise
                raise ServerUnavailable(f"cannot reach {self.location}: {describe(error)}") from None
            response = error.__cause__.response
            status, code = response["ResponseMetadata"]["HTTPStatusCode"], response["Error"].get("Code")
            answer = f"S3 answers {code} for {path!r}"
            if status in (401, 403) or code in _REFUSALS:
                raise ServerRefused(f"{answer}: check the bucket, the credentials and their rights") from None
            kind = {404: FileNotFoundError, 409: FileExistsError, 412: FileExistsError}.get(status, OSError)
            raise (ServerUnavailable if status >= 500 else kind)(f"{answer}: {error}") from None

    def _call(self, action: str, path: str, **parameters: object) -> Any:
        bucket, _, key = path.partition("/")
        with self._translating(path):
            return self._files.call_s3(action, Bucket=bucket, Key=key, **parameters)

    def entries(self, folder: str) -> list[Entry]:
        bucket, _, prefix = f"{folder}/".partition("/")
        entries = []
        next_page: dict[str, str] = {}
        while True:
            with self._translating(folder):
                page = self._files.call_s3(
                    "list_objects_v2", Bucket=bucket, Prefix=prefix, Delimiter="/", **next_page
                )
            for each in page.get("CommonPrefixes", ()):
                entries.append(Entry(0, each["Prefix"][len(prefix) : -1], 0, "", "folder"))
            for each in page.get("Contents", ()):
                if name := each["Key"][len(prefix) :]:  # Consoles show a folder by an object of its name.
                    entries.append(_entry(name, each["Size"], each))
            if not page.get("IsTruncated"):
                return entries
            next_page = {"ContinuationToken": page["NextContinuationToken"]}

    def stat(self, path: str) -> Entry | None:
        head = self._head(path)
        return _entry(posixpath.basename(path), head["ContentLength"], head) if head else None

    def _head(self, path: str) -> Any:
        with suppress(FileNotFoundError):
            return self._call("head_object", path)
        return None

    def is_unchanged(self, path: str, entry: Entry) -> bool:
        """Some servers give the time more exactly in a listing than for one object."""
        now = self.stat(path)
        return now is not None and now.version == entry.version

    def has_writer(self, path: str) -> bool:
        return False

    def make_folder(self, path: str) -> None:
        pass

    @contextmanager
    def open(self, path: str) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile() as copy:
            body = self._call("get_object", path)["Body"]
            with self._translating(path):
                sync(self._files.loop, _download, body, copy)
            copy.seek(0)
            yield copy

    def write(self, path: str, content: bytes, is_durable: bool = False) -> None:
        self._call("put_object", path, Body=content)

    def rename(self, source: str, target: str) -> None:
        """A crash may leave both objects. The source then reads the file twice, which adds nothing."""
        if (entry := self.stat(source)) is None:
            raise FileNotFoundError(source)
        if entry.size <= _MAX_SINGLE_COPY:
            bucket, _, key = source.partition("/")
            self._call("copy_object", target, CopySource={"Bucket": bucket, "Key": key})
        else:
            with self._translating(source):
                self._files.cp_file(source, target)
        # A new file with the same name must stay. The first check is for servers that ignore the condition.
        if self.is_unchanged(source, entry):
            with suppress(FileExistsError, FileNotFoundError):
                self._call("delete_object", source, IfMatch=entry.version)

    def remove(self, path: str) -> None:
        self._call("delete_object", path)

    def remove_folder(self, path: str) -> None:
        for entry in self.entries(path):
            self.remove(f"{path}/{entry.name}")

    def remove_if_empty(self, folder: str) -> None:
        pass

    def publish_once(self, receipt: str, name: str, content: bytes) -> None:
        """The receipt records an upload before it is completed. If the upload is gone, it was completed.

        An upload has its name from the start. If another file takes that name, a new upload is recorded under
        the next number. Only one writer can create each record, and only the last one counts.
        """
        mark = digest_of(receipt)
        number = len(self.entries(receipt))
        while True:
            if number and self._complete(receipt, number, mark):
                return
            path = self.free_path(self.root, name)
            media_type = guess_type(name)[0] or "application/octet-stream"
            id = self._call(
                "create_multipart_upload", path, Metadata={_RECEIPT: mark}, ContentType=media_type
            )["UploadId"]
            etag = self._call("upload_part", path, UploadId=id, PartNumber=1, Body=content)["ETag"]
            record = msgspec.json.encode(_Upload(path, id, etag, time.time()))
            number += 1
            with suppress(FileExistsError):  # Another run of this message was first, so its upload counts.
                self._call("put_object", f"{receipt}/{number}", Body=record, IfNoneMatch="*")

    def _complete(self, receipt: str, number: int, mark: str) -> bool:
        """Return whether the file is published, now or earlier. If not, its name is taken."""
        if number > 1:  # A frozen worker could still complete the upload that this one replaces.
            earlier = self._upload(receipt, number - 1)
            with suppress(FileNotFoundError):
                self._call("abort_multipart_upload", earlier.path, UploadId=earlier.id)
            if self._has_mark(earlier.path, mark):
                return True
        upload = self._upload(receipt, number)
        if self._is_open(upload) and not self._head(upload.path):
            parts = {"Parts": [{"PartNumber": 1, "ETag": upload.etag}]}
            with suppress(FileExistsError, FileNotFoundError):
                self._call(
                    "complete_multipart_upload",
                    upload.path,
                    UploadId=upload.id,
                    MultipartUpload=parts,
                    IfNoneMatch="*",
                )
                return True
        # A request whose answer was lost may have completed it, and the object may be collected already.
        if self._has_mark(upload.path, mark):
            return True
        if self._is_open(upload) or self._head(f"{receipt}/{number + 1}"):
            return False
        if time.time() - upload.began_at < _UPLOAD_LIFETIME:
            return True
        raise Reject(
            f"s3://{upload.path} was either collected or never written, as its upload is over a day old: "
            f"discard this, or delete s3://{receipt}/ and retry to write it again"
        )

    def _upload(self, receipt: str, number: int) -> _Upload:
        with self.open(f"{receipt}/{number}") as file:
            return msgspec.json.decode(file.read(), type=_Upload)

    def _is_open(self, upload: _Upload) -> bool:
        with suppress(FileNotFoundError):
            return bool(self._call("list_parts", upload.path, UploadId=upload.id))
        return False

    def _has_mark(self, path: str, mark: str) -> bool:
        metadata = (self._head(path) or {}).get("Metadata", {})
        return any(name.lower() == _RECEIPT and value == mark for name, value in metadata.items())


async def _download(body: Any, copy: IO[bytes]) -> None:
    async with body:
        while chunk := await body.read(_CHUNK):
            copy.write(chunk)


def _entry(name: str, size: int, fields: Mapping[str, Any]) -> Entry:
    return Entry(fields["LastModified"].timestamp(), name, size, fields["ETag"], "file")
