"""The base of every throw-away server: a temporary folder, a loopback port and a process."""

import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

HOST = "127.0.0.1"
TIMEOUT = 300  # seconds, which is long enough for a machine under load

Command = Sequence[str | Path]
Folder = str | Path | None


class NotInstalled(Exception):
    def __init__(self, name: str, install: str) -> None:
        super().__init__(f"{name} is not installed: {install}")


def find_program(name: str, *folders: str | Path, chosen: Folder = None, install: str) -> Path:
    """The program in the `chosen` folder. Without one, in the first of `folders` that has it, or on PATH."""
    if chosen:
        # Skipping the tests or using another version would report a pass for a version that never ran.
        if (found := shutil.which(name, path=Path(chosen).absolute())) is None:
            raise FileNotFoundError(f"{chosen} has no {name}: name the folder that has it, usually bin")
        return Path(found)
    found = shutil.which(name, path=os.pathsep.join([*map(str, folders), *os.get_exec_path()]))
    if found is None:
        raise NotInstalled(name, install)
    return Path(found)


def free_port() -> int:
    """A port below the ephemeral range, so that no client takes it while its server is down."""
    while True:
        port = 10_000 + secrets.randbelow(22_000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind((HOST, port))
            return port


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


class Server(ABC):
    """Runs inside a `with` block, and leaves nothing behind."""

    refuses_root = False
    stop_signal = signal.SIGTERM
    crash_signal = signal.SIGKILL

    def __init__(self) -> None:
        self.port = free_port()
        self._process: subprocess.Popen[bytes] | None = None
        self._account: dict[str, Any] = {}
        if self.refuses_root and os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    @property
    @abstractmethod
    def url(self) -> str: ...

    @abstractmethod
    def _prepare(self) -> None:
        """Write the server's configuration and data files into its new folder."""

    @abstractmethod
    def _command(self) -> Command:
        """The command that runs the server in the foreground."""

    def _environment(self) -> Mapping[str, str]:
        return {}

    def _is_ready(self) -> bool:
        return listens(self.port)

    def _has_logged(self, text: bytes) -> bool:
        """Whether the log has gained this text since the latest start."""
        return text in self.log.read_bytes()[self._log_start :]

    def __enter__(self) -> Self:
        self.folder = Path(tempfile.mkdtemp(prefix=f"postroad-{type(self).__name__.lower()}-"))
        self.log = self.folder / "server.log"
        try:
            if self._account:
                os.chown(self.folder, self._account["user"], self._account["group"])
            self._prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self) -> None:
        """Start on the same port and data, unless running, and wait until clients are served."""
        if self._process is None or self._process.poll() is not None:
            self._log_start = self.log.stat().st_size if self.log.exists() else 0
            self._process = self._spawn(self._command())
        deadline = time.monotonic() + TIMEOUT
        while not self._is_ready():
            if self._process.poll() is not None or time.monotonic() > deadline:
                tail = self.log.read_text(errors="replace")[-3000:]
                raise RuntimeError(f"{type(self).__name__} did not start:\n{tail}")
            time.sleep(0.05)

    def stop(self) -> None:
        """Shut down gracefully, keeping the data."""
        self._end(self.stop_signal)

    def kill(self) -> None:
        """Crash, keeping the data."""
        self._end(self.crash_signal)

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Stand still, as on an overloaded machine."""
        assert self._process is not None
        os.killpg(self._process.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.killpg(self._process.pid, signal.SIGCONT)

    def _end(self, how: signal.Signals) -> None:
        process, self._process = self._process, None
        if process is None or process.poll() is not None:
            return
        os.killpg(process.pid, how)
        try:
            process.wait(TIMEOUT)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def _make_certificate(self) -> None:
        """Write a self-signed `certificate.pem` for the loopback address, and its `key.pem`."""
        request = f"req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=test -addext subjectAltName=IP:{HOST}"
        self._run("openssl", *request.split(), "-keyout", "key.pem", "-out", "certificate.pem")

    def _options(self) -> dict[str, Any]:
        # The caller's own PG* or RABBITMQ_* variables must not point this server at real data.
        environment = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "LC_ALL": "C.UTF-8"}
        return {
            "cwd": self.folder,
            "env": {**environment, **self._environment()},
            "stdin": subprocess.DEVNULL,
            **self._account,
        }

    def _spawn(self, command: Command) -> subprocess.Popen[bytes]:
        with self.log.open("ab") as log:
            return subprocess.Popen(
                command, stdout=log, stderr=log, start_new_session=True, **self._options()
            )

    def _run(self, *command: str | Path) -> str:
        done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, **self._options())
        if done.returncode:
            raise RuntimeError(f"{Path(command[0]).name} failed:\n{done.stdout}{done.stderr}")
        return done.stdout
