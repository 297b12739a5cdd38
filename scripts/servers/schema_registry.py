"""The part of Confluent's Schema Registry API that serializers need, on a thread of this process.

It stands in for the real server, which Maven Central does not have. It keeps each schema as it was sent, and
checks no compatibility.
"""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import unquote, urlsplit

from servers.base import HOST

Answer = tuple[int, Any]


class SchemaRegistry:
    def __init__(self, credentials: str | None = None) -> None:
        """`credentials` are "user:password", if it should ask for them."""
        self.answer: Answer | None = None  # if set, every request gets it
        self.requests: list[str] = []
        self.schemas: list[dict[str, Any]] = []  # a schema's id is its position, counted from 1
        self.subjects: dict[str, list[int]] = {}  # the ids of their versions
        self._authorization = credentials and f"Basic {base64.b64encode(credentials.encode()).decode()}"
        self._lock = threading.Lock()
        respond = self._respond

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                status, content = respond(self.path, self.headers["authorization"], body)
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(content).encode())

            do_POST = do_GET

            def log_message(self, *_: object) -> None:
                pass

        self._server = ThreadingHTTPServer((HOST, 0), Handler)
        self.url = f"http://{HOST}:{self._server.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _respond(self, path: str, authorization: str | None, body: bytes) -> Answer:
        with self._lock:
            self.requests.append(path)
            if self._authorization and authorization != self._authorization:
                return _error(40101, "Unauthorized")
            steps = [unquote(each) for each in urlsplit(path).path.split("/")[1:]]
            return self.answer or self._route(steps, json.loads(body) if body else {})

    def _route(self, steps: list[str], given: dict[str, Any]) -> Answer:
        schema = {name: given[name] for name in ("schema", "schemaType", "references") if given.get(name)}
        if schema.get("schemaType") == "AVRO":
            del schema["schemaType"]  # It is the default, which the real server leaves out.
        match steps:
            case ["schemas", "ids", id] if 0 < int(id) <= len(self.schemas):
                return 200, self.schemas[int(id) - 1]
            case ["subjects", subject, "versions"] if schema:
                if schema not in self.schemas:
                    self.schemas.append(schema)
                versions, id = self.subjects.setdefault(subject, []), self.schemas.index(schema) + 1
                if id not in versions:
                    versions.append(id)
                return 200, {"id": id}
            case ["subjects", subject, *rest] if subject in self.subjects:
                for version, id in enumerate(self.subjects[subject], 1):
                    if rest == ["versions", str(version)] or self.schemas[id - 1] == schema:
                        return 200, {"subject": subject, "version": version, "id": id, **self.schemas[id - 1]}
            case ["subjects", *_]:
                return _error(40401, "Subject not found")
        return _error(40403, "Schema not found")


def _error(code: int, message: str) -> Answer:
    return code // 100, {"error_code": code, "message": message}
