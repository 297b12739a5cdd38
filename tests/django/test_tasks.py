import django
import pytest

pytestmark = pytest.mark.skipif(django.VERSION < (6,), reason="django.tasks needs Django 6 and Python 3.12")

BACKEND = {"BACKEND": "postroad.django.tasks.Backend"}


@pytest.mark.parametrize("kind", ["memory", "sqlite", "postgres"])
def test_a_projects_own_tests_pass(kind, request):
    assert "Ran 17 tests" in request.getfixturevalue(f"{kind}_site").manage("test", "library.task_cases")


def test_a_queue_gets_workers_of_its_own_and_results_follow_the_runs(site):
    site.play("queues_and_statuses")


def test_only_an_unfinished_task_runs_again_after_its_worker_is_killed(site):
    site.play("killed_workers")


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"TASKS": {"default": BACKEND | {"OPTIONS": {"RETRY": 1}}}}, "no key 'RETRY': choose from ATTEMPTS"),
        ({"TASKS": {"default": BACKEND | {"OPTIONS": {"ATTEMPTS": 0}}}}, "it is 1 or more"),
        ({"TASKS": {"default": BACKEND | {"QUEUES": "mail"}}}, "must be a list"),
        ({"TASKS": {"default": BACKEND | {"QUEUES": ["a b"]}}}, "in TASKS['default'], 'library.tasks.a b'"),
        ({"TASKS": {"default": BACKEND | {"QUEUES": ["*"]}}}, "is no channel name"),
    ],
)
def test_bad_settings_name_the_remedy(sqlite_site, settings, complaint):
    sqlite_site.settings = settings
    assert complaint in sqlite_site.manage("check", succeeds=False)


def test_the_backend_needs_the_app(sqlite_site):
    sqlite_site.settings = {"INSTALLED_APPS": ["library"]}
    code = "import library.tasks; from django.core.management import call_command; call_command('check')"
    assert 'Add "postroad.django" to INSTALLED_APPS' in sqlite_site.manage(
        "shell", "-c", code, succeeds=False
    )
