"""`postroad demo` with real processes, stores, brokers and kills."""

import signal
from pathlib import Path

import httpx
import pytest

from tests.demo.running import Demo
from tests.support.database import query
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(600)


@pytest.mark.parametrize(
    ("store", "broker"), [("sqlite", None), ("postgres", "rabbitmq"), ("postgres", "kafka")]
)
def test_the_books_balance_under_random_kills(request, tmp_path, store, broker):
    url = request.getfixturevalue(f"{store}_url")
    options = [f"--broker={request.getfixturevalue(broker).url}"] if broker else []
    with Demo(tmp_path, "--kills=4", f"--store={url}", *options) as demo:
        demo.says(r"(?s)(got SIGKILL.*){4}")
        # Kills make deadlines pass, most of all on Kafka, so it goes on until an order gets through.
        eventually(
            lambda: (
                demo.process.poll() is not None
                or query(url, "select 1 from requisition where state = 'despatched'")
            ),
            200,
        )
        demo.process.send_signal(signal.SIGINT)
        demo.balances()
    # If the outside world is not on the retailer's store, the broker was its only way in.
    buses = {bus for (bus,) in query(url, "select bus from postroad.subscription")} - {""}
    assert buses == ({"retail"} if broker else {"retail", "retail-outside"})
    assert query(url, "select count(*) from entry")[0][0] > 0
    assert query(url, "select count(*) from quote")[0][0] > 0


def test_a_person_drops_a_file_and_opens_the_console_and_their_own_store_is_left_alone(tmp_path):
    theirs = {"POSTROAD_STORE": f"sqlite:///{tmp_path}/real.db", "POSTROAD_BROKER": "no broker's URL"}
    with Demo(tmp_path, "--kills=0", env=theirs) as demo:
        folder = Path(demo.says(r"Drop a file +(.*)\n")[1])
        (folder / "mine\x1b[2J.csv").write_text("order;item;quantity\nA;007;12\nB;008;many\n")
        demo.says("mine .2J.csv: it answers A, which is no order of ours")
        demo.says('invalid: .*mine.*csv, row 3, column "quantity"')
        with httpx.Client(trust_env=False, follow_redirects=True, timeout=60) as browser:
            page = browser.get(demo.says(r"Console +(http://127.0.0.1:.*)")[1])
        assert page.status_code == 200 and "book_payment" in page.text
        demo.process.send_signal(signal.SIGINT)
        demo.balances()
    assert not (tmp_path / "real.db").exists()


def test_it_fails_when_the_books_are_off(tmp_path, sqlite_url):
    with Demo(tmp_path, "--seconds=1", "--kills=0", f"--store={sqlite_url}") as demo:
        demo.says("Drop a file")
        query(sqlite_url, "update takings set cents = cents + 1")
        assert demo.process.wait(400) == 1
        assert "the takings of all accounts" in demo.output and demo.output.endswith("The books are off.\n")


def test_it_refuses_a_database_that_is_in_use(tmp_path, store_url):
    query(store_url, "create table customer (id text)")
    with Demo(tmp_path, "--exit", f"--store={store_url}") as demo:
        assert demo.process.wait(100) == 1
        assert demo.output.endswith("already has tables: give the demo an empty database\n")
        assert [*demo.temporary.iterdir()] == []


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_it(tmp_path, number):
    with Demo(tmp_path) as demo:
        demo.says(r"worker \d+ is running")
        demo.process.send_signal(number)
        demo.process.wait(100)
        eventually(lambda: not demo.processes())
        assert number == signal.SIGKILL or [*demo.temporary.iterdir()] == []


def test_further_signals_do_not_cut_its_clean_up_short(tmp_path):
    with Demo(tmp_path) as demo:
        demo.says(r"worker \d+ is running")
        while demo.process.poll() is None:
            demo.process.terminate()
        eventually(lambda: not demo.processes())
        assert [*demo.temporary.iterdir()] == [] and "Traceback" not in demo.output
