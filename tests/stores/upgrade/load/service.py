"""One of the two services: its workers and its sender, in either release, and what its database shows."""

import os
import subprocess
import sys
from collections import defaultdict
from contextlib import closing

from postroad.operations import Operations, Selection
from tests.support.database import connect, execute
from tests.support.waiting import eventually

APP = "tests.stores.upgrade.load.app:bus"
TABLES = [
    """create table if not exists entry (
        id integer primary key autoincrement,
        service text, release text, handler text, key text, number integer
    )""",
    "create index if not exists entry_by_key on entry (service, handler, key)",
    """create table if not exists sent (
        service text, stream text, step integer, release text, primary key (service, stream, step)
    )""",
]


class Sender:
    def __init__(self, project, env, log):
        self._log = log
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "tests.stores.upgrade.load.sender"],
                cwd=project.folder,
                env=os.environ | project.env | env,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                text=True,
            )

    @property
    def errors(self):
        return set(self._log.read_text().splitlines())

    def tell(self, *words):
        print(*words, file=self.process.stdin, flush=True)

    def stop(self):
        self.process.stdin.close()
        assert self.process.wait(150) == 0, self._log.read_text()


class Service:
    def __init__(self, project, name, peer, broker, released_env, cleanup):
        self.project, self.name = project, name
        self._envs = {"old": released_env, "new": {}}
        self._cleanup = cleanup
        self.has_broker = broker is not None
        self.workers, self.senders = {}, {}  # by release
        self.release = "old"  # of the sender that is at work
        project.env |= {"SERVICE": name, "PEER": peer} | ({"POSTROAD_BROKER": broker} if broker else {})
        self._db = cleanup.enter_context(closing(connect(project.url)))
        for statement in TABLES:
            self.query(statement)

    def query(self, sql, *parameters):
        """On one connection, as the test asks many times a second."""
        rows = execute(self._db, sql, *parameters)
        self._db.commit()
        return rows

    def start_workers(self, release, count):
        self.workers[release] = self.project.start("--workers", count, target=APP, env=self._envs[release])

    def await_workers(self, release):
        """Until its queue or topics are there, events for it would be lost."""
        workers = self.workers[release].ready()
        eventually(lambda: not self.has_broker or ": connected" in workers.log)

    def start_sender(self, release):
        log = self.project.folder / f"sender-{release}.log"
        sender = self.senders[release] = Sender(self.project, self._envs[release], log)
        self._cleanup.enter_context(sender.process)
        self._cleanup.callback(sender.process.kill)

    @property
    def sender(self):
        return self.senders[self.release]

    def lift_limit(self):
        with closing(Operations(self.project.url)) as operations:
            operations.control.set_rate(f"{self.name}/pay", None)

    def unblock(self):
        (self.project.folder / "fixed").touch()
        with closing(Operations(self.project.url)) as operations:
            assert operations.mending.retry(Selection(subscription=f"{self.name}/pay")).count == 1
            operations.stuck.run_now(f"{self.name} tomorrow")

    def steps(self):
        """How many steps of each stream it has sent."""
        sql = "select stream, count(*) from sent where service = ? group by stream"
        return {"payments": 0, "orders": 0, "quotes": 0} | dict(self.query(sql, self.name))

    def entries(self, release):
        sql = "select count(*) from entry where service = ? and release = ?"
        return self.query(sql, self.name, release)[0][0]

    def releases(self, handler):
        """By key, the releases that made a handler's entries."""
        found = defaultdict(list)
        sql = "select key, release from entry where service = ? and handler = ? order by id"
        for key, release in self.query(sql, self.name, handler):
            found[key].append(release)
        return found

    def books(self):
        found = defaultdict(list)
        sql = "select handler, key, number from entry where service = ? order by id"
        for handler, key, number in self.query(sql, self.name):
            found[handler, key].append(number)
        return dict(found)

    def unfinished(self):
        """How many messages each subscription has in each state."""
        sql = """select s.name || ' ' || case when d.claim is null then d.state else 'running' end, count(*)
            from postroad.delivery d join postroad.subscription s on s.id = d.subscription
            where s.bus = ? group by 1"""
        return dict(self.query(sql, self.name))

    def open_state(self):
        sql = """select s.name, count(*) from postroad.state
            join postroad.subscription s on s.id = subscription
            where s.bus = ? and label is not null group by 1"""
        return dict(self.query(sql, self.name))

    def payments_in_broker(self, peer):
        """Those that the other service's relay has published, and that are not in this store yet."""
        sql = "select id from postroad.message where channel = ?"
        published = f"{sql} and seq not in (select message from postroad.delivery)"
        channel = f"{self.name}.pay"
        return len(set(peer.query(published, channel)) - set(self.query(sql, channel)))
