import pytest

from postroad import Envelope
from postroad.console import Console, auth
from postroad.core.errors import DeclarationError
from postroad.operations import Operations
from tests.console.helpers import READ_ONLY, TOKEN, Page
from tests.support.shop import CARD

HOSTILE = """<img src=x onerror=alert(1)>"'</textarea></title><script>alert(1)</script>{{7*7}}"""
EVERYTHING = {"ref": "o-1", "name": "place", "id": "o-1", "q": "ada", "channel": "orders.place"}


def routes(console):
    found = [(method, route.path) for route in console.router.routes for method in sorted(route.methods)]
    assert {("GET", "/metrics"), ("POST", "/dead/retry")} < set(found)
    return found


def actions(console):
    return [path for method, path in routes(console) if method == "POST"]


@pytest.fixture
def untouched(shop):
    shop.bus.send(shop.Place("o-1", "ada", "gold"))
    shop.drain()
    yield
    operations = Operations(shop.bus.store)
    assert operations.actions() == []
    assert len(operations.dead.page().letters) == 1


def test_every_route_refuses_a_caller_without_the_token(console, client, untouched):
    cookie = next(iter(client().get(f"/?token={TOKEN}").cookies))
    anonymous_clients = [
        client(),
        client(TOKEN[:-1]),
        client(cookies={cookie: TOKEN}),
        client(cookies={cookie: f"99999999999.{'0' * 64}"}),
    ]
    for method, path in [*routes(console), ("GET", "/no-such-page")]:
        for anonymous in anonymous_clients:
            response = anonymous.request(method, path, params=EVERYTHING)
            assert response.status_code == 401, (method, path)
            assert "gold" not in response.text
            assert TOKEN not in response.text
    assert client().get("/", params={"token": "wröng"}).status_code == 401
    assert client().post("/dead/retry", params={"token": TOKEN, "ref": "o-1"}).status_code == 401


def test_the_read_only_token_sees_every_page_and_takes_no_action(console, client, untouched):
    browser = client(follow_redirects=True)
    assert Page(browser.get(console.sign_in_url("", read_only=True))).values("action", "/dead/") == []
    csrf_token = Page(browser.get("/dead/letter?ref=o-1")).values("value")[0]
    for reader in client(READ_ONLY), browser:
        for method, path in routes(console):
            data = {"csrf_token": csrf_token} if method == "POST" and reader is browser else None
            with reader.stream(method, path, params=EVERYTHING, data=data) as response:
                expected = 403 if method == "POST" else 404 if path == "/activity/action" else 200
                assert response.status_code == expected, (method, path)


def test_actions_from_other_sites_and_foreign_hosts_are_refused(console, client, untouched):
    browser = client(follow_redirects=True)
    browser.get(f"/?token={TOKEN}")
    csrf_token = Page(browser.get("/dead/letter?ref=o-1")).values("value")[0]
    for path in actions(console):
        for headers in (
            {"sec-fetch-site": "cross-site"},
            {"sec-fetch-site": "same-site"},
            {"origin": "https://other.example"},
            {"origin": "http://127.0.0.1:1"},
            {"origin": "null"},
        ):
            response = browser.post(path, params=EVERYTHING, data={"csrf_token": csrf_token}, headers=headers)
            assert response.status_code == 403, (path, headers)
        assert browser.post(path, params=EVERYTHING).status_code == 403, path
        assert browser.get(path, params=EVERYTHING).is_success, path  # It leads to a page, and does nothing.
    bearer = client(TOKEN)
    for method, path in routes(console):
        for host in "other.example", "localhost.other.example", "other.example@localhost":
            assert bearer.request(method, path, params=EVERYTHING, headers={"host": host}).status_code == 421


