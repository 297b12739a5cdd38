"""Starts the tests' Python processes as forks of a server that has already imported the libraries.

Imports take most of the CPU of a short process, and the tests start thousands. After `install`,
`subprocess` forks these commands, and starts all others as usual:

- `python -m postroad`, and the workers that it starts
- `python -m tests...`, and scripts in the `tests` folder

A fork is a child of its caller, with its own environment, folder, files and signals. It imports its
application afresh. POSTROAD_TEST_PRELOAD in its environment names more libraries for the server to import.

This needs Linux. POSTROAD_TEST_FORK=0 turns it off.
"""

import atexit
import ctypes
import fcntl
import gc
import importlib
import inspect
import io
import os
import pickle
import runpy
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

CHECKOUT = Path(__file__).resolve().parents[2]
STARTUP = CHECKOUT / "tests/support/startup"

# One server has only these, for the upgrade tests, which run an earlier Postroad. The other has all.
LIBRARIES = "asyncio msgspec multiprocessing.connection psycopg rich.console rich.table sqlite3 uvloop"
POSTROAD = """
    postroad.cli.commands postroad.worker.process postroad.stores.postgres.store postroad.testing
    postroad.drivers.asyncpg postroad.drivers.sqlalchemy_postgres
    httpx jinja2 starlette.applications psycopg2.extras pika confluent_kafka.admin
    sqlalchemy.orm sqlalchemy.ext.asyncio sqlalchemy.dialects.postgresql sqlalchemy.dialects.sqlite
    django.core.management django.db.migrations django.db.models django.test django.urls django.views.debug
    django.db.backends.postgresql.base django.db.backends.sqlite3.base
"""

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_MAX_REQUEST = 2**17
_execute_child = subprocess.Popen._execute_child
_signature = inspect.signature(_execute_child)
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
_exit_code = None


class Request(NamedTuple):
    arguments: list[str]  # those after `python`
    cwd: str
    env: dict[str, str]
    files: list[int]  # the numbers that the files sent along get in the new process
    blocked_signals: set[int]
    new_session: bool
    ends_with_caller: bool  # so that a pytest that is killed leaves no service running


class Client:
    def __init__(self, connections=None):
        self._is_pytest = connections is None
        self._connections = connections or {}  # by whether the server has imported Postroad
        self._servers = []
        self._settings = _interpreter_settings(os.environ)
        self._pid = os.getpid()
        self._lock = threading.Lock()

    def install(self):
        def execute_child(process, *given):
            options = _signature.bind(process, *given).arguments
            if not self._can_fork(options):
                return _execute_child(process, *given)
            process.pid, process._child_created = self._fork(options), True
            ends = ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite")
            return process._close_pipe_fds(*(options[end] for end in ends))

        subprocess.Popen._execute_child = execute_child

    def close(self):
        subprocess.Popen._execute_child = _execute_child
        for connection in self._connections.values():
            connection.close()
        for server in self._servers:
            server.wait()

    def _can_fork(self, options):
        if isinstance(options["args"], str | os.PathLike) or os.getpid() != self._pid:
            return False
        env = options["env"] or os.environ
        has_other_startup = any(
            Path(folder, "sitecustomize.py").exists() and Path(folder) != STARTUP
            for folder in _python_path(env)
        )
        return (
            _is_ours(list(map(os.fspath, options["args"])))
            and _interpreter_settings(env) == self._settings
            and not (has_other_startup or options["preexec_fn"] or options["uid"])
            and options["process_group"] == -1
            and (self._is_pytest or _runs_this_checkout(env) in self._connections)
        )

    def _fork(self, options):
        streams = enumerate(options[end] for end in ("p2cread", "c2pwrite", "errwrite"))
        files = {number: number if file == -1 else file for number, file in streams}
        files |= {file: file for file in options["pass_fds"]}
        request = Request(
            [os.fspath(each) for each in options["args"][1:]],
            os.path.abspath(options["cwd"] or "."),
            {name: os.fspath(value) for name, value in (options["env"] or os.environ).items()},
            list(files),
            signal.pthread_sigmask(signal.SIG_BLOCK, ()),
            options["start_new_session"],
            self._is_pytest,
        )
        has_postroad = _runs_this_checkout(request.env)
        with self._lock:
            if has_postroad not in self._connections:
                self._connections[has_postroad] = self._start_server(has_postroad)
            connection = self._connections[has_postroad]
            # The server forks twice. When the process in between exits, the other becomes our child.
            _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
            try:
                socket.send_fds(connection, [pickle.dumps(tuple(request))], files.values())
                return int(connection.recv(32))
            finally:
                _prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)

    def _start_server(self, has_postroad):
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            program = f"import {__name__} as it; it.main({theirs.fileno()}, {has_postroad})"
            server = subprocess.Popen(
                [sys.executable, "-P", "-c", program],
                env=self._settings | {"PYTHONPATH": f"{CHECKOUT}{os.pathsep}{STARTUP}"},
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )
        self._servers.append(server)
        ours.recv(32)
        return ours


def is_enabled():
    return sys.platform == "linux" and os.environ.get("POSTROAD_TEST_FORK") != "0"


