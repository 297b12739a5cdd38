import asyncio
import base64
import hmac
import json
import re
import time
from dataclasses import dataclass
from datetime import UTC, datetime

import httpx
import pytest
import standardwebhooks
import stripe
from starlette.applications import Starlette
from starlette.routing import Mount

from postroad import Bus, DeclarationError, Envelope, command, event
from postroad.endpoints import AsyncHttpClient, HttpSource
from postroad.testing import Harness
from tests.support.project import Service
from tests.support.waiting import eventually

TOKEN, OTHER_TOKEN, KEY = "a" * 20, "b" * 20, b"\xff" * 24
SECRET = "whsec_" + base64.b64encode(KEY).decode()
ORDER = {"account": "a", "cents": 5}
EVENT = {"specversion": "1.0", "id": "e1", "source": "/shop", "type": "web.order"}
BINARY = {f"ce-{name}": value for name, value in EVENT.items()}
STRUCTURED = {"content-type": "application/cloudevents+json"}


@command("web.order", key="account")
@dataclass
class Order:
    account: str
    cents: int


@event("web.paid", id="payment")
@dataclass
class Paid:
    payment: str
    cents: int


@command("web.refund")
@dataclass
class Refund:
    account: str
    cents: int


def call(app, path, method="POST", **request):
    async def send():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), trust_env=False) as client:
            return await client.request(method, f"http://127.0.0.1{path}", **request)

    return asyncio.run(send())


class Shop:
    def __init__(self, **options):
        self.bus, self.seen = Bus("shop"), []
        tokens = {"ann": TOKEN, "bob": OTHER_TOKEN}
        self.api = HttpSource(self.bus, Order, Paid, "web.raw", token=tokens, secret=SECRET, max_size=5000)
        self.app = Starlette(routes=[Mount("/in", self.api)])

        @self.bus.handler(on=["web.order", "web.paid", "web.raw"], **options)
        def see(envelope: Envelope) -> None:
            self.seen.append(envelope)

    def post(self, channel="web.order", key=None, token=TOKEN, headers=None, **request):
        own = {"authorization": token and f"Bearer {token}", "idempotency-key": key}
        headers = {name: value for name, value in own.items() if value} | (headers or {})
        return call(self.app, f"/in/{channel}", headers=headers, **request)

    def handled(self):
        self.test.drain()
        return self.seen


@pytest.fixture
def shop():
    shop = Shop()
    with Harness(shop.bus) as shop.test:
        yield shop


def signed(body, id="w1", age=0, key=KEY):
    stamp = str(int(time.time()) - age)
    signature = base64.b64encode(hmac.digest(key, f"{id}.{stamp}.".encode() + body, "sha256")).decode()
    return {
        "webhook-id": id,
        "webhook-timestamp": stamp,
        "webhook-signature": f"v1,b2xk v1,{signature}",
        "content-type": "application/json",
    }


def test_a_duplicate_adds_nothing_and_another_body_is_a_conflict(store_url):
    shop = Shop()
    with Harness(shop.bus, store=store_url) as shop.test:
        first = shop.post(key="k1", json=ORDER)
        assert (first.status_code, first.json()) == (202, {"id": "k1"})
        assert shop.test.sent(Order) == [Order("a", 5)]
        assert shop.post(key='"k1"', json={"cents": 5, "account": "a"}).status_code == 202
        for _ in range(2):
            assert shop.post(key="k1", json=ORDER | {"cents": 6}).status_code == 422
        assert shop.post(key="k1", token=OTHER_TOKEN, json=ORDER | {"cents": 7}).status_code == 202
        assert [(each.source, each.key, each.data["cents"]) for each in shop.handled()] == [
            ("http:ann", "a", 5),
            ("http:bob", "a", 7),
        ]
        assert [dead.reason for dead in shop.test.dead] == ["conflict"]


def test_a_business_id_needs_no_key(shop):
    for token in (TOKEN, OTHER_TOKEN):
        assert shop.post("web.paid", token=token, json={"payment": "p1", "cents": 5}).json() == {"id": "p1"}
    assert len(shop.handled()) == 1