def test_signing_in_keeps_the_page_and_the_token_out_of_sight(client, monkeypatch):
    browser = client()
    [action] = Page(browser.get("/search?q=ada"), 401).values("action")
    assert "not this console's token" in Page(browser.post(action, data={"token": "wrong"}), 401).text
    response = browser.post(action, data={"token": TOKEN})
    assert response.headers["location"] == "/search?q=ada"
    assert "HttpOnly" in response.headers["set-cookie"]
    assert TOKEN not in response.headers["set-cookie"] + browser.get("/").text
    assert "default-src 'none'" in browser.get("/").headers["content-security-policy"]
    elsewhere = browser.get(f"{browser.base_url}//other.example/?token={TOKEN}")
    assert elsewhere.headers["location"] == "/other.example/"
    browser.post("/?sign-out=1")
    assert browser.get("/").status_code == 401
    monkeypatch.setattr(auth, "SESSION_SECONDS", -1)
    name, _, value = browser.get(f"/?token={TOKEN}").headers["set-cookie"].partition(";")[0].partition("=")
    assert client(cookies={name: value}).get("/").status_code == 401


def test_tokens_are_generated_or_must_be_strong(sqlite_url, monkeypatch):
    first, second = Console(sqlite_url), Console(sqlite_url)
    assert len({first.token, first.read_only_token, second.token, second.read_only_token}) == 4
    with pytest.raises(DeclarationError, match="at least 16"):
        Console(sqlite_url, token="secret")
    monkeypatch.setenv("POSTROAD_CONSOLE_TOKEN", TOKEN)
    with pytest.raises(DeclarationError, match="are the same"):
        Console(sqlite_url, read_only_token=TOKEN)


def test_what_users_wrote_stays_text_and_sensitive_fields_stay_masked(shop, web, store_url):
    headers = {HOSTILE: HOSTILE + "\x1b[2J\u202e", "card": CARD}
    shop.bus.send(shop.Place(HOSTILE, HOSTILE, f"gold {HOSTILE}"), headers=headers, correlation_id=HOSTILE)
    shop.bus.send(shop.Place("o-2", HOSTILE))
    shop.bus.send(shop.Place("o-3", "bob", f"new {HOSTILE}"))
    shop.bus.send_many([shop.Packed(HOSTILE, 1), shop.Placed("cy", f"unshippable {HOSTILE}")])
    for channel, body in ("orders.placed", HOSTILE), ("orders.place", f"card={CARD}"):
        shop.bus.send(Envelope(id="bad", channel=channel, type=HOSTILE, source=HOSTILE, body=body.encode()))
    shop.drain()
    web.post("/dead/export", params={"key": HOSTILE})

    pending, seen, showing = ["/"], {"/metrics"}, set()
    while pending:
        response = web.get(pending.pop())
        page = Page(response)
        assert not {"img", "script"} & {tag for tag, _ in page.elements}, response.url
        assert not page.values("onerror")
        assert not any(secret in response.text for secret in (CARD, "\x1b", "\u202e")), response.url
        if HOSTILE[:40] in page.text:
            showing.add(response.url.path)
        links = {link for link in page.values("href") if link[0] == "/" and "minutes" not in link} - seen
        seen |= links
        pending += links
    assert showing >= {"/", "/dead", "/dead/letter", "/dead/letters", "/waiting", "/search", "/trace"}
    assert CARD not in web.post("/dead/export").text + web.get("/metrics").text


def test_bad_input_gets_a_reason_on_every_route(console, shop, web, store_url):
    names = [*EVERYTHING, "minutes", "before", "after", "number", "reason", "until", "subscription", "rate"]
    for value in "\0", "-1", "9" * 30:
        for method, path in routes(console):
            for params in dict.fromkeys(names, value), {**dict.fromkeys(names[5:9], value), **EVERYTHING}:
                if method != "HEAD" and path != "/tap/events":
                    response = web.request(method, path, params=params)
                    assert response.status_code in (200, 400, 404), (path, params)
    assert "whole number" in Page(web.get("/?minutes=soon"), 400).text
    assert "say which letters" in Page(web.post("/dead/discard"), 400).text


def test_a_user_function_with_unresolved_dependencies_is_refused(sqlite_url):
    with pytest.raises(DeclarationError, match="the request alone"):
        Console(sqlite_url, user=lambda request, is_staff=True: None)
