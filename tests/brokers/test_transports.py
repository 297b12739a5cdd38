"""Transports from outside Postroad: objects, and URL schemes that packages register."""

import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass

import pytest

from postroad import Bus, DeclarationError, PostroadError, Queue
from postroad.brokers import Interest, Transport, open_transport
from postroad.brokers.routing import Binding, Routing
from tests.brokers.services import numbered
from tests.docs import runner
from tests.support.project import CHECKOUT
from tests.support.waiting import eventually


class Minimal(Transport):
    def declare(self, service, interests):
        pytest.fail("it connected")

    def publisher(self):
        pytest.fail("it connected")

    def consumer(self, service, interests):
        pytest.fail("it connected")


@dataclass(frozen=True)
class WithQueues(Minimal):
    """It is frozen, unhashable and false, none of which may matter."""

    queues: list
    place_types = (Queue,)

    def __len__(self):
        return len(self.queues)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a distribution with one entry point on the path, and returns the folder for its modules."""
    folder = tmp_path / "site-packages"

    def install(package, entry_point):
        metadata = folder / f"{package}-1.0.dist-info"
        metadata.mkdir(parents=True)
        (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        (metadata / "entry_points.txt").write_text(f"[postroad.transports]\n{entry_point}\n")
        monkeypatch.syspath_prepend(folder)
        return folder

    return install


def source_names(bus):
    with closing(bus):
        return [source.name for source in bus.application().sources if "monitor" not in source.name]


def test_the_documented_transport_carries_workers_messages_as_a_package(install, new_site, tmp_path_factory):
    folder = install("memory", "memory = memory_server:from_url")
    for block in runner.blocks(CHECKOUT / "docs" / "transports.md"):
        if block.text.startswith(("# memory.py", "# memory_server.py")):
            (folder / block.text.split()[1]).write_text(block.text)
    socket = tmp_path_factory.mktemp("memory") / "socket"
    bank, shop = new_site("bank", f"memory://{socket}", postgres=True), new_site("shop", f"memory://{socket}")
    for site in bank, shop:
        site.project.env["PYTHONPATH"] += f":{folder}"
    bank.load("payments", "bank").start("--workers=2")
    shop.load("payments", "shop").start()
    shop.pay(range(200), keys=10)
    eventually(lambda: "intake from MemoryTransport: the memory broker is unreachable" in bank.service.log)

    with subprocess.Popen([sys.executable, folder / "memory_server.py", socket]) as server:
        try:
            shop.await_effects(200)
            assert bank.by_key() == shop.by_key() == numbered(200, 10)
            assert (bank.service.stop(), shop.service.stop()) == (0, 0)
        finally:
            server.terminate()
    assert "Traceback" not in bank.service.log + shop.service.log


def test_an_object_goes_wherever_a_url_does(sqlite_url):
    given, used, bound = Bus("a", sqlite_url, Minimal()), Bus("b", sqlite_url, ""), Bus("c", sqlite_url, "")
    used.use_broker(Minimal())
    transport = Minimal()
    bound.bind("x", broker=transport), bound.bind("y", broker=transport)
    for bus in given, used, bound:
        assert source_names(bus) == ["intake from Minimal", "relay to Minimal"]


def test_a_binding_leaves_the_given_object_unchanged(sqlite_url):
    transport = WithQueues([])
    routed = Routing(transport, {"x": Binding(("x",), Queue("q"), None)}).transports["WithQueues"]
    assert (routed.routes, transport.routes) == ({"x": Queue("q")}, {})
    assert routed.queues is transport.queues
    bus = Bus("a", sqlite_url, "")
    bus.use_broker(transport)
    assert source_names(bus) == ["intake from WithQueues", "relay to WithQueues"]


def test_a_transport_without_places_refuses_one():
    with pytest.raises(DeclarationError, match="Minimal has no such places: leave the place out"):
        Routing(Minimal(), {"x": Binding(("x",), Queue("q"), None)})


def test_brokers_with_one_name_report_their_health_apart(sqlite_url):
    bus = Bus("a", sqlite_url, "amqp://127.0.0.1:1/one")
    bus.bind("x", broker="amqp://127.0.0.1:1/two")
    assert len(set(source_names(bus))) == 4


@pytest.mark.parametrize("wrong", [Minimal, object(), b"amqp://user:s3cret@127.0.0.1:1", 0])
def test_an_object_that_is_no_transport_is_refused_at_once(wrong):
    bus = Bus("a")
    for use in (
        lambda: Bus("a", broker=wrong),
        lambda: bus.use_broker(wrong),
        lambda: bus.bind("x", broker=wrong),
    ):
        with pytest.raises(DeclarationError, match="give a URL, or an instance of a subclass") as raised:
            use()
        assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    ("entry_points", "remedy"),
    [
        (["other = builtins:str"], r"sqs://, other://, or install a package that has 'mine'"),
        (["mine = no_such_module:make"], r"No module named 'no_such_module'\): reinstall its package"),
        (["mine = builtins:no_such_name"], "correct the entry point"),
        (["mine = math:pi"], "point it at a class or function"),
        (["mine = builtins:str"], "returned a str: make it return an instance"),
        (["mine = builtins:str", "mine = builtins:repr"], "uninstall all but one"),
    ],
)
def test_a_wrong_entry_point_is_explained_without_the_password(install, entry_points, remedy):
    for number, entry_point in enumerate(entry_points):
        install(f"package{number}", entry_point)
    with pytest.raises(DeclarationError, match=remedy) as raised:
        open_transport("mine://user:s3cret@127.0.0.1:1")
    assert "s3cret" not in str(raised.value)


def test_a_package_cannot_replace_a_built_in_scheme(install):
    install("package", "amqp = no_such_module:make")
    assert open_transport("AMQP://user:s3cret@127.0.0.1:1").name == "amqp://127.0.0.1:1"


@pytest.mark.parametrize(("scheme", "client"), [("amqp", "pika"), ("kafka", "confluent_kafka")])
def test_only_a_worker_needs_the_client_library(scheme, client, new_site, monkeypatch):
    url = f"{scheme}://127.0.0.1:1"
    shop = new_site("shop", url).load("payments")
    program = f"import sys, app; app.bus.send(app.Pay('p', 'a', 1)); assert {client!r} not in sys.modules"
    subprocess.run([sys.executable, "-c", program], cwd=shop.project.folder, check=True)
    monkeypatch.setitem(sys.modules, client, None)
    with pytest.raises(PostroadError, match="pip install 'postroad"):
        shop.bus.application().start()


@pytest.mark.parametrize(
    ("interest", "kind", "matches"),
    [
        (Interest("a.b", "event"), "command", True),
        (Interest("a.*", "event"), "event", True),
        (Interest("a.*", "event"), "command", False),
        (Interest("a.#", "command"), "document", True),
        (Interest("a", "event"), "event", False),
    ],
)
def test_an_interest_matches_as_the_built_in_brokers_route(interest, kind, matches):
    assert interest.matches("a.b", kind) is matches


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        *(
            (each, "return a list with one Outcome for each")
            for each in ("none", "status", "strings", "short")
        ),
        ("envelopes", "Connection.receive returned the wrong list: return a list of Received"),
        ("drained", "return True or False"),
        ("publisher", "Faulty.publisher returned the wrong NoneType"),
        ("raises", "Connection.acknowledge raised KeyError at"),
    ],
)
def test_a_mistake_in_a_transport_is_named_and_fails_until_idle(sqlite_url, new_project, mistake, error):
    project = new_project(sqlite_url)
    project.load("tests.brokers.apps.faulty_transport", MISTAKE=mistake)
    service = project.start("--until-idle", "--workers", 1)
    assert service.wait() == 1
    assert error in service.log and "hunter2" not in service.log


def test_a_publisher_that_raises_a_socket_error_is_replaced(sqlite_url, new_project):
    project = new_project(sqlite_url)
    project.load("tests.brokers.apps.faulty_transport", MISTAKE="drops")
    log = project.run_until_idle("--workers", 1).log
    assert "raised BrokenPipeError" in log and "hunter2" not in log
    assert project.query("select count(*) from postroad.delivery") == [(0,)]


def test_an_entry_point_that_takes_no_url_is_refused(install):
    install("wrong", "wrong = threading:Event")
    with pytest.raises(DeclarationError, match="wrong:// raised TypeError: it must take the URL"):
        open_transport("wrong://user:hunter2@host")
