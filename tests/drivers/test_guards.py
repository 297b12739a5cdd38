"""SQL scripts that would end a handler's transaction and continue outside it."""

import pytest

from postroad.drivers.errors import CommitRefused
from postroad.drivers.guards import refuse_sql_after_rollback


@pytest.mark.parametrize(
    "sql",
    [
        "rollback; insert into t values (1)",
        "select ';'; -- it's over\n ABORT work ; begin",
        "/* undo */ rollback and chain",
        r"select e'\'', 'a\', $1; rollback; select 1",
    ],
)
def test_going_on_after_a_rollback_is_refused(sql):
    with pytest.raises(CommitRefused):
        refuse_sql_after_rollback(sql)


@pytest.mark.parametrize(
    "sql",
    [
        "rollback; -- which the guard sees for itself",
        "rollback to savepoint a; release savepoint a",
        "insert into t values ('it''s; rollback; over'); select 1",
        'select 1 as "; abort; x"',
        "create procedure p() as $x$ begin select $$a$$; rollback; end $x$; select 1",
        "update t set rollback = 1; select 1",
    ],
)
def test_the_word_alone_is_not(sql):
    refuse_sql_after_rollback(sql)
