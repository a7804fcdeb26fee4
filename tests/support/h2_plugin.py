"""An HTTP/2-only plugin that records the frames that a test cares about."""

import contextlib
import json
import socket
import threading

import h2.config
import h2.connection
import h2.errors
import h2.events
import h2.settings

from tests.support.fake_plugin import OPEN_CONTRACT


class H2Plugin:
    """Echoes each call's params, but never answers one with `hang` among them."""

    def __init__(self, max_streams, tls=None, port=0):
        self.started, self.reset = [], []
        self.turn_away = []  # what to do with the next requests, in place of an answer
        self._max_streams = max_streams
        self._listener = socket.create_server(("127.0.0.1", port))
        if tls:
            tls.set_alpn_protocols(["h2"])
            self._listener = tls.wrap_socket(self._listener, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def stop(self):
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(
                    target=self._serve, args=self._listener.accept()[:1], daemon=True
                ).start()

    def _serve(self, peer):
        connection = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        limit = {h2.settings.SettingCodes.MAX_CONCURRENT_STREAMS: self._max_streams}
        connection.local_settings = h2.settings.Settings(client=False, initial_values=limit)
        connection.initiate_connection()
        headers, bodies = {}, {}
        with peer, contextlib.suppress(OSError):
            while data := peer.recv(65536):
                for event in connection.receive_data(data):
                    stream = getattr(event, "stream_id", None)
                    if isinstance(event, h2.events.RequestReceived):
                        headers[stream], bodies[stream] = dict(event.headers), b""
                    elif isinstance(event, h2.events.DataReceived):
                        bodies[stream] += event.data
                        connection.acknowledge_received_data(event.flow_controlled_length, stream)
                    elif (
                        isinstance(event, h2.events.StreamEnded)
                        and self.turn_away
                        and bodies[stream]
                    ):
                        if not self._turn_away(connection, stream, self.turn_away.pop()):
                            peer.sendall(connection.data_to_send())
                            peer.shutdown(socket.SHUT_WR)
                            while peer.recv(65536):
                                pass
                            return
                    elif isinstance(event, h2.events.StreamEnded):
                        self._answer(connection, stream, headers[stream], bodies[stream])
                    elif isinstance(event, h2.events.StreamReset) and b"hang" in bodies.get(
                        stream, b""
                    ):
                        self.reset.append(event.error_code)
                peer.sendall(connection.data_to_send())

    def _turn_away(self, connection, stream, how):
        """Gives whether the connection stays open."""
        if how.startswith("go away"):
            connection.close_connection(
                last_stream_id=max(stream - 2, 0) if how == "go away" else stream
            )
            return False
        if how == "reset midway":
            connection.send_headers(stream, [(":status", "200")])
        elif how == "cut short":
            connection.send_headers(stream, [(":status", "200"), ("content-length", "9")])
            connection.send_data(stream, b"half")
        codes = h2.errors.ErrorCodes
        code = {"refuse": codes.REFUSED_STREAM, "reset midway": codes.CANCEL}
        connection.reset_stream(stream, code.get(how, codes.NO_ERROR))
        return True

    def _answer(self, connection, stream, headers, body):
        if b"hang" in body:
            self.started.append(stream)
            return
        answer = {"status": "UP", **OPEN_CONTRACT, "protocol": "jsonrpc"}
        if body:
            answer = {"jsonrpc": "2.0", "id": 1, "result": json.loads(body)["params"]}
        is_head = headers[b":method"] == b"HEAD"
        with contextlib.suppress(h2.exceptions.StreamClosedError):
            connection.send_headers(stream, [(":status", "200")], end_stream=is_head)
            if not is_head:
                connection.send_data(stream, json.dumps(answer).encode(), end_stream=True)
