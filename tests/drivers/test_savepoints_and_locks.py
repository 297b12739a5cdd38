from tests.support.records import bodies, unfinished


def test_a_send_through_db_is_undone_with_its_savepoint(project):
    app = project.load("tests.drivers.apps.savepoints")
    for channel in ("go", "go.orm"):
        app.bus.send_many([app.Go(1), app.Go(1)], to=channel)

    project.run_until_idle()

    assert [each["word"] for each in bodies(project, "said")] == ["first", "kept", "last"] * 2
    assert [each["word"] for each in bodies(project, "said.orm")] == ["kept"] * 2


def test_async_handlers_with_a_blocking_db_do_not_lock_each_other_out(postgres_url, new_project):
    project = new_project(postgres_url)
    project.query("create table counter as select 0 as n")
    app = project.load("tests.drivers.apps.row_locks")
    for name in "ab":
        app.bus.send_many(map(app.Go, range(3)), to=f"go.{name}")

    project.run_until_idle()

    assert project.query("select n from counter") == [(6,)]
    assert unfinished(project) == []
