"""The plain HTTP/1.1 client, against a server that says exactly what a test gives it."""

import asyncio
import contextlib
import gc
import os
import random
import socket
import threading

import pytest
import uvloop

from cordis_harness.backends import http1
from cordis_harness.backends.http_heads import request_head
from cordis_harness.backends.http_response import ConnectionLostError

OK = b"HTTP/1.1 200 OK\r\n"
WHOLE = OK + b"Content-Length: 2\r\n\r\nhi"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
TWICE = WHOLE.replace(OK, OK + b"content-length: 2\r\n")
CLOSE = None


class Peer:
    """Each answer is a list of pieces, which are sent apart."""

    def __init__(self, answers):
        self.answers, self.heads = list(answers), []
        self.opened, self.closed = 0, asyncio.Queue()
        self.unsent = 0

    async def serve(self, reader, writer):
        self.opened += 1
        with contextlib.suppress(ConnectionError, asyncio.IncompleteReadError):
            while not writer.is_closing():
                self.heads.append(await reader.readuntil(b"\r\n\r\n"))
                self.writer = writer
                for piece in self.answers.pop(0):
                    writer.close() if piece is CLOSE else writer.write(piece)
                    await asyncio.sleep(0.001)
        writer.close()
        self.closed.put_nowait(True)

    async def ask(self, method="GET", path="/", headers=None):
        response = await self.pool.send(method, self.url + path, headers or {}, None)
        return response.status, b"".join([chunk async for chunk in response.content])


@pytest.fixture
async def peer():
    servers = []

    async def start(*answers, idle_s=60):
        made = Peer(answers)
        servers.append(await asyncio.start_server(made.serve, "127.0.0.1", 0))
        made.url = f"http://localhost:{servers[-1].sockets[0].getsockname()[1]}"
        made.pool = http1.Pool(made.url, idle_s)
        return made

    yield start
    for server in servers:
        server.close()


@pytest.mark.parametrize(
    ("pieces", "is_kept"),
    [
        ([WHOLE], True),
        ([bytes([byte]) for byte in WHOLE], True),
        (
            [b"HTTP/1.1 100 Continue\r\n\r\n", b"HTTP/1.1 103 Hints\r\nLink: x\r\n\r\n" + WHOLE],
            True,
        ),
        ([CHUNKED + b"1\r\nh\r\n", b"1;x=y\r\ni\r\n0\r\nSum: 1\r\n\r\n"], True),
        ([WHOLE.replace(b"\r\n", b"\n")], True),
        ([TWICE], True),
        ([bytes([byte]) for byte in TWICE], True),
        ([WHOLE.replace(b": 2", b": 2, 2")], True),
        ([WHOLE.replace(OK, OK + b"Transfer-Encoding: identity\r\n")], True),
        ([b"HTTP/1.0 100 Continue\r\n\r\n", WHOLE], True),
        ([WHOLE + b"\r\n"], True),
        ([OK + b"Transfer-Encoding: identity\r\n\r\nh", b"i", CLOSE], False),
        ([OK + b"\r\nh", b"i", CLOSE], False),
        ([WHOLE.replace(b"1.1", b"1.0")], False),
        ([WHOLE.replace(OK, OK + b"Connection: close\r\n")], False),
        ([WHOLE + b"junk"], False),
        ([WHOLE + WHOLE.replace(b"hi", b"no")], False),
        ([WHOLE + OK], False),
    ],
)
async def test_an_answer_is_read_however_it_is_framed_and_never_spoils_the_next(
    peer, pieces, is_kept
):
    server = await peer(pieces, [WHOLE])
    assert [await server.ask(), await server.ask()] == [(200, b"hi")] * 2
    assert server.opened == (1 if is_kept else 2)


async def test_answers_without_a_body_keep_their_connection(peer):
    empty = [b"HTTP/1.1 204 No Content\r\n\r\n"]
    server = await peer([WHOLE[:-2]], empty, [WHOLE], [WHOLE])
    assert [await server.ask(verb) for verb in ("HEAD", "PUT")] == [(200, b""), (204, b"")]
    assert (await server.ask("HEAD"), server.opened) == ((200, b""), 1)  # it wrongly had one
    assert (await server.ask(), server.opened) == ((200, b"hi"), 2)


