import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.project import CHECKOUT


def answer(role, question):
    if role.startswith("Plan"):
        return "Here is the plan:\n1. Research: soil\n2. write: a poem"
    if role.startswith("Review"):
        return "APPROVED" if question.startswith("soil") else "Make it rhyme."
    return f"A draft on {question.splitlines()[0]}"


@pytest.fixture
def chat():
    class Completions(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            role, question = (message["content"] for message in request["messages"])
            server.calls.append((self.path, self.headers["authorization"], request["model"], role.split()[0]))
            body = json.dumps({"choices": [{"message": {"content": answer(role, question)}}]}).encode()
            self.send_response(200)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Completions) as server:
        server.calls = []
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


def test_the_agents_finish_what_they_can_and_stop_at_the_hop_limit(sqlite_url, new_project, chat):
    project = new_project(sqlite_url)
    shutil.copy(CHECKOUT / "examples" / "agents" / "agents.py", project.folder)
    url = f"http://127.0.0.1:{chat.server_port}/v1"
    project.env |= {"CHAT_URL": url, "CHAT_MODEL": "small", "CHAT_KEY": "k", "NO_PROXY": "127.0.0.1"}

    project.postroad("send", "agents:bus", "goal.set", "-", input='{"goal": "g", "text": "tomatoes"}')
    log = project.run_until_idle(target="agents:bus").log

    assert "task.approved {'task': 'g/1', 'result': 'A draft on soil'}" in log
    assert {call[:3] for call in chat.calls} == {("/v1/chat/completions", "Bearer k", "small")}
    roles = [call[3] for call in chat.calls]
    assert [roles.count(role) for role in ("Plan", "Research", "Write", "Review")] == [1, 1, 6, 6]
    [dead] = project.json("dead", "list")
    assert "writer -> task.drafted -> reviewer -> task.assigned -> writer" in dead["error"]
