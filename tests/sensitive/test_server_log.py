"""PostgreSQL logs the text of a statement that fails, so no such statement may hold a sensitive body."""

import base64
from dataclasses import dataclass

import psycopg

from postroad import Bus, command, event
from postroad.testing import Harness

RECORD_STATEMENTS = """
    create table statement (text text);
    create function record_statement() returns trigger language plpgsql as
        'begin insert into public.statement values (current_query()); return null; end';
    create trigger record after insert on postroad.message execute function record_statement()
"""


@command("server-log.enrol")
@dataclass
class Enrol:
    pass


@event("server-log.enrolled", sensitive="card")
@dataclass
class Enrolled:
    card: str


def test_the_statement_that_commits_does_not_quote_a_sensitive_message(postgres_url):
    bus = Bus("shop")

    @bus.handler
    def enrol(message: Enrol, db: psycopg.Connection) -> Enrolled:
        return Enrolled("4111")

    with Harness(bus, store=postgres_url) as test:
        bus.send(Enrol())
        test.execute(RECORD_STATEMENTS)
        test.drain()
        [(statement,)] = test.execute("select text from statement")
        assert test.sent(Enrolled) == [Enrolled("4111")]
    assert base64.b64encode(b'{"card":"4111"}').decode() not in statement
