"""These tests reach only servers on loopback, with dummy credentials."""

from contextlib import ExitStack, closing

import boto3
import pytest
from servers import ElasticMQ, MotoSns
from servers.sqs import REGION

pytest.register_assert_rewrite("postroad.brokers.conformance")

from postroad.brokers import open_transport  # noqa: E402
from postroad.brokers.conformance import Rig  # noqa: E402
from tests.brokers.services import namespace  # noqa: E402
from tests.support.installed import installed  # noqa: E402


@pytest.fixture(autouse=True)
def no_metadata_service(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture(autouse=True)
def preloaded_client(monkeypatch):
    monkeypatch.setenv("POSTROAD_TEST_PRELOAD", "botocore.session")


@pytest.fixture(scope="session")
def aws():
    with installed(ElasticMQ) as queues, installed(MotoSns, queues) as topics:
        yield topics


@pytest.fixture
def ns():
    return namespace()


@pytest.fixture
def url(aws, ns):
    """Each test has a topic of its own."""
    return f"{aws.url}&prefix={ns}&settle=0"


def plain_client(service, endpoint):
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    return closing(boto3.client(service, REGION, endpoint_url=endpoint, **keys))


@pytest.fixture
def sqs(aws):
    with plain_client("sqs", aws.queues.url) as client:
        yield client


@pytest.fixture
def sns(aws):
    with plain_client("sns", aws.endpoint) as client:
        yield client


@pytest.fixture
def new_rig(url):
    with ExitStack() as cleanup:
        yield lambda options="", routes=None: Rig(open_transport(url + options, routes), cleanup)


@pytest.fixture
def rig(new_rig):
    return new_rig()
