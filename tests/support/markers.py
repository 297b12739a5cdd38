"""Files through which a test and its worker processes signal each other.

A worker's current directory is its project's folder, so the names are relative to that folder.
"""

import time
from pathlib import Path


def note(name, text=""):
    """Append a line to a file. Unlike a database write, the line survives a rollback."""
    with Path(name).open("a") as file:
        file.write(f"{text}\n")


def notes(project, name):
    """The lines that the project's workers have written with `note`."""
    path = project.folder / name
    return path.read_text().splitlines() if path.exists() else []


def first_time(name):
    """True for the first call with this name in any of the project's processes."""
    try:
        Path(name).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def block_until(name):
    while not Path(name).exists():
        time.sleep(0.01)
