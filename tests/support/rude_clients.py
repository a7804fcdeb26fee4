"""Clients that ask and do not read, or connect and do not send."""

import json
import socket

import h2.connection
import h2.settings

CALL = "/v1/plugins/call"


def ask_without_reading(port, key, body, count, *, window=65_535, path=CALL):
    """One HTTP/2 connection with so many requests. Its socket is never read."""
    client = h2.connection.H2Connection()
    client.initiate_connection()
    client.update_settings({h2.settings.SettingCodes.INITIAL_WINDOW_SIZE: window})
    if window > 65_535:
        client.increment_flow_control_window(window)
    client.outbound_flow_control_window = 1 << 24  # the server's, which would have to be read
    headers = [(":method", "POST" if body else "GET"), (":path", path), (":scheme", "http")]
    headers += [(":authority", "localhost"), ("authorization", f"Bearer {key}")]
    for stream in range(1, 2 * count, 2):
        client.send_headers(stream, headers, end_stream=not body)
        if body:
            client.send_data(stream, json.dumps(body).encode(), end_stream=True)
    connection = socket.create_connection(("127.0.0.1", port))
    connection.sendall(client.data_to_send())
    return connection


def begin_call(port, key, body=b"", length=None):
    """An HTTP/1.1 call, of which only `body` is sent if `length` is longer."""
    head = f"POST {CALL} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {key}\r\n"
    connection = socket.create_connection(("127.0.0.1", port))
    connection.sendall(f"{head}Content-Length: {length or len(body)}\r\n\r\n".encode() + body)
    return connection


def is_open(connection):
    """Without reading from it. The first byte of Linux's TCP_INFO is 1 while it is established."""
    return connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1) == b"\x01"