@pytest.mark.parametrize(
    "pieces",
    [
        [CLOSE],
        [WHOLE[:-1], CLOSE],
        [CHUNKED + b"2\r\nhi\r\n", CLOSE],
        [b"SSH-2.0\r\n"],
        [TWICE[:-1], CLOSE],
        [TWICE.replace(b"2\r\n", b"1\r\n", 1)],
        [OK + b"Transfer-Encoding: gzip\r\n\r\nhi", CLOSE],
        [WHOLE.replace(OK, OK + b"A: b\r\n" * 50_000)],
        [b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n"],
        [OK + b"X: " + b"x" * 2_000_000],
        [CHUNKED + b"0\r\nX: " + b"x" * 2_000_000],
    ],
)
async def test_a_broken_answer_is_never_taken_for_a_whole_one(peer, pieces):
    server = await peer(pieces)
    with pytest.raises(ConnectionLostError):
        await server.ask()


async def test_a_callers_text_cannot_add_a_header_or_a_request(peer):
    server = await peer([WHOLE])
    for text in ("a\r\nb: c", "a\nb", "a\0"):
        with pytest.raises(ValueError, match="control character"):
            await server.ask(headers={"x": text})
    await server.ask(path="/a b/é%2F?q=\r\n\0#top")
    assert server.heads[0].startswith(b"GET /a%20b/%C3%A9%2F?q=%00 HTTP/1.1\r\n")


@pytest.mark.parametrize(
    ("path", "target"),
    [("?a", b"/?a"), ("/a/../b/./.c?d/../e", b"/b/.c?d/../e"), ("//a/{b}", b"//a/%7Bb%7D")],
)
async def test_a_target_is_sent_in_its_normal_form(peer, path, target):
    server = await peer([WHOLE])
    await server.ask(path=path)
    assert server.heads[0].split()[1] == target


@pytest.mark.parametrize(
    ("url", "host"),
    [("HTTP://A.Bücher:81", b"a.xn--bcher-kva:81"), ("http://[::1]:80", b"[::1]")],
)
def test_the_host_is_named_in_ascii(url, host):
    assert b"\r\nhost: %b\r\n" % host in request_head(
        http1.Pool(url, 0)._host, "GET", url, {}, None
    )


async def test_a_length_beside_chunks_is_not_believed(peer):
    server = await peer([CHUNKED.replace(OK, OK + b"Content-Length: 1\r\n") + b"0\r\n\r\n"])
    assert "content-length" not in (await server.pool.send("GET", server.url, {}, None)).headers


async def test_a_dropped_answer_hangs_up(peer):
    server = await peer([CHUNKED])
    await server.pool.send("GET", server.url, {}, None)
    assert await asyncio.wait_for(server.closed.get(), 30)


async def test_a_server_that_accepts_an_upload_early_gets_all_of_it():
    body, received = bytes(16 << 20), asyncio.get_running_loop().create_future()

    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(WHOLE)
        received.set_result(len(await reader.read()))
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        assert (await http1.Pool(url, 0).send("POST", url, {}, body)).status == 200
        assert await received == len(body)


async def test_a_connection_that_was_closed_without_notice_gets_no_second_request():
    def serve():
        for _ in range(20):
            with listener.accept()[0] as connection:
                connection.recv(4096)
                connection.send(WHOLE, getattr(socket, "MSG_MORE", 0))  # with the close

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        pool = http1.Pool(url, 0.5)
        assert [(await pool.send("GET", url, {}, None)).status for _ in range(20)] == [200] * 20


def test_callers_get_their_own_whole_answers_amid_cuts_and_cancellations():
    chance, outcomes = random.Random(1), []

    def text_of(number):
        return b"%d;" % number * (1 + number % 7) ** 5

    async def serve(reader, writer):
        with contextlib.suppress(OSError, asyncio.IncompleteReadError), contextlib.closing(writer):
            while True:
                number = int((await reader.readuntil(b"\r\n\r\n")).split()[1][1:])
                text = text_of(number)
                rest = chance.choice(
                    [
                        OK + b"Content-Length: %d\r\n" % len(text) * chance.randint(1, 2) + b"\r\n",
                        CHUNKED + b"%x\r\n" % len(text),
                    ]
                )
                rest += text + b"\r\n0\r\n\r\n" * rest.startswith(CHUNKED)
                while rest:
                    if writer.is_closing() or chance.random() < 0.02:
                        return
                    size = chance.choice([7, 60, len(rest)])
                    writer.write(rest[:size])
                    rest = rest[size:]
                    await asyncio.sleep(0)

    async def ask(pool, url, number):
        with contextlib.suppress(ConnectionLostError):
            response = await pool.send("GET", f"{url}/{number}", {}, None)
            if number % 11:  # the others are dropped unread
                outcomes.append(b"".join([c async for c in response.content]) == text_of(number))

    async def caller(pool, url, numbers):
        for number in numbers:
            asking = asyncio.create_task(ask(pool, url, number))
            if chance.random() < 0.4:
                for _ in range(chance.randrange(12)):
                    await asyncio.sleep(0)
                asking.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await asking

    async def run():
        crashes, numbers = [], iter(range(3000))
        asyncio.get_running_loop().set_exception_handler(lambda _, told: crashes.append(told))
        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            pool, before = http1.Pool(url, 0.05), len(os.listdir("/dev/fd"))
            async with asyncio.timeout(50):
                await asyncio.gather(*(caller(pool, url, numbers) for _ in range(20)))
                while len(asyncio.all_tasks()) > 1 or len(os.listdir("/dev/fd")) > before:
                    await asyncio.sleep(0.02)
        return crashes

    gc.disable()  # no socket may have to wait for a collection
    try:
        assert uvloop.run(run()) == []
    finally:
        gc.enable()
    assert (all(outcomes), len(outcomes) > 1000) == (True, True)


async def test_a_repeated_header_gives_its_first_value_or_all(peer):
    server = await peer([WHOLE.replace(OK, OK + b"Link: a \r\nLINK: b\r\n")])
    headers = (await server.pool.send("GET", server.url, {}, None)).headers
    assert (headers["link"], headers.getall("link")) == ("a", ["a", "b"])


async def test_an_answer_that_is_not_read_waits_at_its_server(peer):
    size = 32 << 20
    server = await peer([OK + b"Content-Length: %d\r\n\r\n" % size + bytes(size)], [WHOLE])
    response = await server.pool.send("GET", server.url, {}, None)
    await asyncio.sleep(0.2)
    assert server.writer.transport.get_write_buffer_size() > size / 2
    assert sum([len(chunk) async for chunk in response.content]) == size
    assert (await server.ask(), server.opened) == ((200, b"hi"), 1)


async def test_a_connection_closes_when_its_caller_leaves_or_it_has_been_idle(peer):
    server = await peer([], [WHOLE[:-1]], [WHOLE], idle_s=0.01)
    waiting = asyncio.create_task(server.ask())
    while not server.heads:
        await asyncio.sleep(0.001)
    waiting.cancel()
    await server.closed.get()
    await (await server.pool.send("GET", server.url, {}, None)).aclose()
    await server.closed.get()
    await server.ask()
    await server.closed.get()
    assert server.opened == 3
