"""DBOS: a queued workflow whose update commits with its checkpoint. One effect, in no order."""

from dbos import DBOS, SQLAlchemyDatasource
from sqlalchemy import text

from benchmarks.peers.dbos_queue import URL, configure, fill_or_drain, finished

configure("payments")
accounts = SQLAlchemyDatasource.create(URL.replace("postgresql", "postgresql+psycopg"))


@accounts.transaction(isolation_level="READ COMMITTED")
def credit(account: int, cents: int) -> None:
    statement = text("update account set cents = cents + :cents where id = :id")
    accounts.sql_session().execute(statement, {"cents": cents, "id": account})


@DBOS.workflow()
def apply(account: int, cents: int) -> None:
    credit(account, cents)
    finished.release()


fill_or_drain("payments", lambda number: DBOS.enqueue_workflow("payments", apply, number % 1000, 1))
