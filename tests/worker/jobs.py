"""Loads the applications in `apps`, and reads the rows that their handlers write."""


def load_app(project, name, **settings):
    project.query("create table if not exists effect (id integer primary key autoincrement, number integer)")
    return project.load(f"tests.worker.apps.{name}", **settings)


def effects(project):
    return [number for (number,) in project.query("select number from effect order by id")]
