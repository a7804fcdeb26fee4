"""The plain HTTP/2 client, against a server whose every frame a test chooses."""

import asyncio
import contextlib
import gc
import random
import socket
import weakref

import h2.config
import h2.connection
import pytest
import uvloop
from h2 import events
from h2.errors import ErrorCodes
from h2.settings import SettingCodes, Settings
from hyperframe.frame import GoAwayFrame, HeadersFrame, PingFrame

from cordis_harness.backends import http2
from cordis_harness.backends.http_response import ConnectionLostError, NoHttp2Error
from cordis_runtime.ports import free_port

WINDOW = 100_000
OK = [(":status", "200")]


async def until(check):
    async with asyncio.timeout(10):
        while not check():
            await asyncio.sleep(0.002)


class Link(asyncio.Protocol):
    """The server's side of one connection. It calls `on_request` when one has come whole."""

    def __init__(self, peer):
        self.peer, self.heads, self.bodies, self.unsent, self.resets = peer, {}, {}, {}, []
        self.is_closed = False
        self.h2 = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        self.h2.local_settings = Settings(client=False, initial_values=peer.settings)

    def connection_made(self, transport):
        self.transport = transport
        self.peer.links.append(self)
        self.h2.initiate_connection()
        self.flush()

    def connection_lost(self, error):
        self.is_closed = True

    def data_received(self, data):
        received = self.h2.receive_data(data)
        gone = [event.stream_id for event in received if isinstance(event, events.StreamReset)]
        for event in received:
            stream = getattr(event, "stream_id", None)
            if isinstance(event, events.RequestReceived):
                self.heads[stream], self.bodies[stream] = dict(event.headers), bytearray()
                self.peer.on_head(self, stream)
            elif isinstance(event, events.DataReceived):
                self.bodies[stream] += event.data
                self.h2.acknowledge_received_data(event.flow_controlled_length, stream)
            elif isinstance(event, events.StreamEnded) and stream not in gone:
                self.peer.on_request(self, stream)
            elif isinstance(event, events.StreamReset):
                self.resets.append(stream)
                self.unsent.pop(stream, None)
        self.flush()

    def answer(self, stream, body=None):
        """With the request's own body, unless one is given."""
        self.h2.send_headers(stream, OK)
        self.unsent[stream] = bytearray(self.bodies[stream] if body is None else body)

    def go_away(self, last, code=ErrorCodes.NO_ERROR):
        """Written by hand, as the library would answer nothing after it."""
        self.flush()
        self.transport.write(GoAwayFrame(last_stream_id=last, error_code=code).serialize())

    def flush(self):
        for stream, rest in list(self.unsent.items()):
            while rest and (room := min(self.h2.local_flow_control_window(stream), 16384)):
                self.h2.send_data(stream, bytes(rest[:room]))
                del rest[:room]
            if not rest:
                self.h2.end_stream(stream)
                del self.unsent[stream]
        if not self.transport.is_closing():
            self.transport.write(self.h2.data_to_send())


class Peer:
    def __init__(self, on_request, on_head, settings):
        self.on_request, self.on_head, self.links = on_request, on_head, []
        self.settings = {SettingCodes[name]: value for name, value in settings.items()}

    def send(self, body=b"hi", method="POST", path="/", headers=None):
        return self.pool.send(method, self.url + path, headers or {}, body)

    async def ask(self, *request, **more):
        return await read(await self.send(*request, **more))

    def has_read(self, count):
        return until(lambda: sum(len(link.heads) for link in self.links) == count)


def ignore(link, stream):
    pass


async def read(response):
    return b"".join([chunk async for chunk in response.content])


@contextlib.asynccontextmanager
async def serving(on_request=Link.answer, on_head=ignore, idle_s=60, **settings):
    peer = Peer(on_request, on_head, settings)
    server = await asyncio.get_running_loop().create_server(lambda: Link(peer), "127.0.0.1", 0)
    peer.url = f"http://localhost:{server.sockets[0].getsockname()[1]}"
    peer.pool = http2.Pool(peer.url, idle_s, WINDOW)
    try:
        async with asyncio.timeout(30):
            yield peer
    finally:
        server.close()
        for link in peer.links:
            link.transport.abort()


