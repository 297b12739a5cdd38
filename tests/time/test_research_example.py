"""The research example, in a real browser."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.support.browser import TIMEOUT_MS
from tests.support.project import CHECKOUT
from tests.support.records import unfinished
from tests.support.waiting import eventually

ANSWERS = {
    "Plan:": "Soil?\nWater?",
    "Research": "A <b>fact</b>.",
    "Write": "First draft",
    "Revise": "Second draft",
}


@pytest.fixture
def chat():
    class Completions(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            role, text = (message["content"] for message in request["messages"])
            server.roles.append(verb := role.split()[0])
            self.send_response(200)
            self.end_headers()
            answer = ANSWERS.get(verb) or ("APPROVED" if text == "Second draft" else "Shorter, please.")
            for piece in answer[:4], answer[4:]:
                self.send_chunk({"choices": [{"delta": {"content": piece}}]})
            if text == "stall":
                self.rfile.read(1)
                server.was_disconnected.set()
            else:
                self.send_chunk({"choices": [], "usage": {"total_tokens": 100}})

        def send_chunk(self, chunk):
            self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Completions) as server:
        server.roles, server.was_disconnected = [], threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


def test_a_run_is_streamed_approved_stopped_by_its_budget_and_cancelled(store_url, chat, project, browser):
    shutil.copytree(CHECKOUT / "examples" / "agents", project.folder, dirs_exist_ok=True)
    project.env |= {
        "CHAT_URL": f"http://127.0.0.1:{chat.server_port}/v1",
        "CHAT_MODEL": "m",
        "NO_PROXY": "127.0.0.1",
    }
    service = project.start(target="research:bus").ready()
    with socket.create_server(("127.0.0.1", 0)) as listener, browser.new_context() as context:
        command = [sys.executable, "-m", "uvicorn", "web:app", "--fd", str(listener.fileno())]
        web = subprocess.Popen(
            command, cwd=project.folder, env=os.environ | project.env, pass_fds=[listener.fileno()]
        )
        page = context.new_page()

        def start(topic, budget):
            page.goto(f"http://127.0.0.1:{listener.getsockname()[1]}/", timeout=TIMEOUT_MS)
            page.get_by_label("Topic").fill(topic)
            page.get_by_label("Budget").fill(str(budget))
            page.get_by_role("button", name="Start").click()

        def await_text(selector, text):
            expect(page.locator(selector)).to_have_text(text)

        try:
            start("tomatoes", 5000)
            await_text("#draft", "Second draft")
            service.kill()
            project.start(target="research:bus")
            page.reload()
            texts = [
                "Soil? Water?",
                *["A <b>fact</b>."] * 2,
                "First draft",
                "Shorter, please.",
                "Second draft",
                "APPROVED",
            ]
            await_text("section p", texts)
            page.get_by_role("button", name="Approve").click()
            await_text("#state", "Ended: approved, after 700 tokens")
            assert len(chat.roles) == 7

            start("tomatoes", 450)
            await_text("#state", "Ended: over budget, after 400 tokens")

            start("stall", 5000)
            await_text("section p", ["Soil? Water?"])
            page.get_by_role("button", name="Cancel").click()
            await_text("#state", "Ended: cancelled, after 0 tokens")
            assert chat.was_disconnected.wait(60)
            eventually(lambda: not unfinished(project))
        finally:
            web.kill()
            web.wait()
