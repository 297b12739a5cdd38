"""Bugs planted on purpose, to show that each check can fail. The product has no switch for them."""

from typing import NamedTuple
from unittest import mock

from torture.checker.ticks import TICK_SECONDS


def _trigger(table: str, change: str) -> str:
    return f"""
        create function planted() returns trigger language plpgsql as $$ begin {change}; return new; end $$;
        create trigger planted before insert or update on postroad.{table}
        for each row execute function planted();
    """


def _edit(function: str, pattern: str, replacement: str) -> str:
    """Changes one of the store's functions, and fails if that no longer has the pattern."""
    return f"""
        do $$ declare source text; begin
            select pg_get_functiondef(oid) into strict source from pg_proc
            where pronamespace = 'postroad'::regnamespace and proname = '{function}'
                and prosrc ~ $p${pattern}$p$
            order by length(prosrc) desc limit 1;  -- A short one of the same name is for format 1.
            execute regexp_replace(source, $p${pattern}$p$, '{replacement}', 'g');
        end $$;
    """


class Plant(NamedTuple):
    finding: str  # what the checker must report
    sql: str = ""  # to run in the store
    blanked: str = ""  # a piece of SQL in the worker, by its dotted name, that is left out


_CLAIM_LOST = "raise exception using errcode = 'PR001'[^;]*"
_FAIL_SOME = "if new.statistics is not null and random() < 0.1 then raise serialization_failure; end if"

PLANTS = {
    "deduplication": Plant("doubled", _trigger("message", "new.scope := new.scope || new.seq")),
    "claim-check": Plant(
        "doubled", "".join(_edit(each, _CLAIM_LOST, "null") for each in ("settle", "acknowledge"))
    ),
    "key-holding": Plant("reordered", _trigger("delivery", "new.holds := false")),
    "session-reset": Plant("leaked", blanked="postroad.drivers.postgres.RESET"),
    "first-commit": Plant("extra runs", _trigger("queue_change", _FAIL_SOME)),
    "turns": Plant(
        "starved",
        _edit("claim", r"least\(wanted, max_subqueues\)", "1")
        + _edit("rotate", r"s\.ordinality <= served", "false"),
    ),
    "catching-up": Plant(
        "missed ticks", _trigger("schedule", f"new.next_at := new.next_at + {TICK_SECONDS}")
    ),
}


def patch_worker(name: str | None) -> None:
    if name and PLANTS[name].blanked:
        mock.patch(PLANTS[name].blanked, "").start()
