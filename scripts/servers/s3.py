"""MinIO, which speaks S3. `make minio` fetches it from conda-forge."""

import urllib.request
from collections.abc import Mapping
from pathlib import Path

from servers.base import HOST, Command, Server, find_program

FETCHED = Path(__file__).resolve().parents[2] / ".cache/versions/minio/bin"
KEY, SECRET = "partner", "s3cret-of-the-partner"


class MinIO(Server):
    def __init__(self) -> None:
        super().__init__()
        self._program = find_program("minio", FETCHED, install="make minio")

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    @property
    def options(self) -> dict[str, str]:
        """The `storage_options` of a client."""
        return {"key": KEY, "secret": SECRET, "endpoint_url": self.url}

    def _prepare(self) -> None:
        (self.folder / "data").mkdir()

    def _environment(self) -> Mapping[str, str]:
        credentials = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
        return credentials | {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}

    def _command(self) -> Command:
        return [self._program, "server", "--quiet", "--address", f"{HOST}:{self.port}", "data"]

    def _is_ready(self) -> bool:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            direct.open(f"{self.url}/minio/health/cluster", timeout=5).close()
        except OSError:
            return False
        return True
