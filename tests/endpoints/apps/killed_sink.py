"""A folder sink whose worker is killed after each step of writing a file."""

import os
import signal
from dataclasses import dataclass
from pathlib import Path

from postroad import Bus, document
from postroad.endpoints import File, FolderSink
from postroad.endpoints.folders import disk

HERE = Path(__file__).parent


@document("out.file")
@dataclass
class Export(File):
    pass


bus = Bus("exporter")
bus.include(FolderSink(HERE / "out", Export, concurrency=1))


def dying_once(real):
    def step(first, second):
        real(first, second)
        for file in (HERE / "out").glob("[!.]*"):  # the partner takes it away at once
            with (HERE / "taken").open("ab") as taken:
                taken.write(file.read_bytes())
            file.unlink()
        point = HERE / f"died-{real.__name__}-{first.name == 'file'}"
        if not point.exists() and (real.__name__ == "move_durably" or (HERE / "taken").exists()):
            point.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    return step


if os.environ.get("DIE"):
    disk.move_durably = dying_once(disk.move_durably)
    disk.write_durably = dying_once(disk.write_durably)
