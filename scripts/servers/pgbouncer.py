"""PgBouncer in transaction mode, in front of every database of one PostgreSQL server."""

import signal
from urllib.parse import urlsplit

from servers.base import HOST, Command, Folder, Server, find_program
from servers.postgres import Postgres

SETTINGS = """\
[databases]
* = host={host} port={postgres_port}

[pgbouncer]
listen_addr = {host}
listen_port = {port}
unix_socket_dir =
auth_type = trust
auth_file = users.txt
pool_mode = transaction
max_client_conn = 500
server_login_retry = 1
; Give a client a different server connection each time, to expose any reliance on session state.
server_round_robin = 1
"""


class PgBouncer(Server):
    refuses_root = True
    stop_signal = signal.SIGQUIT  # SIGTERM waits for clients to leave in newer versions

    def __init__(self, postgres: Postgres, binaries: Folder = None) -> None:
        super().__init__()
        self._program = find_program(
            "pgbouncer", "/usr/sbin", chosen=binaries, install="apt-get install pgbouncer"
        )
        self._postgres = postgres

    @property
    def url(self) -> str:
        return self.url_for(self._postgres.url)

    def url_for(self, database_url: str) -> str:
        """The URL that reaches the same database through the pool."""
        return f"postgresql://postgres@{HOST}:{self.port}{urlsplit(database_url).path}"

    def _prepare(self) -> None:
        files = {
            "pgbouncer.ini": SETTINGS.format(host=HOST, port=self.port, postgres_port=self._postgres.port),
            "users.txt": '"postgres" ""\n',
        }
        for name, text in files.items():
            (self.folder / name).write_text(text)
            (self.folder / name).chmod(0o644)

    def _command(self) -> Command:
        return [self._program, "pgbouncer.ini"]
