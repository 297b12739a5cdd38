"""Makes programs from a seed.

Each key has rows and advisory locks of its own, and receives messages from one sender only. So no result
depends on how different keys interleave.
"""

import itertools
import random

from tests.isolation.differential.programs import Program, Step

KEYS = 8
MAX_GENERATIONS = 3


class Generator:
    """The operations that both databases have."""

    prefix = ""  # the schema, so that the tables are found under any search path

    def __init__(self, seed, deferred=True):
        self.rng = random.Random(seed)
        self.deferred = deferred
        self._numbers = itertools.count(1)

    def schema(self):
        deferral = "deferrable initially deferred" if self.deferred else ""
        return [
            "create table seen (program integer, step integer, what text, value text)",
            "create table history (key integer primary key, digest bigint)",
            "create table parents (id integer primary key)",
            f"create table children (program integer, parent integer references parents {deferral})",
        ]

    def tables(self):
        return ["seen", "history", "parents", "children"]

    def programs(self, count):
        return [self._program(self.rng.randrange(KEYS)) for _ in range(count)]

    def _program(self, key):
        program = Program(next(self._numbers), key, [])
        # The digest depends on which of a key's programs committed, and in what order.
        history = f"""insert into history values ({key}, {program.number}) on conflict (key)
            do update set digest = (history.digest * 31 + excluded.digest) % 1000000007"""
        first_read = self.read(program)
        program.steps = [Step("sql", history), first_read, *self._steps(program, 0)]
        return program

    def _steps(self, program, depth):
        return [self._step(program, depth) for _ in range(self.rng.randint(1, 4 if depth else 7))]

    def _step(self, program, depth):
        [kind] = self.rng.choices(
            ["read", "change", "row", "savepoint", "send", "fail"], [6, self.change_weight, 2, 3, 1.5, 0.5]
        )
        if kind == "change":
            return self.change(program)
        if kind == "row":
            return self._row(program)
        if kind == "savepoint" and depth < 2:
            ending = self.rng.choice(["release", "roll back"])
            return Step(ending, f"level_{depth}", self._steps(program, depth + 1))
        if kind == "send" and program.key + KEYS < KEYS * MAX_GENERATIONS:
            way = self.rng.choice(["send", "send through db"])
            return Step(way, program=self._program(program.key + KEYS))
        if kind == "fail":
            return self.rng.choice([Step("fail"), Step("sql", "select * from no_such_table")])
        return self.read(program)

    def _row(self, program):
        """A child may come before its parent, or never get one."""
        parent = program.key * 100 + self.rng.randrange(8)
        return self.one_of(
            f"insert into {self.prefix}parents values ({parent}) on conflict do nothing",
            f"insert into {self.prefix}children values ({program.number}, {parent})",
        )

    def read(self, program):
        return Step("sql", self.recording(program, self.readings(program)))

    def recording(self, program, expressions):
        step = next(self._numbers)
        rows = (
            f"({program.number}, {step}, '{what}', cast(({expression}) as text))"
            for what, expression in expressions.items()
        )
        return f"insert into {self.prefix}seen values {', '.join(rows)}"

    def one_of(self, *statements):
        return Step("sql", self.rng.choice(statements))


class PostgresGenerator(Generator):
    prefix = "public."
    change_weight = 12

    def schema(self):
        return [
            *super().schema(),
            "create schema other",
            "create table public.notes (program integer, author text default current_user)",
            "create table other.notes (like public.notes including defaults)",
            "do $$ begin create role visitor; exception when duplicate_object then null; end $$",
            "grant usage on schema other to visitor",
            "grant all on all tables in schema public, other to visitor",
        ]

    def tables(self):
        return [*super().tables(), "public.notes", "other.notes"]

    def _lock(self, program):
        return f"4711, {program.key * 2 + self.rng.randrange(2)}"

    def readings(self, program):
        return {
            # Once it has been set on a connection, a custom setting resets to '' and not to null.
            "custom setting": "nullif(current_setting('app.x', true), '')",
            "setting": "current_setting('work_mem') || current_setting('statement_timeout')",
            "search path": "current_setting('search_path')",
            "role": "current_user || ' ' || session_user",
            "temporary tables": """select count(*) from pg_class
                where relnamespace = pg_my_temp_schema() and relname ~ '^(scratch|notes)'""",
            "locks held": """select count(*) from pg_locks
                where locktype = 'advisory' and classid = 4711 and pid = pg_backend_pid()""",
        }

    def change(self, program):
        choice, number = self.rng.choice, program.number
        scope, ending = choice(["local", "session"]), choice(["", "on commit drop", "on commit delete rows"])
        return self.one_of(
            f"set {scope} app.x = '{number}'",
            f"select set_config('app.x', '{number}', {scope == 'local'})",
            f"set {scope} {choice(['work_mem', 'statement_timeout'])} = {100_000 + number}",
            f"set {scope} search_path = {choice(['other', 'other, public', 'pg_catalog'])}",
            f"set {scope} {choice(['role', 'session authorization'])} visitor",
            choice(["reset role", "reset search_path", "reset app.x", "discard temp", "reset all"]),
            f"insert into notes (program) values ({number})",
            f"insert into notes (program) values ({number})",
            f"create temp table scratch_{choice('01')} (program integer) {ending}",
            f"create temp table notes (program integer) {ending}",  # shadows the permanent tables
            f"select pg_advisory_lock({self._lock(program)})",
            f"select pg_advisory_xact_lock({self._lock(program)})",
            *(
                self.recording(program, {function: f"{function}({self._lock(program)})"})
                for function in ("pg_try_advisory_lock", "pg_try_advisory_xact_lock", "pg_advisory_unlock")
            ),
            f"set constraints all {choice(['immediate', 'deferred'])}",
        )


class SqliteGenerator(Generator):
    change_weight = 3  # low, because a change ends a shared commit, and those need testing too

    def schema(self):
        return [*super().schema(), "create table notes (program integer)"]

    def tables(self):
        return [*super().tables(), "notes"]

    def readings(self, program):
        """These read a pragma's effect, because a worker treats any pragma statement as a change."""
        return {
            "like": "'a' like 'A'",
            "row order": f"select id from parents where id / 100 = {program.key} limit 1",
            "function": "hex('a')",
            "temporary tables": """select count(*) from sqlite_temp_master
                where name in ('scratch_0', 'scratch_1', 'notes')""",
            "children": f"select count(*) from children where parent / 100 = {program.key}",
        }

    def change(self, program):
        if self.rng.random() < 0.15:
            return Step("function", "hex")
        return self.one_of(
            "pragma case_sensitive_like = on",
            "pragma reverse_unordered_selects = on",
            "pragma defer_foreign_keys = on",
            f"create temp table scratch_{self.rng.choice('01')} (program integer)",
            "create temp table notes (program integer)",  # shadows the permanent table
            f"insert into notes values ({program.number})",
            f"insert into notes values ({program.number})",
        )
