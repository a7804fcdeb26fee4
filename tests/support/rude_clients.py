"""Clients that ask and do not read, or connect and do not send."""

import functools
import json
import socket

import h2.connection
import h2.settings

CALL = "/v1/plugins/call"


def ask_without_reading(port, key, body, count, *, window=65_535):
    """One HTTP/2 connection with so many requests. Its socket is never read."""
    frames = _frames(key, json.dumps(body).encode(), count, window)
    connection = socket.create_connection(("127.0.0.1", port))
    connection.sendall(frames)
    return connection


@functools.cache  # making them would hold up a process that is timing its other calls
def _frames(key, body, count, window):
    client = h2.connection.H2Connection()
    client.initiate_connection()
    client.update_settings({h2.settings.SettingCodes.INITIAL_WINDOW_SIZE: window})
    if window > 65_535:
        client.increment_flow_control_window(window)
    client.outbound_flow_control_window = 1 << 24  # the server's, which would have to be read
    headers = [(":method", "POST"), (":path", CALL), (":scheme", "http")]
    headers += [(":authority", "localhost"), ("authorization", f"Bearer {key}")]
    for stream in range(1, 2 * count, 2):
        client.send_headers(stream, headers)
        client.send_data(stream, body, end_stream=True)
    return client.data_to_send()


def begin_call(port, key, body=b"", length=None):
    """An HTTP/1.1 call, of which only `body` is sent if `length` is longer."""
    head = f"POST {CALL} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {key}\r\n"
    connection = socket.create_connection(("127.0.0.1", port))
    connection.sendall(f"{head}Content-Length: {length or len(body)}\r\n\r\n".encode() + body)
    return connection


def is_open(connection):
    """Without reading from it. The first byte of Linux's TCP_INFO is 1 while it is established."""
    return connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1) == b"\x01"