async def test_a_request_has_its_target_escaped_and_no_header_of_http1():
    headers = {"host": "named.example", "connection": "close", "x-key": "k"}
    async with serving() as peer:
        assert await peer.ask(path="/a b/../c?d=é", headers=headers) == b"hi"
        with pytest.raises(ValueError, match="header"):
            await peer.ask(headers={"x-key": "a\r\nb: c"})
    assert peer.links[0].heads == {
        1: {
            b":method": b"POST",
            b":scheme": b"http",
            b":authority": b"named.example",
            b":path": b"/c?d=%C3%A9",
            b"accept": b"*/*",
            b"x-key": b"k",
            b"content-length": b"2",
        }
    }


async def test_an_answer_may_have_an_interim_head_repeats_odd_frames_and_trailers():
    def answer(link, stream):
        link.h2.send_headers(stream, [(":status", "103"), ("link", "early")])
        link.h2.send_headers(stream, [*OK, ("link", "a"), ("link", b"\xff")])
        for _ in range(300):
            link.h2.send_data(stream, b"")
            link.h2.send_data(stream, b"ab", pad_length=9)
        link.h2.send_headers(stream, [("checksum", "1")], end_stream=True)

    async with serving(answer) as peer:
        response = await peer.send()
        assert response.headers.getall("link") == ["a", "\ufffd"]
        await until(lambda: response.content.source is None)
        assert len(response.content.chunks) < 5
        assert await read(response) == b"ab" * 300


@pytest.mark.parametrize("fault", ["reset", "hang up", "too short", "nonsense"])
async def test_an_answer_that_is_cut_short_is_never_taken_as_whole(fault):
    def answer(link, stream):
        link.h2.send_headers(stream, [*OK, ("content-length", "9")] if "short" in fault else OK)
        link.h2.send_data(stream, b"half")

    async with serving(answer) as peer:
        response = await peer.send()
        [link] = peer.links
        {
            "reset": lambda: link.h2.reset_stream(1, ErrorCodes.NO_ERROR),
            "hang up": link.transport.close,
            "too short": lambda: link.h2.end_stream(1),
            "nonsense": lambda: link.transport.write(b"\xff" * 20),
        }[fault]()
        link.flush()
        with pytest.raises(ConnectionLostError):
            await read(response)
        peer.on_request = Link.answer
        assert await peer.ask() == b"hi"


@pytest.mark.parametrize("head", [[("a", "b")], OK + [("a", "b")] * 1500], ids=["bare", "long"])
async def test_a_head_that_cannot_be_used_fails_only_its_own_request(head):
    def answer(link, stream):
        block, flags = link.h2.encoder.encode(head), ["END_HEADERS", "END_STREAM"]
        link.flush()
        link.transport.write(HeadersFrame(stream, block, flags=flags).serialize())

    async with serving(answer) as peer:
        with pytest.raises(ConnectionLostError):
            await peer.ask()
        peer.on_request = Link.answer
        assert (await peer.ask(), len(peer.links)) == (b"hi", 1)


async def test_a_request_that_cannot_be_written_fails_no_other():
    async with serving() as peer:
        asking = [peer.ask(), peer.ask(path="/" + "a" * 70_000), peer.ask()]
        first, bad, last = await asyncio.gather(*asking, return_exceptions=True)
        assert (first, type(bad), last) == (b"hi", ValueError, b"hi")


async def test_late_answers_to_cancelled_requests_never_add_up_to_a_lost_connection():
    async with serving(ignore) as peer:
        for sent in range(100, 1600, 100):
            asking = [asyncio.create_task(peer.ask()) for _ in range(100)]
            await peer.has_read(sent)
            [link] = peer.links
            for stream in list(link.heads)[-100:]:
                link.answer(stream)
            for task in asking:
                task.cancel()
            link.transport.pause_reading()
            await asyncio.wait(asking)
            link.flush()
            link.transport.resume_reading()
        peer.on_request = Link.answer
        assert (await peer.ask(), len(peer.links)) == (b"hi", 1)


async def test_uploads_take_turns_while_only_the_connections_window_is_short():
    async with serving(lambda link, s: link.answer(s, b"ok"), INITIAL_WINDOW_SIZE=1 << 22) as peer:
        await peer.ask()
        peer.links[0].h2.increment_flow_control_window(1 << 24)
        await peer.ask()
        assert await asyncio.gather(*(peer.ask(b"x" * 200_000) for _ in range(6))) == [b"ok"] * 6


async def test_an_upload_goes_on_when_the_servers_settings_give_it_room():
    async with serving(INITIAL_WINDOW_SIZE=0) as peer:
        asking = asyncio.create_task(peer.ask())
        await peer.has_read(1)
        peer.links[0].h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 100})
        peer.links[0].flush()
        assert await asking == b"hi"


