"""Dovecot, over TLS with a certificate of its own. Any user may log in with `PASSWORD`."""

import grp
import imaplib
import os
import pwd
import ssl
from pathlib import Path

from servers.base import HOST, Command, Server, find_program, free_port

PASSWORD = "s3cret/p@ss"
SETTINGS = """\
base_dir = {folder}/run
state_dir = {folder}/state
log_path = /dev/stderr
protocols = imap
listen = {host}
ssl = required
ssl_cert = <{folder}/certificate.pem
ssl_key = <{folder}/key.pem
default_internal_user = {user}
default_login_user = {user}
default_internal_group = {group}
first_valid_uid = 1
mail_location = maildir:{folder}/mail/%u
mail_max_userip_connections = 100
auth_mechanisms = plain xoauth2
auth_failure_delay = 0
passdb {{
  driver = static
  args = password={password} nodelay=y
}}
userdb {{
  driver = static
  args = uid={user} gid={group} home={folder}/home/%u
}}
service anvil {{
  chroot =
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  chroot =
  inet_listener imap {{
    port = {starttls_port}
  }}
  inet_listener imaps {{
    port = {port}
  }}
}}
"""


class Dovecot(Server):
    refuses_root = True

    def __init__(self) -> None:
        super().__init__()
        self.starttls_port = free_port()
        self._program = find_program("dovecot", "/usr/sbin", install="apt-get install dovecot-imapd")

    @property
    def url(self) -> str:
        return f"imaps://{HOST}:{self.port}"

    @property
    def certificate(self) -> Path:
        return self.folder / "certificate.pem"

    def client(self, user: str) -> imaplib.IMAP4_SSL:
        tls = ssl.create_default_context(cafile=self.certificate)
        client = imaplib.IMAP4_SSL(HOST, self.port, ssl_context=tls, timeout=60)
        client.login(user, PASSWORD)
        return client

    def _prepare(self) -> None:
        self._make_certificate()
        account = pwd.getpwuid(self._account.get("user", os.geteuid()))
        settings = SETTINGS.format(
            folder=self.folder,
            host=HOST,
            port=self.port,
            starttls_port=self.starttls_port,
            user=account.pw_name,
            group=grp.getgrgid(account.pw_gid).gr_name,
            password=PASSWORD,
        )
        (self.folder / "config").write_text(settings)
        (self.folder / "config").chmod(0o644)

    def _command(self) -> Command:
        return [self._program, "-F", "-c", self.folder / "config"]