def test_both_cloudevents_modes_are_one_identity(shop):
    subject = {"ce-subject": "Gr%C3%BC%C3%9Fe%20x"}
    assert shop.post(headers=BINARY | subject, json=ORDER).status_code == 202
    assert shop.post(headers=STRUCTURED, json=EVENT | {"data": ORDER}).status_code == 202
    assert shop.post("web.raw", headers=BINARY | {"content-type": "image/png"}, content=b"\xff").is_success
    order, raw = shop.handled()
    assert (order.id, order.source, order.key, order.headers["subject"]) == ("e1", "/shop", "a", "Grüße x")
    assert (raw.body, raw.content_type) == (b"\xff", "image/png")


def test_a_caller_sets_no_internal_header_and_its_credentials_are_not_kept(shop):
    internal = {"postroadcaller": "bob", "replyto": "web.refund", "postroadheaders": '{"postroadsplit":"x"}'}
    as_headers = {f"ce-{name}": value for name, value in internal.items()}
    shop.post(headers=BINARY | as_headers | {"ce-shop": "7"}, json=ORDER)
    shop.post(headers=STRUCTURED, json=EVENT | internal | {"id": "e2", "data": ORDER, "shop": "7"})
    shop.post(key="k", headers=internal | {"cookie": "a=b", "traceparent": "00-1-2-01"}, json=ORDER)
    own = [{"shop": "7"}, {"shop": "7"}, {"traceparent": "00-1-2-01"}]
    assert [each.headers for each in shop.handled()] == [each | {"postroadcaller": "ann"} for each in own]


def test_bad_requests_are_told_why_and_leave_nothing(shop):
    as_json = {"content-type": "application/json"}
    cases = [
        (401, "token", {"token": None}),
        (401, "token", {"token": "c" * 20, "channel": "web.refund"}),
        (404, "web.order", {"channel": "web.refund"}),
        (400, "Idempotency-Key", {"key": None}),
        (400, "limit", {"key": "k" * 300}),
        (400, "not JSON", {"headers": as_json, "content": b'{"account":'}),
        (400, "not JSON", {"headers": as_json, "content": b""}),
        (400, "UTF-8", {"headers": as_json, "content": b'{"account":"\xff","cents":1}'}),
        (400, "nests", {"headers": as_json, "content": b"[" * 200 + b"]" * 200}),
        (400, "ce-specversion", {"headers": {"ce-id": "1"}}),
        (400, "specversion", {"headers": BINARY | {"ce-specversion": "0.3"}}),
        (400, "UTF-8", {"headers": BINARY | {"ce-id": "%ff"}}),
        (400, "NUL", {"headers": BINARY | {"ce-id": "%00"}}),
        (400, "`id`", {"headers": STRUCTURED, "json": EVENT | {"id": None}}),
        (400, "another caller", {"headers": BINARY | {"ce-source": "http:bob"}}),
        (413, "5,000", {"json": ORDER | {"note": "x" * 5000}}),
        (415, "Content-Type", {"headers": {"content-type": "text/plain"}}),
        (415, "compressed", {"headers": {"content-encoding": "gzip"}}),
        (415, "one event", {"headers": {"content-type": "application/cloudevents-batch+json"}}),
        (422, "cents", {"json": {"account": "a", "cents": "5"}}),
        (422, "key", {"json": {"account": "a" * 300, "cents": 5}}),
        (422, "web.refund", {"headers": BINARY | {"ce-type": "web.refund"}}),
        (422, "empty", {"channel": "web.paid", "json": {"payment": "", "cents": 1}}),
    ]
    for status, told, request in cases:
        answer = shop.post(**{"key": "k", "json": ORDER} | request)
        assert answer.status_code == status and told in answer.json()["detail"], (request, answer.text)
    assert call(shop.app, "/in/web.order", "GET").status_code == 405
    assert shop.test.execute("select count(*) from postroad_message") == [(0,)]


@pytest.mark.parametrize(("headers", "most"), [({}, 6), ({"content-length": "9" * 5000}, 0)])
def test_an_endless_body_is_not_read_on(shop, headers, most):
    read = []

    async def endless():
        while True:
            read.append(1)
            yield b" " * 1000

    answer = shop.post(key="k", headers={"content-type": "application/json"} | headers, content=endless())
    assert (answer.status_code, len(read)) == (413, most)


