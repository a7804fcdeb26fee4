"""A plugin on a real HTTP/1.1 socket whose every answer the test scripts."""

import contextlib
import json
import socket
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

OPEN_CONTRACT = {"name": "work", "input_schema": {"type": "object"}, "output_schema": {}}
DROP = object()  # as an answer: close the connection instead


@dataclass
class Raw:
    """As an answer: exactly this status, body (bytes, or else JSON) and headers."""

    status: int
    body: object = b""
    headers: dict = field(default_factory=dict)


def rpc_error(code, message="failed", data=None):
    return Raw(
        200, {"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": message, "data": data}}
    )


@dataclass
class Hit:
    method: str | None
    params: dict
    token: str | None
    headers: dict
    body: bytes


class FakePlugin:
    """`answer(params)` gives a result, a Raw or DROP. Any attribute may be changed as it runs."""

    def __init__(
        self, answer=lambda params: params, *, protocol="jsonrpc", port=0, tls=None, **contract
    ):
        self.answer = answer
        self.protocol = protocol
        self.contract = OPEN_CONTRACT | contract
        self.describe = None  # a Raw, in place of the contract
        self.health = {"status": "UP", "metrics": {}}
        self.explain = None  # error_code -> the answer of /handle_error
        self.hits = []
        self.release = threading.Event()  # for answers to wait on; set when the plugin stops
        self.connections = []
        self._server = _Server(("127.0.0.1", port), _Handler)
        self._server.plugin = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_address[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def entry(self, name="fake", **settings):
        return {"name": name, "endpoint": self.url, **settings}

    def hang(self, params=None):
        self.release.wait(120)
        return {}

    def stop(self):
        self._server.shutdown()
        self._server.server_close()
        for connection in self.connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.release.set()

    def _route(self, verb, target, headers, body):
        url = urlsplit(target)
        query = dict(parse_qsl(url.query))
        if verb == "HEAD":
            return Raw(200)
        if url.path == "/health":
            return self.health() if callable(self.health) else self.health
        if url.path == "/describe":
            says = {"protocol": "jsonrpc"} if self.protocol == "jsonrpc" else {}
            return self.describe or self.contract | says
        if url.path == "/handle_error":
            return self.explain(query["error_code"]) if self.explain else Raw(404)
        message = json.loads(body)
        if self.protocol == "capability":
            self.hits.append(Hit(None, message, query.get("context_token"), headers, body))
            return self.answer(message)
        meta = ("timeout_ms", "retry_count", "circuit_breaker_key")
        params = {k: v for k, v in message["params"].items() if k not in meta}
        self.hits.append(
            Hit(message["method"], params, headers.get("cordis-context"), headers, body)
        )
        answer = self.answer(params)
        if answer is DROP or isinstance(answer, Raw):
            return answer
        return {"jsonrpc": "2.0", "id": message["id"], "result": answer}


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, request, client_address):
        """A gateway that hangs up early is part of many tests."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.plugin.connections.append(self.connection)

    def _serve(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        answer = self.server.plugin._route(self.command, self.path, headers, body)
        if answer is DROP:
            self.close_connection = True
            return
        raw = answer if isinstance(answer, Raw) else Raw(200, answer)
        data = raw.body if isinstance(raw.body, bytes) else json.dumps(raw.body).encode()
        self.send_response(raw.status)
        usual = {"content-type": "application/json", "content-length": len(data)}
        for name, value in (usual | raw.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_HEAD = do_POST = _serve

    def log_message(self, *_):
        pass
