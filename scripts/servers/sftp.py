"""OpenSSH's server, with one account that may use SFTP and nothing else."""

import os
import pwd
import shutil
import tempfile
from pathlib import Path

from servers.base import HOST, Command, Server, find_program

SETTINGS = """\
ListenAddress {host}:{port}
HostKey {folder}/host
AuthorizedKeysFile {folder}/client.pub
PidFile none
# Without PAM, a server that is not root cannot look the account up, and takes it for locked.
UsePAM yes
StrictModes no
MaxStartups 100
Subsystem sftp internal-sftp
ForceCommand internal-sftp -d {folder}/files -u 0
"""


class OpenSSH(Server):
    refuses_root = True

    def __init__(self) -> None:
        super().__init__()
        self._program = find_program("sshd", "/usr/sbin", install="apt-get install openssh-server")
        self.user = pwd.getpwuid(self._account.get("user", os.geteuid())).pw_name

    @property
    def url(self) -> str:
        return f"sftp://{self.user}@{HOST}:{self.port}"

    @property
    def options(self) -> dict[str, str]:
        """The `storage_options` of a client that knows the server, whichever port leads to it."""
        return {"client_keys": str(self.folder / "client"), "known_hosts": str(self.folder / "known_hosts")}

    def new_folder(self) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.folder / "files"))
        folder.chmod(0o777)
        return folder

    def _prepare(self) -> None:
        for key in ("host", "client"):
            self._run(shutil.which("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", key)
        self._run("mkdir", "files")
        (self.folder / "known_hosts").write_text(f"[{HOST}]:* {(self.folder / 'host.pub').read_text()}")
        (self.folder / "config").write_text(SETTINGS.format(host=HOST, port=self.port, folder=self.folder))
        (self.folder / "config").chmod(0o644)

    def _command(self) -> Command:
        return [self._program, "-D", "-e", "-f", self.folder / "config"]
