"""Opens a port."""

import socket

from postroad.core.errors import PostroadError


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise PostroadError(
            f"cannot listen on {host}, port {port} ({error.strerror}): choose another, or 0 for a free port"
        ) from None
