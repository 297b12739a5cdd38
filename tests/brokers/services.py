"""Services with stores of their own, which share only a broker."""

import uuid

from tests.support.waiting import eventually

EFFECTS = "create table effect (n integer primary key autoincrement, key text, value text)"


def numbered(count, keys):
    """What `Site.by_key` gives once payments 0 to `count` have each had their effect, in order."""
    return {f"a{key}": [str(number) for number in range(key, count, keys)] for key in range(keys)}


class Site:
    """One service. Its namespace keeps its names apart from other tests' on a shared broker."""

    def __init__(self, project, namespace, name, broker):
        self.project = project
        self._settings = {"NAMESPACE": namespace, "SERVICE": name, "BROKER": broker}
        project.query(EFFECTS)

    def load(self, app, *roles, **settings):
        """Use a module of `apps`, with the roles that these functions of it add."""
        module = f"tests.brokers.apps.{app}"
        self.app = self.project.load(module, ROLES=" ".join(roles), **self._settings, **settings)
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
