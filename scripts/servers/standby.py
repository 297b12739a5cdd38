"""A streaming replica of a PostgreSQL server, which can be promoted."""

from collections.abc import Mapping

from servers.base import HOST, Folder
from servers.postgres import Postgres


class Standby(Postgres):
    def __init__(
        self, primary: Postgres, binaries: Folder = None, settings: Mapping[str, object] = {}
    ) -> None:
        super().__init__(binaries, settings)
        self._primary = primary

    def make_synchronous(self) -> None:
        """The primary then confirms a commit only once this server has it too."""
        self._primary._execute("alter system set synchronous_standby_names = '*'")
        self._primary._execute("select pg_reload_conf()")

    def promote(self) -> None:
        self._execute("select pg_promote()")

    def _prepare(self) -> None:
        source = [f"--host={HOST}", f"--port={self._primary.port}", "--username=postgres"]
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        self._run(self._programs / "pg_basebackup", "--pgdata=data", *source, *options)
