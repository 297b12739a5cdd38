"""nginx as a TLS proxy. It serves some web processes in turn under `PREFIX`, which it strips."""

from collections.abc import Sequence

from servers.base import HOST, Command, Server, find_program

PREFIX = "/edge"
SETTINGS = """\
daemon off;
pid nginx.pid;
events {{}}
http {{
  access_log off;
  client_body_temp_path body;
  proxy_temp_path proxy;
  fastcgi_temp_path fastcgi;
  uwsgi_temp_path uwsgi;
  scgi_temp_path scgi;
  upstream web {{ {servers} }}
  server {{
    listen {host}:{port} ssl;
    ssl_certificate certificate.pem;
    ssl_certificate_key key.pem;
    location {prefix}/ {{
      proxy_pass http://web/;
      proxy_set_header Host $http_host;
      proxy_set_header X-Forwarded-Proto https;
      add_header X-Upstream $upstream_addr always;
    }}
  }}
}}
"""


class Nginx(Server):
    refuses_root = True

    def __init__(self, ports: Sequence[int]) -> None:
        super().__init__()
        self._program = find_program("nginx", "/usr/sbin", install="apt-get install nginx")
        self._ports = ports

    @property
    def url(self) -> str:
        return f"https://{HOST}:{self.port}{PREFIX}"

    def _prepare(self) -> None:
        self._make_certificate()
        servers = " ".join(f"server {HOST}:{port};" for port in self._ports)
        (self.folder / "config").write_text(
            SETTINGS.format(host=HOST, port=self.port, prefix=PREFIX, servers=servers)
        )
        (self.folder / "config").chmod(0o644)

    def _command(self) -> Command:
        return [self._program, "-e", "stderr", "-p", self.folder, "-c", self.folder / "config"]
