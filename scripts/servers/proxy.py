"""A network link that a test can break, between a client and one of these servers."""

import socket
import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

from servers.base import HOST, Server, free_port


@dataclass(eq=False)
class _Link:
    client: socket.socket
    server: socket.socket
    silent: bool

    def close(self) -> None:
        for end in (self.client, self.server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)  # wakes the thread that reads it


class Proxy:
    """Forwards a loopback port to `server` inside a `with` block."""

    def __init__(self, server: Server) -> None:
        self.port = free_port()
        self.server_port = server.port  # a test may choose another of the server's ports
        self._server = server
        self._links: set[_Link] = set()
        self._lock = threading.Lock()
        self._silence_new = self._refuse_new = self._closed = False

    @property
    def url(self) -> str:
        return self.url_for(self._server.url)

    def url_for(self, url: str) -> str:
        """Rewrite one of the server's URLs to go through the proxy."""
        parts = urlsplit(url)
        return parts._replace(netloc=f"{parts.netloc.rpartition(':')[0]}:{self.port}").geturl()

    def cut(self, *, new: bool = False) -> None:
        """Close the open connections and, with `new`, later ones until `restore`."""
        with self._lock:
            self._refuse_new = new
            for link in self._links:
                link.close()
            self._links.clear()

    def silence(self, *, new: bool = False) -> None:
        """Drop all traffic on the open connections and, with `new`, on later ones.

        Neither end learns that the other has closed.
        """
        with self._lock:
            self._silence_new = new
            for link in self._links:
                link.silent = True

    def restore(self) -> None:
        """Forward again. Silenced connections have lost bytes, so they are closed."""
        with self._lock:
            self._silence_new = self._refuse_new = False
            for link in [link for link in self._links if link.silent]:
                link.close()
                self._links.remove(link)

    def __enter__(self) -> Self:
        self._listener = socket.create_server((HOST, self.port))
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        with suppress(OSError):
            socket.create_connection((HOST, self.port)).close()  # wakes the acceptor
        self._acceptor.join()
        self.cut(new=True)

    def _accept(self) -> None:
        with self._listener:
            while not self._closed:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, suppress(OSError), socket.create_connection((HOST, self.server_port)) as server:
            with self._lock:
                if self._refuse_new:
                    return
                link = _Link(client, server, self._silence_new)
                self._links.add(link)
            replies = threading.Thread(target=self._forward, args=(link, server, client), daemon=True)
            replies.start()
            self._forward(link, client, server)
            replies.join()

    def _forward(self, link: _Link, source: socket.socket, target: socket.socket) -> None:
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                if not link.silent:
                    target.sendall(data)
        with self._lock:
            if not link.silent:
                link.close()
                self._links.discard(link)
