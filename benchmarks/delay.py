"""A proxy on loopback that puts a network's delay between a server and its clients."""

from pathlib import Path

from servers.base import Command, Server, find_program

SOURCE = Path(__file__).with_suffix(".c")


class DelayProxy(Server):
    def __init__(self, server: Server, microseconds: int) -> None:
        """Each direction is delayed by `microseconds`."""
        super().__init__()
        self._server = server
        self._microseconds = microseconds

    @property
    def url(self) -> str:
        return self.url_for(self._server.url)

    def url_for(self, url: str) -> str:
        """Rewrite one of the server's URLs to go through the proxy."""
        return url.replace(f":{self._server.port}", f":{self.port}")

    def _prepare(self) -> None:
        self._run(find_program("cc", install="apt-get install gcc"), "-O2", "-o", "delay", SOURCE)

    def _command(self) -> Command:
        return [self.folder / "delay", *map(str, (self.port, self._server.port, self._microseconds))]
