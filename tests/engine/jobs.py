"""Loads the applications in `apps`, and reads the rows that their handlers write."""

from tests.support.database import query

SOURCE = """
import signal, time

@command("job", key="key", id="number")
@dataclass
class Job:
    number: int
    key: str | None = None
    cents: int = 0

@event("done", key="key")
@dataclass
class Done:
    number: int
    key: str | None

bus = Bus("app")

def note(name, text=""):
    with (HERE / name).open("a") as file:
        file.write(f"{text}\\n")

def first_time(name):
    try:
        (HERE / name).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True

def block_until(name):
    while not (HERE / name).exists():
        time.sleep(0.01)

def write(db, job):
    execute(db, "insert into effect (number) values (?)", job.number)
    return Done(job.number, job.key)
"""


def write_app(project, handlers):
    query(
        project.url,
        "create table if not exists effect (id integer primary key autoincrement, number integer)",
    )
    return project.write(SOURCE + handlers)


def load_app(project, name, **settings):
    project.query("create table if not exists effect (id integer primary key autoincrement, number integer)")
    return project.load(f"tests.engine.apps.{name}", **settings)


def effects(project):
    return [number for (number,) in project.query("select number from effect order by id")]


def notes(project, name):
    path = project.folder / name
    return path.read_text().splitlines() if path.exists() else []
