"""A partner's side of a folder, wherever that is."""

import json
import os
import threading
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import botocore.session

from postroad.sending.intake import Intake
from tests.support.waiting import eventually


class OnDisk:
    """With a `server`, Postroad reaches the folder by SFTP."""

    def __init__(self, folder, server=None):
        self.folder, self.server = folder, server
        self.url = f"{server.url}{folder}" if server else str(folder)
        self.options = server.options if server else {}

    def through(self, proxy):
        return proxy.url_for(self.url), self.options

    def drop(self, name, content):
        draft = self.folder / ".draft"
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        draft.chmod(0o666)
        draft.rename(self.folder / name)

    def files(self, inside=""):
        found = {}
        for path in (self.folder / inside).glob("[!.]*"):
            with suppress(FileNotFoundError, IsADirectoryError):
                found[path.name] = path.read_bytes()
        return found

    def remove(self, name):
        (self.folder / name).unlink()

    def hidden(self, inside):
        return [path for path in self.folder.glob(f".postroad/{inside}*/**/*") if path.is_file()]

    def age_hidden(self):
        for path in self.folder.glob(".postroad/**/*"):
            os.utime(path, (0, 0))


class InBucket:
    def __init__(self, server):
        self.server, self.bucket, self.options = server, f"b{uuid.uuid4().hex}", server.options
        self.url = f"s3://{self.bucket}/partner/files"
        key, secret, endpoint = self.options.values()
        self.s3 = botocore.session.Session().create_client(
            "s3", "us-east-1", endpoint_url=endpoint, aws_access_key_id=key, aws_secret_access_key=secret
        )
        self.s3.create_bucket(Bucket=self.bucket)

    def through(self, proxy):
        return self.url, self.options | {"endpoint_url": proxy.url}

    def drop(self, name, content):
        self.s3.put_object(Bucket=self.bucket, Key=f"partner/files/{name}", Body=content)

    def _keys(self, prefix, **options):
        listed = self.s3.list_objects_v2(Bucket=self.bucket, Prefix=f"partner/files/{prefix}", **options)
        return [each["Key"] for each in listed.get("Contents", ())]

    def files(self, inside=""):
        found = {}
        for key in self._keys(f"{inside}/" if inside else "", Delimiter="/"):
            with suppress(self.s3.exceptions.NoSuchKey):
                found[Path(key).name] = self.s3.get_object(Bucket=self.bucket, Key=key)["Body"].read()
        return found

    def remove(self, name):
        self.s3.delete_object(Bucket=self.bucket, Key=f"partner/files/{name}")

    def hidden(self, inside):
        return self._keys(f".postroad/{inside}")


def collect(partner):
    """Take the files away, as a partner does."""
    taken = partner.files()
    for name in taken:
        partner.remove(name)
    return list(taken.items())


@contextmanager
def serving(bus, source, accept=None):
    """Run a source on a thread, as a worker does. `accept` wraps the storing of each chunk."""
    intake = Intake(bus.application(), 1, source.name, threading.Event(), lambda: None)
    if accept:
        intake.accept = lambda chunk, real=intake.accept: accept(real, chunk)
    thread = threading.Thread(target=source.serve, args=[intake])
    thread.start()
    try:
        yield intake
    finally:
        intake.stop.set()
        thread.join()


def read_all(bus, source, accept=None):
    with serving(bus, source, accept) as intake:
        eventually(lambda: intake.is_idle or intake.refusal)
        assert intake.refusal is None, intake.refusal


def sent(test):
    rows = test.execute(
        "select body from postroad_message m where not exists "
        "(select 1 from postroad_delivery where message = m.seq and state = 'dead') order by seq"
    )
    return [tuple(json.loads(body).values()) for (body,) in rows]


def problems(test):
    return [problem for (problem,) in test.execute("select problem from postroad_health") if problem]
