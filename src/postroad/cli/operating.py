"""Opens the operations API for a command."""

import getpass
import os
import socket

from postroad.operations import Operations
from postroad.stores.protocol import Store

# A command runs once, where a page reloads, so it can afford to count much further.
DEPTH = 30


def operations(store: Store | str | None) -> Operations:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = str(os.getuid())
    return Operations(store, f"{user}@{socket.gethostname()}")
