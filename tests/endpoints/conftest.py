import pytest
from servers import Dovecot, MinIO, OpenSSH

from tests.endpoints.partners import InBucket, OnDisk
from tests.support.installed import installed


@pytest.fixture(scope="module")
def openssh():
    with installed(OpenSSH) as server:
        yield server


@pytest.fixture(scope="module")
def minio():
    with installed(MinIO) as server:
        yield server


@pytest.fixture(scope="module")
def dovecot():
    with installed(Dovecot) as server:
        yield server


@pytest.fixture(params=["local", "sftp", "s3"])
def partner(request, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    if request.param == "s3":
        return InBucket(request.getfixturevalue("minio"))
    if request.param == "sftp":
        server = request.getfixturevalue("openssh")
        return OnDisk(server.new_folder(), server)
    (tmp_path / "partner").mkdir()
    return OnDisk(tmp_path / "partner")
