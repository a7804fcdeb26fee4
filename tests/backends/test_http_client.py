"""What every request carries, where it goes, and what is said when it cannot be sent."""

import asyncio
import base64
import json
import os
import resource
import ssl
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest

from cordis_client import AsyncClient, Client, GatewayError
from cordis_harness.backends.connections import Http1Connections
from cordis_harness.backends.http import HttpClient
from cordis_harness.config.harness import PluginSource
from cordis_harness.config.plugin import PluginConfig
from cordis_harness.core.failure import Blame, Failure
from cordis_protocol import __version__
from cordis_runtime import jwks
from cordis_runtime.cluster import client as cluster
from cordis_runtime.cluster.access import ServerAccess
from cordis_runtime.ports import free_port
from tests.support.certificates import Authority
from tests.support.fake_plugin import DROP, Raw
from tests.support.gateway import kind
from tests.support.h2_plugin import H2Plugin
from tests.support.nginx import nginx_command
from tests.support.processes import eventually, missing, needs
from tests.support.upstreams import Scripted, ScriptedMcp

LOGIN, PASSWORD = "ann:p%40ss%3Aword", "p@ss:word"
BASIC = base64.b64encode(f"ann:{PASSWORD}".encode()).decode()
DOCUMENT = {
    "openapi": "3.1.0",
    "info": {"title": "t", "version": "1"},
    "paths": {"/work": {"post": {"operationId": "work", "responses": {"200": {}}}}},
}


def client_for(url, ca_cert=None, **settings):
    config = msgspec.convert({"name": "up", **settings}, PluginConfig)
    return HttpClient(PluginSource(config, Path(), ca_cert=ca_cert), url, 1000)


def with_login(url):
    return url.replace("://", f"://{LOGIN}@")


@pytest.fixture
def scripted(request):
    def start(*arguments, kind=Scripted, **options):
        server = kind(*arguments, **options)
        request.addfinalizer(server.stop)
        return server

    return start


async def test_an_operators_headers_cannot_misframe_a_request(scripted):
    server = scripted(lambda _: {})
    headers = {"Content-Length": "1", "Transfer-Encoding": "chunked", "Host": "inner"}
    await client_for(server.url, headers=headers).send("POST", server.url, body=b"{}")
    sent = server.seen[0].headers
    assert (sent["content-length"], sent["host"], "transfer-encoding" in sent) == (
        "2",
        "inner",
        False,
    )


async def test_spaces_around_a_headers_value_do_not_make_http2_refuse_it(scripted):
    plugin = scripted(10, kind=H2Plugin)
    client = client_for(plugin.url, http_version="2", headers={"x-key": " pasted "})
    assert (await client.send("GET", plugin.url)).status == 200


async def test_an_operator_can_ask_for_a_connection_a_request():
    writers = []

    async def serve(reader, writer):
        writers.append(writer)
        while await reader.read(4096):
            writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        client = client_for(url, headers={"Connection": "Close"}, http_version="1.1")
        for _ in range(3):
            await client.send("GET", url)
    assert len(writers) == 3


def test_a_plugin_that_registers_needs_only_its_own_extra():
    code = "import sys, cordis_sdk.registration; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"pyqwest", "httptools", "aiohappyeyeballs"} & {*imported} == {"pyqwest"}


def test_every_backend_names_the_gateway_and_sends_its_urls_login(
    start_gateway, fake_plugin, scripted
):
    echo = Raw(400, {"detail": f"Basic {BASIC} is ann with {PASSWORD}"})
    native, mcp = fake_plugin(lambda _: echo), scripted(lambda _: echo, kind=ScriptedMcp)
    service = scripted(lambda seen: DOCUMENT if seen.verb == "GET" else echo)
    gateway = start_gateway(
        native.entry("native", endpoint=with_login(native.url)),
        mcp.entry("mcp", endpoint=with_login(mcp.url)),
        service.entry("service", protocol="openapi", endpoint=with_login(service.url)),
        log={"level": "debug"},
    )
    said = ""
    for name in ("native", "mcp", "service"):
        gateway.wait_for(name)
        response = gateway.call(plugin=name)
        assert "Basic [redacted] is ann with [redacted]" in response.text
        said += response.text + json.dumps(gateway.capability(name))
    for seen in (*native.hits, *mcp.seen, *service.seen):
        assert seen.headers["user-agent"] == f"cordis/{__version__}"
        assert seen.headers["authorization"] == f"Basic {BASIC}"
    assert not [text for text in (BASIC, PASSWORD, LOGIN) if text in said + gateway.output]


