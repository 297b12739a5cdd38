"""RabbitMQ from the machine's own installation."""

import os
import subprocess
from collections.abc import Mapping

from servers.base import HOST, Command, Folder, Server, find_program, free_port

INSTALL = "apt-get install rabbitmq-server"
# Debian's programs on PATH switch to the rabbitmq user; the real ones are here.
DEBIAN_PROGRAMS = "/usr/lib/rabbitmq/bin"
LOOPBACK_ONLY = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}"
NO_BUSY_WAITING = "+sbwt none +sbwtdcpu none +sbwtdio none"


class RabbitMQ(Server):
    def __init__(self, settings: Mapping[str, object] = {}, binaries: Folder = None) -> None:
        """`settings` are lines of rabbitmq.conf.

        `binaries` is a folder that has rabbitmq-server. It defaults to POSTROAD_TEST_RABBITMQ_BIN.
        """
        super().__init__()
        chosen = binaries or os.environ.get("POSTROAD_TEST_RABBITMQ_BIN")
        self._launcher = find_program("rabbitmq-server", DEBIAN_PROGRAMS, chosen=chosen, install=INSTALL)
        self._settings = settings
        self._dist_port, self._epmd_port = free_port(), free_port()
        self._epmd: subprocess.Popen[bytes] | None = None

    @property
    def url(self) -> str:
        return f"amqp://guest:guest@{HOST}:{self.port}/"

    def control(self, *arguments: str) -> str:
        """Run rabbitmqctl, and return what it prints."""
        return self._run(self._launcher.with_name("rabbitmqctl"), "--quiet", *arguments)

    def __exit__(self, *_: object) -> None:
        if self._epmd is not None:
            self._epmd.kill()
            self._epmd.wait()
        super().__exit__()

    def _prepare(self) -> None:
        settings = {
            "listeners.tcp.default": f"{HOST}:{self.port}",
            "max_message_size": 16 * 1024 * 1024,  # as from 4.0
            **self._settings,
        }
        (self.folder / "rabbitmq.conf").write_text("".join(f"{k} = {v}\n" for k, v in settings.items()))
        (self.folder / "plugins").write_text("[].\n")
        (self.folder / "environment").touch()
        self._epmd = self._spawn([find_program("epmd", self._launcher.parent, install=INSTALL)])

    def _command(self) -> Command:
        return [self._launcher]

    def _is_ready(self) -> bool:
        return self._has_logged(b"Server startup complete")

    def _environment(self) -> Mapping[str, str]:
        return {
            # Each RabbitMQ runs on only a few versions of Erlang, so the one installed beside it comes first.
            "PATH": os.pathsep.join([str(self._launcher.parent), *os.get_exec_path()]),
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": str(self._epmd_port),
            "RUNNING_UNDER_SYSTEMD": "true",  # makes the launcher become the server, not its parent
            "RABBITMQ_NODENAME": "postroad@localhost",
            "RABBITMQ_DIST_PORT": str(self._dist_port),
            "RABBITMQ_CONF_ENV_FILE": str(self.folder / "environment"),
            "RABBITMQ_CONFIG_FILE": str(self.folder / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(self.folder / "data"),
            "RABBITMQ_LOG_BASE": str(self.folder),
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": f"{LOOPBACK_ONLY} {NO_BUSY_WAITING}",
            "RABBITMQ_CTL_ERL_ARGS": f"{LOOPBACK_ONLY} {NO_BUSY_WAITING}",
        }
