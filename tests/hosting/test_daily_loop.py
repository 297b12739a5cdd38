"""`postroad run` with --only, --except, --inline and --reload, and as a container's first process."""

import os
import signal
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from tests.support.markers import notes
from tests.support.records import failures, unfinished
from tests.support.waiting import eventually


@pytest.fixture
def project(sqlite_url, new_project):
    return new_project(sqlite_url)


@pytest.fixture
def app(project):
    return project.load("tests.hosting.apps.jobs")


def send_to_all(app):
    for channel in ("mail", "digest", "predict"):
        app.bus.send(app.Job(1), to=channel)


def test_only_and_except_divide_the_subscriptions_and_their_resources(project, app):
    send_to_all(app)
    first = project.run_until_idle("--only", "send_*")
    assert [len(notes(project, each)) for each in ("mail", "digest", "predicted", "models")] == [1, 1, 0, 0]
    assert "left to other workers: adebug, debug, nightly, orphan, predict, slow" in first.log
    assert project.query("select count(*) from postroad.subscription where undeclared") == [(0,)]
    assert project.query("select count(*) from postroad.schedule where last_at is not null") == [(0,)]

    send_to_all(app)
    project.run_until_idle("--except", "send_mail,nightly", "--except", "send_digest")
    assert [len(notes(project, each)) for each in ("mail", "digest", "predicted", "models")] == [1, 1, 2, 1]


def test_status_names_a_subscription_that_every_worker_leaves_out(project, app):
    project.start("--except", "predict,slow").ready()
    project.start("--only", "slow").ready()
    assert project.json("status")["problems"] == [
        "every worker of jobs leaves predict out: start one without that --only or --except"
    ]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        (["--only", "send_mial"], "no subscription 'send_mial': choose from adebug, debug, nightly"),
        (["--except", ""], "no subscription ''"),
        (["--except", "*"], "leaves no subscription"),
        (["--inline", "--workers", 2], "leave --workers out"),
    ],
)
def test_a_wrong_option_is_one_line(project, app, options, error):
    done = project.postroad("run", "app:bus", *options, check=False)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1) and error in done.stderr


@contextmanager
def started(project, command, **env):
    log = project.folder / "output"
    with log.open("wb") as output:
        options = {"stdin": subprocess.PIPE, "stdout": output, "stderr": output, "start_new_session": True}
        process = subprocess.Popen(command, cwd=project.folder, env=os.environ | project.env | env, **options)
    try:
        with closing(process.stdin):
            yield process, log.read_text
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        print(log.read_text())


RUN = [sys.executable, "-u", "-m", "postroad", "run", "app:bus"]


def type_at_prompt(process, output, number, text):
    eventually(lambda: output().count("(Pdb)") >= number)
    process.stdin.write(f"{text}\n".encode())
    process.stdin.flush()


@pytest.mark.parametrize("channel", ["debug", "adebug"])
def test_inline_prompts_for_one_run_at_a_time_and_without_a_timeout(project, app, channel):
    app.bus.send_many([app.Job(1), app.Job(2)], to=channel)
    command = [*RUN, "--inline", "--until-idle", "--except", "nightly"]
    with started(project, command, IMPATIENT="1") as (process, output):
        type_at_prompt(process, output, 1, "p __import__('time').sleep(2.5) or f'job {job.number + 40}'")
        type_at_prompt(process, output, 2, "continue")
        type_at_prompt(process, output, 3, "continue")
        assert process.wait(100) == 0
        assert "'job 41'" in output() and "timeout" not in output()
    assert (notes(project, "debugged"), failures(project)) == (["1", "2"], [])


def test_quitting_the_debugger_stops_the_service_and_spends_no_attempt(project, app):
    app.bus.send_many([app.Job(1), app.Job(2)], to="debug")
    with started(project, [*RUN, "--inline", "--except", "nightly"]) as (process, output):
        type_at_prompt(process, output, 1, "quit\ny")
        assert process.wait(100) == 0
    assert ([each.attempts for each in unfinished(project)], failures(project)) == ([0, 0], [])


def test_a_save_at_the_debuggers_prompt_counts_as_no_crash(project, app):
    app.bus.send(app.Job(1), to="debug")
    with started(project, [*RUN, "--inline", "--reload", "--except", "nightly"]) as (process, output):
        eventually(lambda: "(Pdb)" in output())
        with (project.folder / "app.py").open("a") as source:
            source.write("# edited\n")
        eventually(lambda: output().count("(Pdb)") == 2)
        assert project.query("select attempts, crash_count from postroad.delivery") == [(0, 0)]
        process.terminate()
        assert process.wait(100) == 0


def test_a_breakpoint_in_a_worker_process_is_skipped_with_advice(project, app):
    app.bus.send(app.Job(1), to="debug")
    service = project.run_until_idle("--only", "debug")
    assert notes(project, "debugged") == ["1"]
    assert "app.py, line" in service.log and "postroad run --inline" in service.log


@pytest.mark.parametrize("options", [[], ["--inline"]])
def test_reload_follows_each_save_and_recovers_from_a_syntax_error(project, app, options):
    path = project.folder / "app.py"
    source = path.read_text()
    service = project.start("--reload", *options, env={"PYTHONDONTWRITEBYTECODE": ""}).ready()

    def save(text):
        """The size and the time stay the same, as for two quick saves, which Python's cache takes for one."""
        before, draft = path.stat(), path.with_suffix(".draft")
        draft.write_text(text)
        os.utime(draft, ns=(before.st_atime_ns, before.st_mtime_ns))
        draft.replace(path)

    def handles_as(version):
        app.bus.send(app.Job(1), to="mail")
        return f"{version} 1" in notes(project, "mail")

    save(source.replace('"first"', '"again"'))
    eventually(lambda: handles_as("again"))
    save(f"{source}\ndef broken(:\n")
    eventually(lambda: "SyntaxError" in service.log and "save a file to start it again" in service.log)
    save(source.replace('"first"', '"fixed"'))
    eventually(lambda: handles_as("fixed"))
    assert service.stop() == 0
    assert service.workers() == []


def test_the_service_does_not_outlive_a_killed_reloader(project, app):
    service = project.start("--reload").ready()
    service.process.kill()
    eventually(lambda: "jobs: stopped" in service.log)


def test_as_the_first_process_it_reaps_orphans(project, app):
    unshare = ["unshare", "--pid", "--fork", "--kill-child"]
    if sys.platform != "linux" or subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot make a PID namespace")

    def children(pid):
        return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()

    app.bus.send_many([app.Job(number) for number in range(5)], to="orphan")
    with started(project, [*unshare, *RUN]) as (process, output):
        eventually(lambda: output().count("left an orphan") == 5)
        [supervisor] = children(process.pid)
        eventually(lambda: len(children(supervisor)) == 1)


def test_ctrl_c_under_reload_lets_a_handler_finish(project, app):
    service = project.start("--reload", "--grace", 100).ready()
    app.bus.send(app.Job(1), to="slow")
    eventually(lambda: notes(project, "slow"))
    service.signal_all(signal.SIGINT)
    eventually(lambda: "jobs: stopping" in service.log)
    ticks = len(notes(project, "slow"))
    eventually(lambda: len(notes(project, "slow")) > ticks + 50)
    (project.folder / "go").touch()
    assert (service.wait(), notes(project, "slow")[-1]) == (0, "ended")
