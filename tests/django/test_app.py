import json
import uuid

import pytest

from tests.support.database import query


def test_a_projects_own_tests_pass_in_memory(memory_site):
    assert "Ran 25 tests" in memory_site.manage("test", "library.bus_cases")
    assert [each.name for each in memory_site.folder.iterdir()] == ["log"]


def test_a_projects_own_tests_pass_and_leave_its_real_database_alone(site):
    assert "Ran 36 tests" in site.manage("test", "library.bus_cases", "library.stored_cases")
    assert "no store" in site.manage("postroad", "status", succeeds=False)


@pytest.mark.parametrize("kind", ["memory", "sqlite", "postgres"])
def test_a_projects_own_tests_pass_in_parallel(kind, request):
    site = request.getfixturevalue(f"{kind}_site")
    assert "Ran 6 tests" in site.manage("test", "library.bus_cases", "-k", "Plain", "--parallel", "2")


def test_the_console_is_a_view_for_the_projects_users(sqlite_site):
    contrib = ["django.contrib.auth", "django.contrib.contenttypes", "django.contrib.sessions"]
    sqlite_site.database["ATOMIC_REQUESTS"] = True
    sqlite_site.settings = {
        "INSTALLED_APPS": ["postroad.django", "library", *contrib],
        "ROOT_URLCONF": "library.console_cases",
        "MIDDLEWARE": [
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.middleware.csrf.CsrfViewMiddleware",
            "django.contrib.auth.middleware.AuthenticationMiddleware",
        ],
    }
    assert "Ran 6 tests" in sqlite_site.manage("test", "library.console_cases")


def test_a_test_without_a_database_sends_nothing_to_the_real_one(sqlite_site):
    assert "Ran 1 test" in sqlite_site.manage("test", "library.databaseless_cases")
    assert not (sqlite_site.folder / "library.db").exists()


def test_a_handler_without_db_keeps_the_sends_that_follow_its_writes(sqlite_site):
    sqlite_site.manage("migrate", "--run-syncdb")
    sqlite_site.manage("shell", "-c", "from library.handlers import *; bus.send(WriteOnce())")
    sqlite_site.manage("postroad", "run", "--until-idle")
    notes = query(f"sqlite:///{sqlite_site.folder}/library.db", "select text from library_note order by text")
    assert notes == [("after the row",), ("before the row",), ("row",)]


def test_workers_handle_what_was_committed(site):
    site.play("sends")
    [letter] = json.loads(site.manage("postroad", "dead", "list", "--json"))
    assert letter["subscription"] == "write"
    assert "ValueError: no" in site.manage(
        "postroad", "dead", "dry-run", letter["id"], "--yes", succeeds=False
    )


def test_the_other_ways_to_run_handlers(sqlite_site):
    sqlite_site.play("other_ways_to_run")


def test_no_request_finds_sqlite_locked_under_a_backlog(sqlite_site):
    sqlite_site.play("requests_under_a_backlog")


def test_migrate_makes_the_store_and_commands_honour_settings(sqlite_site):
    (sqlite_site.folder / "other.py").write_text(
        "from library.settings import *\nDATABASES['default']['NAME'] = 'file:other%20one.db?mode=rwc'"
    )
    options = ["--settings", "other", f"--pythonpath={sqlite_site.folder}"]
    sqlite_site.manage("migrate", *options)
    assert query(f"sqlite:///{sqlite_site.folder}/other one.db", "select count(*) from postroad.store") == [
        (1,)
    ]
    sqlite_site.manage("postroad", "run", *options, "--until-idle")
    assert "write_async" in sqlite_site.manage("postroad", *options, "status")
    assert not (sqlite_site.folder / "library.db").exists()


def test_help_lists_the_commands(sqlite_site):
    assert "unsubscribe" in sqlite_site.manage("postroad", "--help")


def test_postgres_options_and_the_assumed_role_reach_the_store(postgres_site, postgres_url):
    role = f"the owner {uuid.uuid4().hex}"
    query(postgres_url, f'create role "{role}"')
    query(postgres_url, f'alter database "{postgres_site.database["NAME"]}" owner to "{role}"')
    options = {
        "options": "-c work_mem=5MB",
        "target_session_attrs": "read-write",
        "server_side_binding": True,
    }
    postgres_site.database["OPTIONS"] = options | {"assume_role": role, "isolation_level": 2}
    postgres_site.play("sends")
    owners = query(postgres_url, "select distinct tableowner from pg_tables where schemaname = 'postroad'")
    assert owners == [(role,)]
    show = "from postroad.django import bus; print(bus.store.address.url)"
    url = postgres_site.manage("shell", "-c", show).split()[-1]
    assert "target_session_attrs=read-write" in url
    assert query(url, "show work_mem") == [("5MB",)]


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"POSTROAD": {"STORE": "x"}}, "POSTROAD has no key 'STORE': choose from NAME"),
        ({"POSTROAD": "shop"}, "POSTROAD must be a dict"),
        ({"POSTROAD": {"RETENTION": "long"}}, "ImproperlyConfigured: in the POSTROAD setting, retention="),
        ({"DATABASES": {}, "INSTALLED_APPS": ["postroad.django"], "ROOT_URLCONF": None}, "postroad.E001"),
    ],
)
def test_bad_settings_name_the_remedy(sqlite_site, settings, complaint):
    sqlite_site.settings = settings
    assert complaint in sqlite_site.manage("check", succeeds=False)


def test_the_checks_find_a_handler_that_cannot_run(sqlite_site):
    (sqlite_site.folder / "broken").mkdir()
    (sqlite_site.folder / "broken" / "handlers.py").write_text(
        "from postroad import Envelope\nfrom postroad.django import bus\n"
        "@bus.handler(on='x')\ndef needy(message: Envelope, missing: complex): ..."
    )
    sqlite_site.settings = {"INSTALLED_APPS": ["postroad.django", "library", "broken"]}
    printed = sqlite_site.manage("check", "--pythonpath", str(sqlite_site.folder), succeeds=False)
    assert "postroad.E002" in printed and "needy" in printed
