"""A folder source whose worker is killed in the middle and at the end of a file."""

import os
import signal
from dataclasses import dataclass
from pathlib import Path

from postroad import Bus, command
from postroad.core.messages import chunks
from postroad.endpoints import FolderSource
from postroad.endpoints.folders import disk
from postroad.sending.intake import Intake
from tests.support.database import connection_type, execute

HERE = Path(__file__).parent
Db = connection_type(os.environ["POSTROAD_STORE"])


@command("in.row", key="account")
@dataclass
class Row:
    account: str
    number: int


bus = Bus("depot")
bus.add_source(FolderSource(HERE / "inbox", Row, quiet=0))


@bus.handler
def keep(row: Row, db: Db) -> None:
    execute(db, "insert into seen (number) values (?)", row.number)


def accept(intake, chunk, real=Intake.accept):
    accepted = real(intake, chunk)
    for number in (75, 209):  # the middle of the third file, and the end of the seventh
        if any(b":%d}" % number in each.body for each in chunk) and not (HERE / f"died-{number}").exists():
            (HERE / f"died-{number}").touch()
            os.kill(os.getpid(), signal.SIGKILL)
    return accepted


if os.environ.get("DIE"):
    Intake.accept, chunks._MAX_MESSAGES = accept, 10
    if os.environ["DIE"] == "unlocked":  # as on machines whose file system shares no locks
        disk.fcntl = type("NoLocks", (), {"flock": lambda *_: None, "LOCK_EX": 0, "LOCK_NB": 0})