async def test_requests_that_leave_a_server_that_reads_nothing_do_not_pile_up():
    async with serving(INITIAL_WINDOW_SIZE=1 << 22) as peer:
        await peer.ask()
        peer.links[0].h2.increment_flow_control_window(1 << 30)
        await peer.ask()
        peer.links[0].transport.pause_reading()
        for _ in range(600):
            asking = asyncio.create_task(peer.ask(b"x" * 60_000))
            await asyncio.sleep(0)
            await asyncio.sleep(0)
            asking.cancel()
        assert len(peer.pool._connection._state.take_pending()[0]) < 1_000_000


async def test_an_unread_answer_waits_at_its_server_and_holds_up_no_other():
    async with serving() as peer:
        large = random.Random(0).randbytes(5 * WINDOW)
        unread = [await peer.send(large) for _ in range(3)]
        assert await peer.ask() == b"hi"
        assert [len(rest) for rest in peer.links[0].unsent.values()] == [4 * WINDOW] * 3
        assert [await read(response) for response in unread] == [large] * 3


@pytest.mark.parametrize("how", ["cancelled", "closed", "dropped"])
async def test_a_request_that_is_given_up_is_reset(how):
    def begin(link, stream):
        link.h2.send_headers(stream, OK)

    async with serving(ignore if how == "cancelled" else begin) as peer:
        sending = asyncio.create_task(peer.send())
        await peer.has_read(1)
        if how == "cancelled":
            sending.cancel()
        elif how == "closed":
            await (await sending).aclose()
        else:
            await sending
            del sending
        await until(lambda: peer.links[0].resets == [1])


async def test_requests_wait_in_order_for_a_stream_and_one_that_leaves_is_never_sent():
    async with serving(ignore, MAX_CONCURRENT_STREAMS=1) as peer:
        asking = [asyncio.create_task(peer.ask(b"%d" % number)) for number in range(4)]
        await peer.has_read(1)
        asking.pop(2).cancel()
        [link], peer.on_request = peer.links, Link.answer
        link.answer(1)
        link.flush()
        assert await asyncio.gather(*asking) == [*link.bodies.values()] == [b"0", b"1", b"3"]


async def test_a_server_that_takes_few_requests_to_a_connection_runs_each_once():
    ran = []

    def answer(link, stream):
        if stream <= 3:
            ran.append(bytes(link.bodies[stream]))
            link.answer(stream)
        if stream == 3:
            link.go_away(3)

    async with serving(answer, MAX_CONCURRENT_STREAMS=10) as peer:
        bodies = [b"%d" % number for number in range(40)]
        assert await asyncio.gather(*map(peer.ask, bodies)) == bodies
        assert sorted(ran) == sorted(bodies)
        await until(lambda: all(link.is_closed for link in peer.links))


@pytest.mark.parametrize("how", ["hangs up", "goes away in error"])
async def test_only_what_was_never_written_outlives_a_lost_connection(how):
    async with serving(ignore, MAX_CONCURRENT_STREAMS=1) as peer:
        written, queued = asyncio.create_task(peer.ask(b"1")), asyncio.create_task(peer.ask(b"2"))
        await peer.has_read(1)
        [link], peer.on_request = peer.links, Link.answer
        link.transport.close() if how == "hangs up" else link.go_away(0, ErrorCodes.INTERNAL_ERROR)
        with pytest.raises(ConnectionLostError):
            await written
        assert await queued == b"2"
        assert [*peer.links[1].bodies.values()] == [b"2"]


async def test_a_request_that_crosses_an_error_is_not_sent_again():
    async with serving() as peer:
        await peer.ask()
        asking = asyncio.create_task(peer.ask())
        await asyncio.sleep(0)  # it is framed, and not yet written
        failing = GoAwayFrame(last_stream_id=1, error_code=ErrorCodes.INTERNAL_ERROR)
        peer.pool._connection.data_received(failing.serialize())
        with pytest.raises(ConnectionLostError):
            await asking


@pytest.mark.parametrize(("status", "goes_away"), [("200", False), ("200", True), ("413", False)])
async def test_only_a_server_that_accepts_early_gets_the_rest_of_the_request(status, goes_away):
    def answer(link, stream):
        link.h2.send_headers(stream, [(":status", status)], end_stream=True)
        if goes_away:  # with room for all the rest, so that it is framed before it can be written
            link.h2.increment_flow_control_window(1 << 22)
            link.h2.increment_flow_control_window(1 << 22, stream)
            link.go_away(stream)

    async with serving(ignore, answer) as peer:
        assert (await peer.send(b"x" * 2_000_000)).status == int(status)
        [link] = peer.links
        await until(lambda: link.resets or len(link.bodies[1]) == 2_000_000)
        assert bool(link.resets) == (status == "413")


