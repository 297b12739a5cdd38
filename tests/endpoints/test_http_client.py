import logging
import re
import socket
import threading
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from email.utils import format_datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import standardwebhooks
from hypothesis import given
from hypothesis import strategies as st

from postroad import Bus, DeclarationError, Reject, Retry, event
from postroad.endpoints import AsyncHttpClient, HttpClient, HttpFailed, HttpRefused
from postroad.endpoints.http.client import retry_after
from postroad.testing import Harness


@event("portal.ordered")
@dataclass
class Ordered:
    number: str
    price: Decimal = Decimal("1.50")


class Partner(BaseHTTPRequestHandler):
    """Gives its server's `answers` in turn and then 200, and quotes every request back."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append((self.path, self.headers, body))
        status, headers = self.server.answers.pop(0) if self.server.answers else (200, {})
        if status is None:
            self.server.released.wait(60)
            return
        text = f"no such item. You sent {self.path} {self.headers}".encode()
        self.send_response(status)
        for name, value in {"content-length": len(text), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text)

    def log_message(self, *_):
        pass


@pytest.fixture
def partner():
    with ThreadingHTTPServer(("127.0.0.1", 0), Partner) as server:
        server.requests, server.answers, server.released = [], [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.keys = lambda: [headers["idempotency-key"] for _, headers, _ in server.requests]
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.released.set()
        server.shutdown()


def client(url, kind=HttpClient, **options):
    return kind(url, trust_env=False, verify=False, **options)  # no proxy, and no certificates to load


def posting(url, is_async=False, **options):
    bus = Bus("shop")
    portal = client(url, AsyncHttpClient if is_async else HttpClient, **options)

    def submit(order: Ordered) -> None:
        portal.post("/orders", json=order)

    async def submit_awaited(order: Ordered) -> None:
        await portal.post("/orders", json=order)

    bus.handler(submit_awaited if is_async else submit, retry=Retry(attempts=6))
    return bus


@pytest.mark.parametrize("is_async", [False, True])
def test_a_transient_error_is_retried_under_one_key_and_retry_after_is_honoured(partner, is_async):
    partner.answers = [(429, {"Retry-After": "3600"}), (408, {}), (500, {}), (503, {"Retry-After": "soon"})]
    bus = posting(partner.url, is_async)
    with Harness(bus, raise_errors=False) as test:
        bus.send(Ordered("1"))
        test.advance(3599)
        assert len(partner.requests) == 1
        test.advance(1)
        assert len(partner.requests) == 2
        test.advance(60)
        assert test.waiting == test.dead == []
    assert len(partner.requests) == 5 and len(set(partner.keys())) == 1
    path, headers, body = partner.requests[-1]
    assert (path, headers["content-type"]) == ("/orders", "application/json")
    assert body == b'{"number":"1","price":"1.50"}'


@pytest.mark.parametrize(("status", "told"), [(400, "no such item"), (422, "no such"), (301, "redirect")])
def test_a_refusal_is_dead_at_once(partner, status, told):
    partner.answers = [(status, {"Location": "/moved"})]
    bus = posting(partner.url)
    with Harness(bus) as test:
        bus.send(Ordered("1"))
        test.advance(hours=1)
        [dead] = test.dead
    assert dead.attempts == len(partner.requests) == 1
    assert f"answered {status}" in dead.error and told in dead.error


def test_retry_after_cannot_keep_a_message_alive_for_ever(partner):
    partner.answers = [(429, {"Retry-After": "9" * 400})] * 9
    bus = posting(partner.url)
    with Harness(bus, raise_errors=False) as test:
        bus.send(Ordered("1"))
        test.advance(days=6)
        assert [dead.attempts for dead in test.dead] == [6]


def test_calls_differ_in_their_keys_but_a_second_try_does_not(partner):
    bus, portal = Bus("shop"), client(partner.url)
    partner.answers = [(503, {})]

    @bus.handler
    def twice(order: Ordered) -> None:
        with pytest.raises(HttpFailed):
            portal.post("/orders", json=order)
        portal.post("/orders", json=order)
        portal.post("/orders", json=order)
        portal.post("/orders", json=order, headers={"Idempotency-Key": "own"})

    @bus.handler
    def too(order: Ordered) -> None:
        portal.post("/orders", json=order)

    @bus.handler
    def in_bulk(orders: list[Ordered]) -> None:
        portal.post("/orders", json=orders)

    with Harness(bus) as test:
        bus.send(Ordered("1"))
        test.drain()
        assert ["Idempotency-Key" in dead.error for dead in test.dead] == [True]
    failed, again, second, own, other = partner.keys()
    assert failed == again and own == "own" and len({again, second, other}) == 3


def test_a_timeout_and_a_refused_connection_are_retried(partner):
    partner.answers = [(None, {})]
    with pytest.raises(HttpFailed, match="Timeout"):
        client(partner.url, timeout=0.1).post("/")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(HttpFailed, match="ConnectError"):
            client(f"http://127.0.0.1:{unused.getsockname()[1]}").post("/")


@pytest.mark.parametrize(
    ("user", "options"),
    [
        ("ann:s3cret-password@", {}),
        ("", {"token": "s3cret-token"}),
        ("", {"headers": {"X-Api-Key": "s3cret-header"}, "cookies": {"session": "s3cret-cookie"}}),
        ("", {"params": {"key": "s3cret/query+1"}}),
        ("", {"headers": {"X-Api-Key": "s3cret-with-a-line-break\n"}}),
    ],
)
def test_no_credential_reaches_an_error_or_a_log(partner, caplog, user, options):
    caplog.set_level(logging.INFO)
    partner.answers = [(500, {}), (403, {})]
    bus = posting(partner.url.replace("//", f"//{user}") + "/hooks/s3cret-path", **options)
    with Harness(bus, raise_errors=False) as test:
        bus.send(Ordered("1"))
        test.advance(hours=1)
        assert len(test.dead) == 1
        recorded = str(test.execute("select error, traceback from postroad_failure"))
    assert "/.../orders" in recorded and "/.../orders" in caplog.text
    assert "s3cret" not in recorded + caplog.text and "YW5u" not in recorded


def test_a_request_stays_under_the_clients_url(partner):
    portal = client(f"{partner.url}/api")
    for path in ("/orders/../../admin", "/%2e%2e/admin", f"{partner.url}/apiary"):
        with pytest.raises(Reject, match="outside"):
            portal.post(path)
    portal.post("")
    assert [path for path, _, _ in partner.requests] == ["/api"]


def test_a_handler_can_catch_a_refusal(partner):
    partner.answers = [(404, {})]
    with pytest.raises(HttpRefused) as caught:
        client(partner.url).post("/")
    assert caught.value.response.status_code == 404


@pytest.mark.parametrize(("url", "token"), [("portal", None), ("http://127.0.0.1/?s3cret", None), (None, "")])
def test_bad_settings_are_refused(partner, url, token):
    with pytest.raises(DeclarationError) as caught:
        client(url or partner.url, token=token)
    assert "s3cret" not in str(caught.value)


def test_retry_after_may_be_a_date():
    assert 500 < retry_after(format_datetime(datetime.now(UTC) + timedelta(minutes=10), usegmt=True)) <= 600
    assert retry_after("Sun, 06 Nov 1994 08:49:37 GMT") == 0


@given(st.text() | st.from_regex(r"[0-9]+|Sun, [0-9]{1,3} Nov [0-9]{1,30} 08:49:37 (GMT|\+[0-9]{4})"))
def test_any_retry_after_gives_a_bounded_pause(header):
    assert 0 <= retry_after(header) <= 86400


def test_a_conflict_with_an_attempt_that_still_runs_is_retried_under_one_quoted_key(partner):
    partner.answers = [(409, {"Retry-After": "30"}), (409, {})]
    bus = posting(partner.url)
    with Harness(bus, raise_errors=False) as test:
        bus.send(Ordered("1"))
        test.advance(60)
        assert test.dead == test.waiting == []
    [key] = set(partner.keys())
    assert len(partner.requests) == 3 and re.fullmatch('"[0-9a-z-]+"', key)


def test_a_conflict_of_a_request_without_a_key_is_a_refusal(partner):
    partner.answers = [(409, {})]
    with pytest.raises(HttpRefused):
        client(partner.url).post("/")


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("secret", ["whsec_" + "c2VjcmV0" * 4, "c2VjcmV0" * 4])
def test_the_standard_library_verifies_each_attempt_under_one_id(partner, is_async, secret):
    partner.answers = [(503, {})]
    bus = posting(partner.url, is_async, secret=secret)
    with Harness(bus, raise_errors=False) as test:
        bus.send_many([Ordered("1"), Ordered("2")])
        test.advance(60)
    ids = {}
    for _, headers, body in partner.requests:
        order = standardwebhooks.Webhook(secret).verify(body, dict(headers))
        ids.setdefault(headers["webhook-id"], []).append(order["number"])
    assert sorted(ids.values()) in ([["1", "1"], ["2"]], [["1"], ["2", "2"]])
