"""Bugs planted on purpose in a running PostgreSQL store, to show that the checker can fail."""

from typing import NamedTuple

from torture.database import query


def _trigger(table: str, change: str) -> str:
    return f"""
        create function planted() returns trigger language plpgsql as $$ begin {change}; return new; end $$;
        create trigger planted before insert or update on postroad.{table}
        for each row execute function planted()
    """


_SETTLE_ANYWAY = r"""
    do $$ declare source text; begin
        for source in
            select pg_get_functiondef(oid) from pg_proc
            where pronamespace = 'postroad'::regnamespace and proname in ('settle', 'acknowledge')
        loop
            execute regexp_replace(source, 'raise exception using errcode = ''PR001''[^;]*', 'null', 'g');
        end loop;
    end $$
"""


class Plant(NamedTuple):
    sql: str
    finding: str  # what the checker must report

    def apply(self, url: str) -> None:
        query(url, self.sql)


PLANTS = {
    "deduplication": Plant(_trigger("message", "new.scope := new.scope || new.seq"), "doubled"),
    "claim-check": Plant(_SETTLE_ANYWAY, "doubled"),
    "key-holding": Plant(_trigger("delivery", "new.holds := false"), "reordered"),
}
