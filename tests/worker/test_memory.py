import gc
import weakref
from contextlib import closing
from dataclasses import dataclass

from postroad import Bus, command
from tests.support.waiting import eventually


@command("memory.scan")
@dataclass
class Scan:
    page: int


def test_an_async_runs_message_is_freed_without_the_garbage_collector(tmp_path):
    bus, handled = Bus("archive", f"sqlite:///{tmp_path}/archive.db"), []

    @bus.handler
    async def read(scan: Scan) -> None:
        handled.append(weakref.ref(scan))

    gc.disable()
    try:
        with closing(bus), bus.running():
            for page in range(5):
                bus.send(Scan(page))
                eventually(lambda count=page + 1: len(handled) == count)
            eventually(lambda: handled[0]() is None, timeout=10)
    finally:
        gc.enable()
