"""Plants a sensitive value in generated types and errors, and looks for it wherever an operator can look."""

import base64
import logging
import os
import random
import traceback
from contextlib import closing
from urllib.parse import urlencode

import httpx
import msgspec
import pytest

from postroad import Bus, DeadLettered, Envelope, Fault, Retry
from postroad.console import Console, serving
from postroad.core.messages.sensitive import masked_json
from postroad.core.messages.types import message_type
from postroad.operations import Selection
from postroad.testing import Harness
from tests.console.helpers import READ_ONLY, TOKEN
from tests.sensitive import generated

SEEDS = [int(each) for each in os.environ.get("POSTROAD_TEST_SEEDS", "1").split()]
TYPES = 16


def pieces(secret):
    """Any eight characters in a row count as a leak, also in Base64."""
    encoded = [base64.b64encode(secret[n:].encode()).decode()[:8] for n in range(3)]
    return [secret[n : n + 8] for n in range(len(secret) - 7)] + [each.lower() for each in encoded]


def as_a_tracker_sees(record):
    seen, error = [record.getMessage(), repr(vars(record))], record.exc_info and record.exc_info[1]
    while error:
        seen += [*traceback.format_exception(error), repr(error.args), repr(vars(error))]
        seen += [repr(frame.f_locals) for frame, _ in traceback.walk_tb(error.__traceback__)]
        error = error.__cause__ or error.__context__
    return "\n".join(seen)


def add_handler(bus, cls, fail, secret):
    def handle(message):
        fail(secret)

    handle.__annotations__ = {"message": cls}
    bus.handler(name=cls.__name__, retry=Retry(attempts=1))(handle)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_body_of_a_generated_type_shows_the_value(seed):
    dice, secret = random.Random(seed), "ghjkmnpqrstvwxzghjkm"
    leaks, visible = [], 0
    for n in range(200):
        message, body = generated.generated_message(dice, f"b{seed}n{n}", secret)
        declared = message_type(type(message))
        for each in [body, *generated.damaged(dice, body)]:
            shown = masked_json(each, declared.sensitive, [declared.schema] if declared.schema else [])
            if any(piece in (shown or b"").decode().lower() for piece in pieces(secret)):
                leaks.append((message, shown))
            visible += each is body and b"ann" in (shown or b"")
    assert leaks == []
    assert visible > 50  # Hiding everything would pass too.


@pytest.mark.parametrize("seed", SEEDS)
def test_a_planted_value_is_in_no_page_export_or_log(seed, store_url, postgres_url, ops, cli, caplog):
    dice = random.Random(f"{seed} {store_url[:6]}")
    secret = "".join(dice.choices("ghjkmnpqrstvwxz", k=20))
    prefix, bus, notices = f"{store_url[0]}{seed}", Bus("shop"), []
    cases = [generated.generated_message(dice, f"{prefix}n{n}", secret) for n in range(TYPES)]
    failures = generated.failures(postgres_url)
    for n, (message, _) in enumerate(cases):
        add_handler(bus, type(message), failures[n % len(failures)], secret)

    @bus.handler
    def alert(letter: DeadLettered) -> None:
        notices.append(letter)

    @bus.handler(on="faults")
    def hear(fault: Fault) -> None:
        notices.append(fault)

    caplog.set_level(logging.INFO)
    with Harness(bus, store=store_url, raise_errors=False) as test:
        for n, (message, body) in enumerate(cases):
            bus.send(message, id=f"valid-{n}", reply_to="faults")
            name = message_type(type(message)).name
            for m, bad in enumerate(generated.damaged(dice, body)):
                bus.send(Envelope(id=f"bad-{n}-{m}", channel=name, type=name, source="theirs", body=bad))
        test.drain()
        letters = list(ops.dead.each())
        assert len(letters) == 6 * TYPES and len(notices) == 7 * TYPES
        valid = [each for each in letters if each.id.startswith("valid")]

        seen = {"notices": repr(notices), "export": cli("dead", "export").out}
        for each in letters:
            seen[f"show {each.id}"] = msgspec.json.encode(ops.dead.show(each.ref)).decode()
        for each in valid:
            seen[f"dry run {each.id}"] = repr(ops.mending.dry_run(bus.application(), each.ref))
        for command in ["dead list", "dead groups", "status", "dead show valid-1", "trace valid-2"]:
            done = cli(*command.split())
            assert done.out, done.err
            seen[command] = done.out + done.err
        paths = ["/", "/dead", "/dead/letters", "/activity", "/waiting", "/metrics"]
        paths += [f"/dead/letter?{urlencode({'ref': each.ref})}" for each in valid + dice.sample(letters, 16)]
        paths += [f"/{page}={each.id}" for each in valid for page in ("trace?id", "search?q")]
        with (
            closing(Console(bus, token=TOKEN, read_only_token=READ_ONLY)) as console,
            serving(console) as url,
            httpx.Client(base_url=url.partition("/?")[0], trust_env=False, verify=False, timeout=60) as web,
        ):
            for path in paths:
                token = dice.choice([TOKEN, READ_ONLY])
                seen[path] = (
                    web.get(path, headers={"authorization": f"Bearer {token}"}).raise_for_status().text
                )
        seen["log"] = "\n".join(map(as_a_tracker_sees, caplog.records))

    def has_secret(text):
        return any(piece in text.lower() for piece in pieces(secret))

    assert [where for where, text in seen.items() if has_secret(text)] == []
    assert list(ops.dead.each(Selection(error=secret[6:12]))) == []
    assert len(seen["export"].splitlines()) == len(letters) and "cannot read it" in seen["log"]
    # Each error did quote it.
    assert all(has_secret(repr(ops.secrets.reveal(each.ref).errors)) for each in valid)
