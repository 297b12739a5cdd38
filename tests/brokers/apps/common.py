"""What the applications in this folder share. `Site.load` sets the environment that they read."""

import os
from pathlib import Path

from postroad import Bus
from tests.support.database import execute


def new_bus():
    return Bus(f"{os.environ['NAMESPACE']}-{os.environ['SERVICE']}", broker=os.environ["BROKER"])


def add_roles(module):
    """Call the module's functions that `ROLES` names. Each adds handlers or bindings to its bus."""
    for role in os.environ["ROLES"].split():
        module[role]()


def record(db, key, value):
    execute(db, "insert into effect (key, value) values (?, ?)", str(key), str(value))


def is_worker():
    """A worker runs in its project's folder, while the test's own process imports the module elsewhere."""
    return Path("app.py").exists()
