"""URLs, errors, and what the transport may import."""

import ast
import importlib
import json
import logging
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from servers.base import HOST, free_port

from postroad import DeclarationError, Exchange, Queue, Topic
from postroad.brokers import BrokerError, BrokerUnavailable, open_transport
from postroad.brokers.transports import sqs

CREDENTIALS = "AKIDs3cret:s3cret%2Fkey"


def test_it_imports_only_public_names():
    used = set()
    for path in Path(sqs.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                used |= {(each.name, "") for each in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0
                used |= {(node.module, each.name) for each in node.names}
            elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "wire":
                used.add(("postroad.brokers.wire", node.attr))
    public = {
        *(
            (name, each)
            for name in ("postroad", "postroad.brokers")
            for each in importlib.import_module(name).__all__
        ),
        ("postroad.brokers", "wire"),
        ("postroad.brokers.protocol", "Place"),
        *(("postroad.brokers.wire", each) for each in ("Arrival", "as_name", "headers_of", "read")),
    }
    ours = {each for each in used if each[0].startswith("postroad") and not each[0].startswith(sqs.__name__)}
    assert ("postroad.brokers", "Transport") in ours
    assert ours - public == set()


@pytest.mark.parametrize(
    ("url", "remedy"),
    [
        (f"sqs://{CREDENTIALS}@localhost:9324", "give a server as endpoint_url="),
        (f"sqs://{CREDENTIALS}@eu-west-1/orders", "names only a region"),
        ("sqs://AKIDs3cret:s3cret/key@eu-west-1", "percent-encoded"),
        ("sqs://AKIDs3cret@eu-west-1", "half of an access key"),
        ("sqs://eu-west-1?token=s3cret", "unknown option `token`"),
        ("sqs://eu-west-1?endpoint_url=http://me:s3cret%40host", "must look like"),
        ("sqs://eu-west-1?prefix=a-b", "letters, digits or _"),
        ("sqs://eu-west-1?visibility=0", "from 2 to 3600"),
    ],
)
def test_a_wrong_url_is_explained_without_its_credentials(url, remedy):
    with pytest.raises(DeclarationError, match=remedy) as raised:
        open_transport(url)
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    ("place", "remedy"),
    [
        (Exchange("orders"), "bind it to a Queue or a Topic"),
        (Queue("crm.orders"), "give an ARN, or a name"),
        (Queue("arn:aws:sns:eu-west-1:1:orders"), "no name on SQS"),
        (Topic("arn:aws:sns:us-east-1:1:orders"), "broker='sqs://us-east-1'"),
    ],
)
def test_a_wrong_place_is_explained(place, remedy):
    with pytest.raises(DeclarationError, match=remedy):
        open_transport("sqs://eu-west-1", {"orders": place})


class Refusing(BaseHTTPRequestHandler):
    """Quotes the request's signature in its error, as AWS quotes the signed headers."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        _, status, code = self.path.split("/")[:3]
        text = (
            "no identity-based policy allows it" if code == "AccessDenied" else self.headers["Authorization"]
        )
        body = json.dumps({"__type": code, "message": text}).encode()
        self.send_response(int(status))
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def refusing():
    with ThreadingHTTPServer((HOST, 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://{HOST}:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("answer", "text", "is_outage"),
    [
        ("403/SignatureDoesNotMatch", "check the credentials", False),
        ("403/AccessDenied", "get_queue_url postroad-bank.fifo .*no identity-based policy", False),
        ("400/RequestThrottled", "RequestThrottled", True),
        ("503/ServiceUnavailable", "ServiceUnavailable", True),
        (None, "unreachable", True),
    ],
)
def test_a_refusal_is_told_from_an_outage_and_shows_no_credentials(refusing, caplog, answer, text, is_outage):
    caplog.set_level(logging.DEBUG)
    endpoint = f"{refusing}/{answer}" if answer else f"http://{HOST}:{free_port()}"
    transport = open_transport(f"sqs://{CREDENTIALS}@eu-west-1?endpoint_url={endpoint}")
    with closing(transport.monitor("bank", [])) as monitor, pytest.raises(BrokerError, match=text) as raised:
        monitor.backlogs()
    assert isinstance(raised.value, BrokerUnavailable) == is_outage
    assert raised.value.__suppress_context__
    assert "s3cret" not in f"{raised.value} {transport.name} {caplog.text}"