def test_a_signature_covers_the_id_the_time_and_the_body(shop):
    body = json.dumps(ORDER).encode()

    def status(headers, content=body):
        return shop.post(token=None, headers=headers, content=content).status_code

    assert status(signed(body), body.replace(b"5", b"6")) == 401
    assert status(signed(body) | {"webhook-id": "w2"}) == 401
    assert status(signed(body, age=400)) == status(signed(body, age=-400)) == 401
    assert status(signed(body, key=b"other")) == 401
    assert shop.handled() == []
    assert status(signed(body)) == status(signed(body) | {"idempotency-key": "new"}) == 202
    assert status(signed(body) | BINARY) == 400
    assert status(signed(body) | BINARY | {"ce-id": "w1", "ce-source": "/elsewhere"}) == 202
    assert [each.id for each in shop.handled()] == ["w1"]


def test_backpressure_is_429_until_there_is_room():
    shop = Shop(max_pending=2)
    with Harness(shop.bus) as shop.test:
        numbers = iter(range(1000))
        eventually(lambda: shop.post(key=f"k{next(numbers)}", json=ORDER).status_code == 429, timeout=10)
        answer = shop.post(key="last", json=ORDER)
        assert (answer.status_code, answer.headers["retry-after"]) == (429, "1")
        assert "last" not in [each.id for each in shop.handled()]
        eventually(lambda: shop.post(key="last", json=ORDER).status_code == 202)


def test_a_store_that_cannot_commit_is_503_and_is_not_named(tmp_path):
    (tmp_path / "broken.db").write_text("not a database" * 100)
    shop = Shop()
    shop.bus.use_store(f"sqlite:///{tmp_path}/broken.db")
    answer = shop.post(key="k", json=ORDER)
    assert answer.status_code == 503 and "broken" not in answer.text


@pytest.mark.parametrize(
    ("channels", "options"),
    [
        ([Order], {}),
        ([Order], {"token": ""}),
        ([Order], {"token": "short"}),
        ([Order], {"token": {"ann": None}}),
        ([Order], {"secret": {"ann": TOKEN, "bob": TOKEN}}),
        ([], {"token": TOKEN}),
        (["web.#"], {"token": TOKEN}),
    ],
)
def test_it_is_never_open_by_mistake(channels, options):
    with pytest.raises(DeclarationError):
        HttpSource(Bus("shop"), *channels, **options)


def test_what_serve_answered_with_202_outlives_a_kill(sqlite_url, new_project):
    project = new_project(sqlite_url)
    project.load("tests.endpoints.apps.served", TOKEN=TOKEN)
    arguments = ["serve", "app:bus", "--port", "0"]
    service = Service(arguments, project.folder, project.env, project.folder / "serve.log")
    try:
        url = eventually(lambda: re.search(r"http://127\.0\.0\.1:\d+", service.log))[0]
        headers = {"authorization": f"Bearer {TOKEN}", "idempotency-key": "k"}
        assert httpx.post(f"{url}/web.raw", headers=headers, json=[1], trust_env=False).status_code == 202
    finally:
        service.kill()
    assert project.query("select id, body from postroad.message") == [("k", b"[1]")]


def test_quoted_header_values_are_unquoted(shop):
    quoted = {"ce-subject": r'"say \"hi\" 100%25"', "ce-note": '"a" and "b"', "ce-id": '"e1"'}
    assert shop.post(headers=BINARY | quoted, json=ORDER).json() == {"id": "e1"}
    assert shop.post(key=r'"a\\b\"c"', json=ORDER).json() == {"id": 'a\\b"c'}
    assert shop.handled()[0].headers == {
        "subject": 'say "hi" 100%',
        "note": '"a" and "b"',
        "postroadcaller": "ann",
    }


def test_an_extension_in_mixed_case_is_accepted(shop):
    event = EVENT | {"data": ORDER, "methodName": "storage.create", "PostroadCaller": "bob", "ReplyTo": "x"}
    assert shop.post(headers=STRUCTURED, json=event).status_code == 202
    assert shop.handled()[0].headers == {"methodname": "storage.create", "postroadcaller": "ann"}


