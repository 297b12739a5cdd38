"""Services with stores of their own, which share only a broker."""

import textwrap
import uuid

from tests.support.waiting import eventually

EFFECTS = "create table effect (n integer primary key autoincrement, key text, value text)"
HELPERS = """
NS = {namespace!r}

def record(db, key, value):
    execute(db, "insert into effect (key, value) values (?, ?)", str(key), str(value))
"""

PAYMENTS = """
    @command(NS + ".pay", key="account", id="id")
    @dataclass
    class Pay:
        id: str
        account: str
        number: int

    @event(NS + ".paid", key="account")
    @dataclass
    class Paid:
        account: str
        number: int
"""
QUESTIONS = """
    @command(NS + ".ask")
    @dataclass
    class Ask:
        number: int

    @document(NS + ".answer")
    @dataclass
    class Answer:
        number: int
"""
BANK = """
    @bus.handler
    def pay(payment: Pay, db: Db) -> Paid:
        record(db, payment.account, payment.number)
        return Paid(payment.account, payment.number)
"""
SHOP = """
    @bus.handler
    def paid(event: Paid, db: Db):
        record(db, event.account, event.number)
"""


def numbered(count, keys):
    """What `Site.by_key` gives once payments 0 to `count` have each had their effect, in order."""
    return {f"a{key}": [str(number) for number in range(key, count, keys)] for key in range(keys)}


class Site:
    """One service. In its source, `NS` is a word that keeps its names apart on a shared broker."""

    def __init__(self, project, namespace, name, broker):
        self.project = project
        self._head = HELPERS.format(namespace=namespace) + f'\nbus = Bus(NS + "-{name}", broker={broker!r})\n'
        project.query(EFFECTS)

    def write(self, *sources):
        self.app = self.project.write(self._head + "".join(map(textwrap.dedent, sources)))
        self.bus = self.app.bus
        return self

    def start(self, *options):
        self.service = self.project.start(*options)
        return self

    def connected(self):
        """Wait until its queue or topics are there."""

        def has_intake():
            assert self.service.process.poll() is None, self.service.log
            return self.service.workers() and self.health("intake%") == {None}

        eventually(has_intake)
        return self

    def pay(self, numbers, keys=1):
        self.bus.send_many(self.app.Pay(f"p{number}", f"a{number % keys}", number) for number in numbers)

    def health(self, name="%"):
        return {
            row[0]
            for row in self.project.query("select problem from postroad.health where name like ?", name)
        }

    def effects(self):
        return [tuple(row) for row in self.project.query("select key, value from effect order by n")]

    def by_key(self):
        values = {}
        for key, value in self.effects():
            values.setdefault(key, []).append(value)
        return values

    def await_effects(self, count, timeout=60):
        eventually(lambda: self.project.query("select count(*) from effect")[0][0] >= count, timeout)
        return self.effects()

    def unfinished(self):
        """The state, reason and attempts of each, in order."""
        rows = self.project.query("select state, reason, attempts from postroad.delivery order by message")
        return [tuple(row) for row in rows]


def namespace():
    return f"t{uuid.uuid4().hex[:8]}"