def _is_ours(command):
    match command:
        case [sys.executable, "-m", module, *_]:
            return module == "postroad" or module.startswith("tests.")
        case [sys.executable, "-P", "-c", program, *_]:
            return program.startswith("from postroad.")
        case [sys.executable, script, *_]:
            return Path(script).is_relative_to(CHECKOUT / "tests")
    return False


def _python_path(env):
    return [folder for folder in env.get("PYTHONPATH", "").split(os.pathsep) if folder]


def _runs_this_checkout(env):
    return not any(Path(folder, "postroad").exists() for folder in _python_path(env))


def _interpreter_settings(env):
    """The variables that Python reads as it starts, apart from those that `_run` applies."""
    return {
        name: value
        for name, value in env.items()
        if name.startswith(("PYTHON", "LC_", "LANG", "TZ", "LD_"))
        and name not in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
    }


def main(file, has_postroad):
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    atexit.register(_exit_without_cleanup)  # registered first, so it runs last
    _use_typer()
    _preload(LIBRARIES + POSTROAD * has_postroad)
    del sys.path[: len(_python_path(os.environ))]
    connection = socket.socket(fileno=file)
    connection.send(b"ready")
    request = _serve(connection)
    while request.arguments[0] != "-P":  # Workers start no workers, so they need no server.
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        if os.fork():
            theirs.close()
            Client({has_postroad: ours}).install()
            break
        # This is the new process's own server, as a process can adopt only its descendants.
        ours.close()
        nothing = os.open(os.devnull, os.O_RDWR)
        for number in request.files:
            os.dup2(nothing, number) if number <= 2 else os.close(number)
        os.close(nothing)
        request = _serve(theirs)
    _run(request)


def _preload(modules):
    gc.disable()
    for module in modules.split():
        importlib.import_module(module)
    gc.freeze()  # A collection in a fork would otherwise copy every page.
    gc.enable()


def _use_typer():
    """It imports Pydantic only when it reads its first command line."""
    import typer

    def command(number: int):
        pass

    app = typer.Typer(add_completion=False)
    app.command()(command)
    typer.main.get_command(app).make_context("command", ["1"])


def _serve(connection):
    """Returns only in a new process, which has the request's files, folder and environment."""
    while True:
        try:
            message, files, _, _ = socket.recv_fds(connection, _MAX_REQUEST, 64)
        except ConnectionError:
            message = None
        if not message:
            os._exit(0)
        request = Request(*pickle.loads(message))
        _preload(request.env.get("POSTROAD_TEST_PRELOAD", ""))
        reader, writer = os.pipe()
        if not (between := os.fork()):
            between = os.getpid()
            if os.fork():
                os._exit(0)
            break
        for file in (writer, *files):
            os.close(file)
        os.waitpid(between, 0)
        connection.send(os.read(reader, 32), socket.MSG_NOSIGNAL)
        os.close(reader)
    if request.ends_with_caller:
        while os.getppid() == between:
            time.sleep(0.001)
        _prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
    if request.new_session:
        os.setsid()
    os.write(writer, str(os.getpid()).encode())
    copies = [fcntl.fcntl(file, fcntl.F_DUPFD, max(request.files) + 1) for file in files]
    for file in (connection.detach(), reader, writer, *files):
        os.close(file)
    for copy, number in zip(copies, request.files, strict=True):
        os.dup2(copy, number)
        os.close(copy)
    os.chdir(request.cwd)
    os.environ.clear()
    os.environ.update(request.env)
    return request


def _run(request):
    """Does what the interpreter does with a command line."""
    global _exit_code
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        _reopen(number, name)
    sys.path[:0] = map(os.path.abspath, _python_path(os.environ))
    sys.dont_write_bytecode = bool(os.environ.get("PYTHONDONTWRITEBYTECODE"))
    sys.modules["__main__"] = ModuleType("__main__")
    if retry := sys.modules.get("postroad.core.handlers.retry"):
        retry.jitter.seed()
    signal.pthread_sigmask(signal.SIG_SETMASK, request.blocked_signals)
    try:
        match request.arguments:
            case ["-m", module, *rest]:
                sys.argv[:], sys.path[:0] = ["-m", *rest], [os.getcwd()]
                runpy.run_module(module, run_name="__main__", alter_sys=True)
            case ["-P", "-c", program, *rest]:
                sys.argv[:] = ["-c", *rest]
                exec(program, vars(sys.modules["__main__"]))
            case [script, *rest]:
                sys.argv[:], sys.path[:0] = [script, *rest], [os.path.dirname(script)]
                runpy.run_path(script, run_name="__main__")
        _exit_code = 0
    except SystemExit as end:
        _exit_code = int(end.code or 0) if isinstance(end.code, int | None) else 1
        raise


def _reopen(number, name):
    """A stream remembers whether its file is a terminal, and whether it can seek."""
    old = getattr(sys, name)
    raw = io.FileIO(number, "w" if number else "r", closefd=False)
    buffered = io.BufferedWriter if number else io.BufferedReader
    new = io.TextIOWrapper(
        raw if number and old.write_through else buffered(raw),
        old.encoding,
        old.errors,
        line_buffering=number == 2 or raw.isatty(),
        write_through=old.write_through,
    )
    setattr(sys, name, new)
    setattr(sys, f"__{name}__", new)


def _exit_without_cleanup():
    """Freeing the preloaded modules one by one would take longer than most commands do."""
    if _exit_code is not None:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(_exit_code)