def post_to(api, body, headers, channel="web.raw"):
    return call(api, f"/{channel}", content=body, headers={"content-type": "application/json"} | headers)


@pytest.mark.parametrize(
    "secret", [SECRET, SECRET.removeprefix("whsec_"), "Zm9v-YmFy_Zm9vYmFyZm9vYmFyZm9vYmFy"]
)
def test_the_standard_librarys_signature_is_accepted_with_any_secret(shop, secret):
    now = datetime.now(UTC)
    signature = standardwebhooks.Webhook(secret).sign("w1", now, "{}")
    headers = {
        "webhook-id": "w1",
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": signature,
    }
    assert post_to(HttpSource(shop.bus, "web.raw", secret=secret), b"{}", headers).status_code == 202


def test_a_plain_secret_still_signs_as_it_is_and_never_as_an_empty_key(shop):
    api = HttpSource(shop.bus, "web.raw", secret="-" * 16)
    assert post_to(api, b"{}", signed(b"{}", key=b"-" * 16)).status_code == 202
    assert post_to(api, b"{}", signed(b"{}", key=b"")).status_code == 401


def test_it_takes_what_the_client_signs_once(shop):
    async def post():
        transport = httpx.ASGITransport(shop.api)
        async with AsyncHttpClient("http://127.0.0.1", secret=SECRET, transport=transport) as client:
            for _ in range(2):
                await client.post("/web.order", json=Order("a", 5), headers={"Idempotency-Key": '"k1"'})

    asyncio.run(post())
    assert [each.id for each in shop.handled()] == ["k1"]


def test_a_stripe_webhook_is_verified_by_stripes_library_and_recognised_again(store_url):
    def verify(headers, body):
        return stripe.WebhookSignature.verify_header(body.decode(), headers["Stripe-Signature"], SECRET, 300)

    def deliver(event, secret=SECRET):
        body, stamp = json.dumps(event).encode(), int(time.time())
        signature = hmac.digest(secret.encode(), b"%d.%s" % (stamp, body), "sha256").hex()
        return post_to(api, body, {"stripe-signature": f"t={stamp},v1={signature}"}).status_code

    shop = Shop()
    api = HttpSource(shop.bus, "web.raw", verify=verify, id=lambda _, body: json.loads(body)["id"])
    with Harness(shop.bus, store=store_url) as shop.test:
        assert [deliver({"id": "evt_1", "pending_webhooks": left}) for left in (2, 1)] == [202, 202]
        assert (deliver({"id": "evt_2"}, "wrong"), deliver({"id": None}), deliver({})) == (401, 400, 400)
        assert post_to(api, b'{"id": "evt_3"}', {}).status_code == 401
        assert [each.id for each in shop.handled()] == ["evt_1"] and shop.test.dead == []


def test_a_github_webhook_keeps_the_name_of_its_event(shop):
    async def verify(headers, body):
        expected = "sha256=" + hmac.digest(KEY, body, "sha256").hex()
        return hmac.compare_digest(expected, headers["x-hub-signature-256"])

    options = {"id": lambda headers, _: headers["x-github-delivery"], "headers": ["X-GitHub-Event"]}
    api = HttpSource(shop.bus, "web.raw", verify=verify, **options)
    headers = {"x-github-event": "push", "x-github-delivery": "d1"}
    headers["x-hub-signature-256"] = "sha256=" + hmac.digest(KEY, b"{}", "sha256").hex()
    assert [post_to(api, body, headers).status_code for body in (b"{}", b"{}", b"[]")] == [202, 202, 401]
    assert [(each.id, each.headers) for each in shop.handled()] == [("d1", {"x-github-event": "push"})]


@pytest.mark.parametrize("verdict", [None, "a digest", 1, False])
def test_only_true_lets_a_request_in(shop, verdict):
    api = HttpSource(shop.bus, "web.raw", verify=lambda *_: verdict)
    assert post_to(api, b"{}", {"idempotency-key": "k"}).status_code == 401 and shop.handled() == []
