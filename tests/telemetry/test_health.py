import re

import httpx
from servers import Proxy

from tests.support.waiting import eventually


def test_readiness_follows_the_store_and_a_stop_while_health_stays(postgres, postgres_url, new_project):
    project = new_project(postgres_url)
    app = project.load("tests.telemetry.apps.blocking")
    with Proxy(postgres) as proxy, httpx.Client(trust_env=False, timeout=60) as client:
        proxied = proxy.url_for(postgres_url)
        service = project.start("--health-port", 0, "--grace", 100, env={"POSTROAD_STORE": proxied})
        port = eventually(lambda: re.search(r"readyz on port (\d+)", service.log))[1]

        def probe(path):
            response = client.get(f"http://127.0.0.1:{port}/{path}")
            return response.status_code, response.text.strip()

        assert probe("healthz") == (200, "ok")
        assert probe("other")[0] == 404
        eventually(lambda: probe("readyz") == (200, "ok"))
        proxy.cut(new=True)
        eventually(lambda: probe("readyz") == (503, "the store has taken no heartbeat"))
        assert probe("healthz") == (200, "ok")
        proxy.restore()
        eventually(lambda: probe("readyz") == (200, "ok"))

        app.bus.send(app.Run())
        eventually((project.folder / "began").exists)
        service.process.terminate()
        eventually(lambda: probe("readyz") == (503, "stopping"))
        (project.folder / "end").touch()
        assert service.wait() == 0
