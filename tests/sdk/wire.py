"""Talking to an SDK plugin as a gateway would, or as it never would."""

import json
import socket
import sys
import time

import h2.connection
import jwt

from cordis_runtime.ports import free_port
from tests.support.clients import local_client
from tests.support.processes import Process, listens

SECRET = "k" * 32


def request(method, params=None, request_id=1):
    return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params or {}}


def token(method, secret=SECRET, algorithm="HS256", **changed):
    claims = {"capability": method, "exp": int(time.time()) + 600, **changed}
    return jwt.encode({k: v for k, v in claims.items() if v is not None}, secret, algorithm)


class Plugin(Process):
    def __init__(self, script, log_directory, env=None):
        self.port = free_port()
        env = {"CORDIS_PORT": str(self.port), **(env or {})}
        super().__init__([sys.executable, script], log_directory / f"{self.port}.log", env=env)
        self.wait_until(lambda: listens(self.port))
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = local_client(base_url=self.url)

    def call(self, method, params=None, headers=None):
        return self.http.post("/", json=request(method, params), headers=headers).json()

    def lines(self, **wanted):
        lines = [json.loads(line) for line in self.output.split("\n")[:-1] if line.startswith("{")]
        return [line for line in lines if wanted.items() <= line.items()]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self.stop()


class Http2:
    """One cleartext connection, whose streams the test opens and resets itself."""

    def __init__(self, port):
        self._socket = socket.create_connection(("127.0.0.1", port), timeout=30)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._h2 = h2.connection.H2Connection()
        self._h2.initiate_connection()

    def start(self, message):
        stream = self._h2.get_next_available_stream_id()
        head = {":method": "POST", ":path": "/", ":scheme": "http", ":authority": "localhost"}
        self._h2.send_headers(stream, list(head.items()))
        self._h2.send_data(stream, json.dumps(message).encode(), end_stream=True)
        self._socket.sendall(self._h2.data_to_send())
        return stream

    def reset(self, stream):
        self._h2.reset_stream(stream, h2.errors.ErrorCodes.CANCEL)
        self._socket.sendall(self._h2.data_to_send())

    def answer(self, stream):
        while data := self._socket.recv(65536):
            for event in self._h2.receive_data(data):
                if isinstance(event, h2.events.DataReceived) and event.stream_id == stream:
                    return json.loads(event.data)
            self._socket.sendall(self._h2.data_to_send())
        raise AssertionError("the connection was closed")

    def close(self):
        self._socket.close()