@pytest.mark.parametrize("why", ["idle", "its pool has gone"])
async def test_a_connection_closes_when_unwanted_but_not_under_a_request(why):
    async with serving(lambda link, stream: link.h2.send_headers(stream, OK), idle_s=0.02) as peer:
        if why != "idle":
            peer.pool = http2.Pool(peer.url, 60, WINDOW)
        response = await peer.send()
        if why != "idle":
            del peer.pool
        await asyncio.sleep(0.1)
        [link] = peer.links
        link.unsent[1] = bytearray(b"late")
        link.flush()
        assert await read(response) == b"late"
        await until(lambda: link.is_closed)


async def test_a_connection_is_replaced_before_its_stream_ids_run_out(monkeypatch):
    monkeypatch.setattr(http2, "_LAST_STREAM_ID", 4)
    async with serving() as peer:
        assert [await peer.ask() for _ in range(7)] == [b"hi"] * 7
        assert [len(link.heads) for link in peer.links] == [3, 3, 1]


async def test_a_server_that_pings_and_reads_nothing_is_cut_off():
    async with serving(ignore) as peer:
        sending = asyncio.create_task(peer.send())
        await peer.has_read(1)
        transport = peer.links[0].transport
        transport.pause_reading()
        for end in (transport, peer.pool._connection._transport):
            for buffer in (socket.SO_RCVBUF, socket.SO_SNDBUF):
                end.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, buffer, 32768)
        transport.write(PingFrame().serialize() * 200_000)
        with pytest.raises(ConnectionLostError):
            await sending


@pytest.mark.parametrize(
    ("greeting", "error"),
    [(b"HTTP/1.1 400 Bad Request\r\n\r\n", NoHttp2Error), (b"", ConnectionAbortedError)],
)
async def test_nothing_is_sent_to_a_server_that_does_not_greet_in_http2(greeting, error):
    heard = asyncio.Queue()

    async def serve(reader, writer):
        writer.write(greeting)
        writer.write_eof()
        with contextlib.closing(writer):
            heard.put_nowait(await reader.read())

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        with pytest.raises(error):
            await http2.Pool(url, 60, WINDOW).send("POST", url, {}, b"secret")
        assert b"secret" not in await heard.get()


async def test_each_request_learns_why_no_connection_was_made():
    url = f"http://127.0.0.1:{free_port()}"
    pool = http2.Pool(url, 60, WINDOW)
    sending = [pool.send("GET", url, {}, None) for _ in range(3)]
    errors = await asyncio.gather(*sending, return_exceptions=True)
    assert {(type(e), type(e.__cause__)) for e in errors} == {
        (ConnectionError, ConnectionRefusedError)
    }


async def test_a_connection_that_was_refused_is_freed_at_once():
    url = f"http://127.0.0.1:{free_port()}"
    pool, made = http2.Pool(url, 60, WINDOW), []
    gc.disable()
    try:
        for _ in range(3):
            with contextlib.suppress(ConnectionError):
                await pool.send("GET", url, {}, None)
            made.append(weakref.ref(pool._connection))
        await until(lambda: made[0]() is None)
    finally:
        gc.enable()


@pytest.mark.parametrize("seed", range(8))
def test_no_request_stalls_or_is_mixed_up_among_others_of_any_size(seed):
    chance = random.Random(seed)

    async def caller(peer):
        for _ in range(6):
            body = chance.randbytes(chance.choice([0, 1, 300, 20_000, 400_000]))
            asking = asyncio.create_task(peer.ask(body))
            if chance.random() < 0.3:
                for _ in range(chance.randrange(20)):
                    await asyncio.sleep(0)
                asking.cancel()
                await asyncio.wait([asking])
            else:
                assert await asking == body

    async def main():
        window, streams = chance.choice([4000, 65_535, 1 << 22]), chance.choice([2, 100])
        async with serving(INITIAL_WINDOW_SIZE=window, MAX_CONCURRENT_STREAMS=streams) as peer:
            await asyncio.gather(*(caller(peer) for _ in range(12)))
            gc.collect()
            [link] = peer.links
            await until(lambda: not link.h2.open_inbound_streams)
            assert peer.pool._connection._state.conn_recv_available == 1 << 30

    uvloop.run(main())
