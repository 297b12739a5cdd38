"""The duty of a container's first process: to collect the exit status of orphans, or they stay as zombies."""

import os
from collections.abc import Collection
from contextlib import suppress


def reap_orphans(own_children: Collection[int]) -> None:
    if os.getpid() != 1:
        return
    with suppress(ChildProcessError):
        # WNOWAIT only looks, because the status of our own children is for their own handles to read.
        while (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)) is not None:
            if ended.si_pid in own_children:
                return
            os.waitpid(ended.si_pid, 0)
