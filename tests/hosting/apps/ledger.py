"""Books payments through each kind of connection, and announces them."""

import os
from dataclasses import dataclass

import asyncpg
import psycopg
from sqlalchemy import text
from sqlalchemy.orm import Session

from postroad import Bus, Reject, command, event
from tests.support.engines import session_factory

TABLES = """
    create table entry (id bigserial primary key, account text, number integer);
    create table announced (account text, number integer)
"""
CHANNELS = ["sync", "asyncpg", "session"]

bus = Bus(
    "ledger", sessions=session_factory(os.environ.get("ENGINE", os.environ["POSTROAD_STORE"]), "psycopg2")
)


@command("ledger.pay", key="account")
@dataclass
class Pay:
    account: str
    number: int


@event("ledger.booked")
@dataclass
class Booked:
    account: str
    number: int


@bus.handler(on="sync")
def book(pay: Pay, db: psycopg.Connection) -> Booked:
    if pay.number < 0:
        raise Reject("negative")
    db.execute("insert into entry (account, number) values (%s, %s)", [pay.account, pay.number])
    return Booked(pay.account, pay.number)


@bus.handler(on="asyncpg")
async def book_by_asyncpg(pay: Pay, db: asyncpg.Connection) -> Booked:
    await db.execute("insert into entry (account, number) values ($1, $2)", pay.account, pay.number)
    return Booked(pay.account, pay.number)


@bus.handler(on="session")
def book_by_session(pay: Pay, db: Session) -> Booked:
    db.execute(text("insert into entry (account, number) values (:account, :number)"), vars(pay))
    return Booked(pay.account, pay.number)


@bus.handler
def announce(booked: Booked, db: psycopg.Connection) -> None:
    db.execute("insert into announced values (%s, %s)", [booked.account, booked.number])