async def test_so_does_every_other_client(scripted):
    server = scripted(lambda _: {"tools": []})
    url = with_login(server.url)
    await cluster.Client(ServerAccess(endpoints=(url,))).request("GET", "/")
    await asyncio.to_thread(jwks.fetch_json, url, jwks.tls_context(None))
    await asyncio.to_thread(Client(url).tools)
    sent = [(seen.headers["user-agent"], seen.headers["authorization"]) for seen in server.seen]
    assert sent == [(f"cordis/{__version__}", f"Basic {BASIC}")] * 3


async def test_the_operators_headers_outrank_both(scripted):
    server, own = scripted(), {"User-Agent": "mine", "Authorization": "Bearer mine"}
    client = client_for(with_login(server.url), headers=own)
    await client.send("GET", client.url)
    assert [server.seen[0].headers[name.lower()] for name in own] == list(own.values())


def self_signed(directory, *options):
    cert, key = directory / "cert.pem", directory / "key.pem"
    command = [needs("openssl"), "req", "-x509", "-nodes", "-subj", "/CN=127.0.0.1"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-out", cert]
    subprocess.run([*command, "-keyout", key, *options], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    return cert, context


NO_AUTHORITY = ("-addext", "basicConstraints=critical,CA:FALSE")


@pytest.mark.parametrize(
    ("options", "advice"), [((), " ".join(NO_AUTHORITY)), (NO_AUTHORITY, "subjectAltName")]
)
async def test_every_client_names_what_is_wrong_with_a_certificate(
    scripted, tmp_path, options, advice
):
    cert, context = self_signed(tmp_path, *options)
    url = scripted(tls=context).url
    with pytest.raises(Failure, match=advice):
        await client_for(url, cert.read_bytes()).send("GET", url)
    with pytest.raises(cluster.ServerError, match=advice):
        await cluster.Client(ServerAccess(endpoints=(url,), ca_cert=cert)).request("GET", "/")
    with pytest.raises(GatewayError, match=advice):
        await asyncio.to_thread(Client(url, ca_cert=cert).tools)


async def test_a_certificate_made_as_advised_works(scripted, tmp_path):
    cert, context = self_signed(tmp_path, *NO_AUTHORITY, "-addext", "subjectAltName=IP:127.0.0.1")
    url = scripted(tls=context).url
    assert (await client_for(url, cert.read_bytes()).send("GET", url)).status == 200


async def test_words_in_a_url_cannot_pass_for_the_cause_of_an_error(scripted):
    server = scripted(lambda _: DROP)
    path = "/certificate/): client error (Canceled)"
    with pytest.raises(Failure) as lost:
        await client_for(server.url).send("POST", server.url + path)
    assert (lost.value.maybe_executed, len(server.seen)) == (True, 1)
    closed = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(Failure, match="does not accept connections"):
        await client_for(closed).send("POST", closed + path)


async def test_a_plugin_is_not_blamed_when_the_gateway_has_no_socket_left(scripted):
    url = scripted().url
    await client_for(url).send("GET", url)  # starts the transport's threads
    client, limits = client_for(url), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        with pytest.raises(Failure) as raised:
            await client.send("POST", url)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert (raised.value.blame, raised.value.sent) == (Blame.NOBODY, False)


@pytest.mark.parametrize("how", ["refuse", "go away"])
async def test_a_stream_that_was_turned_away_is_sent_again(scripted, how):
    plugin = scripted(10, kind=H2Plugin)
    client, body = client_for(plugin.url, http_version="2"), b'{"params": 1}'
    plugin.turn_away = [how] * 4
    assert (await client.send("POST", plugin.url, None, body)).json()["result"] == 1
    plugin.turn_away = [how] * 1000
    with pytest.raises(Failure) as raised:
        await client.send("POST", plugin.url, None, body)
    assert (raised.value.blame, raised.value.sent) == (Blame.NOBODY, False)


async def test_the_python_clients_send_again_only_what_was_turned_away(scripted, tmp_path):
    authority = Authority(tmp_path)
    plugin = scripted(10, authority.server_context(), kind=H2Plugin)
    blocking, waiting = (c(plugin.url, ca_cert=authority.cert) for c in (Client, AsyncClient))
    for call in (partial(asyncio.to_thread, blocking.call), waiting.call):
        plugin.turn_away = ["reset", "reset", *["refuse"] * 4]  # from the end
        with pytest.raises(GatewayError) as raised:
            await call("work")
        assert (raised.value.maybe_executed, plugin.turn_away) == (True, ["reset"])


@pytest.mark.parametrize("how", ["reset", "go away after it"])
async def test_a_stream_that_the_server_may_have_read_is_not(scripted, how):
    plugin = scripted(10, kind=H2Plugin)
    plugin.turn_away = [how] * 2
    with pytest.raises(Failure) as raised:
        await client_for(plugin.url, http_version="2").send("POST", plugin.url, None, b"{}")
    assert (raised.value.maybe_executed, plugin.turn_away) == (True, [how])


async def test_an_answer_that_is_cut_short_with_no_error_is_lost_over_tls_too(scripted, tmp_path):
    authority = Authority(tmp_path)
    plugin = scripted(10, authority.server_context(), kind=H2Plugin)
    plugin.turn_away = ["cut short"]
    client = client_for(plugin.url, Path(authority.cert).read_bytes())
    with pytest.raises(Failure, match="was lost") as raised:
        await client.send("POST", plugin.url, None, b"{}")
    assert raised.value.maybe_executed


def test_calls_follow_a_name_to_its_new_address(tmp_path, start_process, start_gateway):
    wrapper = next(Path("/usr/lib").glob("*/libnss_wrapper.so"), None) or missing(
        "libnss-wrapper is not installed"
    )
    hosts, port = tmp_path / "hosts", free_port()
    answer = {"status": "UP", "name": "work", "protocol": "jsonrpc", "jsonrpc": "2.0", "id": 1}
    answer |= {"input_schema": {"type": "object"}, "output_schema": {}, "result": "$server_addr"}
    listen = "".join(f"listen 127.0.0.{n}:{port} http2;" for n in (1, 2))
    server = f"server {{ {listen} return 200 '{json.dumps(answer)}'; }}"
    start_process(nginx_command(tmp_path, server), port=port)
    hosts.write_text("127.0.0.1 plugin.localhost\n")
    os.utime(hosts, (1, 1))  # it is read again when its time changes, in whole seconds
    env = {"LD_PRELOAD": str(wrapper), "NSS_WRAPPER_HOSTS": str(hosts)}
    gateway = start_gateway(
        {"name": "moving", "endpoint": f"http://plugin.localhost:{port}"}, env=env
    )
    gateway.wait_for("moving")
    assert gateway.result("work") == "127.0.0.1"
    hosts.write_text("127.0.0.2 plugin.localhost\n")
    eventually(lambda: gateway.result("work") == "127.0.0.2", timeout=15, interval=0.1)


def test_losses_on_a_hasty_callers_connection_open_no_breaker(scripted, start_gateway):
    plugin = scripted(10, kind=H2Plugin)
    gateway = start_gateway({"name": "h2", "endpoint": plugin.url})
    gateway.wait_for("h2")
    plugin.turn_away = ["reset", "reset midway"] * 6
    while plugin.turn_away:
        assert kind(gateway.call("work", timeout_ms=900)) in ("unavailable", "timeout")
    assert gateway.result("work", {"n": 1})["n"] == 1
    plugin.turn_away = ["reset"] * 6
    assert [kind(gateway.call("work")) for _ in range(6)][-1] == "circuit_open"


def test_lost_connections_cannot_make_a_busy_gateway_run_out_of_ports():
    connections = Http1Connections(lambda **options: SimpleNamespace(**options), is_costly=False)
    unkept = 0
    for number in range(20_000):
        transport = connections.take(None)
        unkept += hasattr(transport, "reuses")
        if number % 1000:
            connections.answered(transport, SimpleNamespace(status=200))
        else:
            connections.lost(transport)
    assert 1000 < unkept <= 5000
