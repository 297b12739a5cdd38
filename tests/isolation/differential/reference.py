"""Runs programs with no bus: one at a time, each on a new connection and in one transaction."""

import sqlite3
from collections import deque
from contextlib import closing

import psycopg

from postroad.core.coroutines import run_now
from tests.isolation.differential.programs import PlannedFailure, interpret
from tests.support.database import connect, is_sqlite, query


class PlainConnection:
    def __init__(self, db, outbox):
        self.execute = db.execute
        self.sent = []
        self._db = db
        self._outbox = outbox

    def create_function(self, name, function):
        self._db.create_function(name, 1, function)

    def send(self, program):
        self.sent.append((program, False))

    def send_through_db(self, program):
        """The send counts only if its outbox row commits, so a savepoint can undo it."""
        self.execute(f"insert into {self._outbox} values ({program.number})")
        self.sent.append((program, True))


def run_without_bus(url, programs):
    """Returns the numbers of the programs that failed, each with its error."""
    outbox = "outbox" if is_sqlite(url) else "public.outbox"
    query(url, f"create table {outbox} (program integer)")
    if not is_sqlite(url):
        query(url, f"grant insert, select on {outbox} to public")
    queue, failures = deque(programs), {}
    while queue:
        program = queue.popleft()
        with closing(connect(url)) as db:
            if is_sqlite(url):
                db.executescript("pragma foreign_keys = on; pragma synchronous = off; begin")
            connection = PlainConnection(db, outbox)
            try:
                run_now(interpret(program.steps, connection))
                db.commit()
            except (PlannedFailure, sqlite3.Error, psycopg.Error) as error:
                failures[program.number] = error
                db.rollback()
            else:
                kept = {number for (number,) in db.execute(f"select program from {outbox}")}
                queue += [each for each, needs_row in connection.sent if not needs_row or each.number in kept]
            if not is_sqlite(url):
                # The server frees a closed connection's locks with a delay, which the next run could see.
                db.execute("select pg_advisory_unlock_all()")
    return failures
