"""Sources and sinks on real workers, which are killed and lose their connections at random."""

import json
import os
import random
import signal
from contextlib import nullcontext, suppress

import pytest
from servers import Proxy

from tests.endpoints.mails import Account, mail
from tests.endpoints.partners import collect
from tests.support.waiting import eventually

SCALE = int(os.environ.get("POSTROAD_TEST_SCALE", "1"))  # for a longer run
FAULTS = 8 * SCALE
FILES, ROWS = 3 * FAULTS, 20


def load(project, url, options, role="source"):
    settings = {"PARTNER_URL": url, "PARTNER_OPTIONS": json.dumps(options), "PARTNER_ROLE": role}
    settings["POSTROAD_TEST_PRELOAD"] = "postroad.endpoints asyncssh imap_tools s3fs"
    app = project.load("tests.endpoints.apps.partners", **settings)
    project.query("create table seen (id integer primary key autoincrement, number integer)")
    return app


def run_with_faults(project, proxy, progress, total):
    """Each fault strikes as soon as the work has passed a random point, so while more is under way."""
    chance = random.Random(total)
    service = project.start("--workers", 2, env={"SMALL_COMMITS": "1"}).ready()
    for number, point in enumerate(sorted(chance.sample(range(1, total * 9 // 10), FAULTS))):
        eventually(lambda point=point: progress() >= point)
        if proxy and number % 2:
            proxy.cut()
        else:
            for worker in service.workers():
                with suppress(ProcessLookupError):
                    os.kill(worker, signal.SIGKILL)
    eventually(lambda: progress() >= total, timeout=60 * SCALE)
    return service


def rows_of(file):
    return "account,number\n" + "".join(f"a,{n}\n" for n in range(ROWS * file, ROWS * (file + 1)))


def check_rows(project, proxy, is_all_archived):
    def stored():
        return project.query("select count(*) from postroad.message where channel = 'partner.row'")[0][0]

    run_with_faults(project, proxy, stored, FILES * ROWS)
    eventually(lambda: is_all_archived() and not project.query("select 1 from postroad.delivery"))
    assert [n for (n,) in project.query("select number from seen order by id")] == list(range(FILES * ROWS))


@pytest.mark.parametrize(("partner", "store_url"), [("sftp", "postgres"), ("s3", "sqlite")], indirect=True)
def test_a_folder_gives_every_record_once_and_in_order(partner, project):
    for file in range(FILES):
        partner.drop(f"{file:04}.csv", rows_of(file))
    with Proxy(partner.server) as proxy:
        load(project, *partner.through(proxy))
        check_rows(project, proxy, lambda: not partner.files() and len(partner.files("archive")) >= FILES)


def test_a_mailbox_gives_every_record_once_and_in_order(dovecot, project):
    account = Account(dovecot)
    account.deliver(*(mail(("rows.csv", rows_of(file))) for file in range(FILES)))
    with Proxy(dovecot) as proxy, account.client:
        load(project, proxy.url_for(account.url), {"cafile": str(dovecot.certificate)})
        check_rows(project, proxy, lambda: (account.count(), account.count("INBOX.archive")) == (0, FILES))


@pytest.mark.parametrize(
    ("partner", "store_url"), [("local", "sqlite"), ("sftp", "sqlite"), ("s3", "postgres")], indirect=True
)
def test_a_sink_writes_every_file_once_though_the_partner_collects(partner, project):
    contents, taken = [b"%05d" % n * 2000 for n in range(15 * FAULTS)], []

    def collected():
        taken.extend(content for _, content in collect(partner))
        return len(taken)

    with Proxy(partner.server) if partner.server else nullcontext() as proxy:
        app = load(project, *partner.through(proxy) if proxy else (partner.url, {}), role="sink")
        app.bus.send_many(app.Note(f"{n % 7}.txt", content) for n, content in enumerate(contents))
        run_with_faults(project, proxy, collected, len(contents))
        eventually(lambda: not project.query("select 1 from postroad.delivery"))
    collected()
    assert sorted(taken) == contents


@pytest.mark.parametrize(("partner", "store_url"), [("sftp", "sqlite")], indirect=True)
@pytest.mark.parametrize("role", ["source", "sink"])
def test_status_and_until_idle_tell_of_a_refused_login(partner, project, role):
    url, options = partner.url.replace("@", ":s3cret@"), {"known_hosts": partner.options["known_hosts"]}
    load(project, url, options, role)
    service = project.start().ready()
    eventually(lambda: "refuses the login" in service.log)
    status = project.postroad("status", "--check", "--json", check=False)
    assert status.returncode == 1 and "refuses the login" in status.stdout
    once = project.start("--until-idle")
    assert once.wait() == 1 and "refuses the login" in once.log
    assert "s3cret" not in status.stdout + service.log + once.log
