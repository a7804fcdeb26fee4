"""Resources, prompts, completion and their notices, between clients and servers of both eras."""

import json
import subprocess

import pytest

from cordis_protocol import mcp
from tests.api.mcp.desk import ERAS, KEYS, Client, config, entry
from tests.support.gateway import Gateway
from tests.support.processes import CORDIS, environment
from tests.support.workshop import legacy, messages_of


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, request):
    gateway = Gateway(tmp_path_factory.mktemp("features"), config(), key=KEYS["all"])
    request.addfinalizer(gateway.stop)
    return gateway


@pytest.mark.parametrize("era", ERAS)
def test_only_a_uri_that_two_servers_have_is_changed(gateway, era):
    client = Client(gateway, era)
    assert {uri: client.read(uri) for uri in client.uris()} == {
        "cordis://legacy/note://both": "legacy: both",
        "note://only/legacy": "legacy: only",
        "legacy://own": "legacy: own",
        "cordis://modern/note://both": "modern: both",
        "note://only/modern": "modern: only",
        "modern://own": "modern: own",
    }
    templates = client.result("resources/templates/list")["resourceTemplates"]
    read = [client.read(one["uriTemplate"].format(id=7)) for one in templates]
    assert read == ["legacy: note://id/7", "modern: note://id/7"]
    error = client.once("resources/read", uri="note://both")["error"]
    assert "cordis://legacy/note://both or cordis://modern/note://both" in error["message"]


def test_a_key_or_a_url_with_one_server_sees_its_uris_as_they_are(gateway):
    assert Client(gateway, "modern", "old").read("note://both") == "legacy: both"
    listed = gateway.http.post("/mcp?include=modern", json=legacy("resources/list")).json()
    assert listed["result"]["resources"][0] == {"uri": "note://both", "name": "note://both"}


@pytest.mark.parametrize("server", ERAS)
@pytest.mark.parametrize("uri", ["note://both", "note://id/1", "note://only/{}", "{}://own"])
def test_a_link_in_a_result_leads_back_to_its_server(gateway, server, uri):
    client, uri = Client(gateway, "modern"), uri.format(server)
    [link] = client.result("tools/call", name=f"{server}__link", arguments={"uri": uri})["content"]
    assert client.read(link["uri"]).startswith(f"{server}: ")
    assert (link["uri"] == uri) == (server in uri)


def test_a_link_in_a_result_that_is_cut_leads_back_too(start_gateway):
    entries = [entry(era, era, max_result_chars=500) for era in ERAS]
    client = Client(start_gateway(config(*entries)), "modern")
    arguments = {"uri": "note://both", "rows": list(range(999))}
    blocks = client.result("tools/call", name="legacy__link", arguments=arguments)["content"]
    assert [block["uri"] for block in blocks if "uri" in block] == ["cordis://legacy/note://both"]


def test_a_link_to_the_web_stays_unless_two_servers_give_it(gateway):
    arguments = {"uri": "https://desk.test/a"}
    result = Client(gateway, "modern").result(
        "tools/call", name="legacy__link", arguments=arguments
    )
    assert result["content"][0]["uri"] == "https://desk.test/a"
    assert Client(gateway, "modern").read("https://desk.test/a").startswith("legacy: ")
    again = Client(gateway, "modern").result("tools/call", name="modern__link", arguments=arguments)
    assert again["content"][0]["uri"] == "cordis://modern/https://desk.test/a"


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("server", ERAS)
def test_prompts_and_completion(gateway, era, server):
    client = Client(gateway, era)
    names = [one["name"] for one in client.result("prompts/list")["prompts"]]
    own = [name for name in names if name.startswith(server)]
    assert own[:2] == [f"{server}__plan", f"{server}__asking"] and own[2].isascii()
    said, link = client.result("prompts/get", name=own[2], arguments={"day": "1"})["messages"]
    assert json.loads(said["content"]["text"]) == {"day": "1"}
    assert client.read(link["content"]["uri"]) == f"{server}: both"
    assert client.once("prompts/get", name=own[0], arguments={"day": 1})["error"]["code"] == -32602
    for kind, field, shown, sent in (
        ("ref/prompt", "name", own[2], "周 报"),
        ("ref/resource", "uri", f"cordis://{server}/note://id/{{id}}", "note://id/{id}"),
    ):
        params = {"ref": {"type": kind, field: shown}, "argument": {"name": "id", "value": ""}}
        name, ref = client.result("completion/complete", **params)["completion"]["values"]
        assert (name, json.loads(ref)) == (server, {"type": kind, field: sent})


@pytest.mark.parametrize(("era", "code"), [("legacy", -32002), ("modern", -32602)])
def test_what_a_key_may_not_use_is_like_what_does_not_exist(gateway, era, code):
    def error(key, method, **params):
        return Client(gateway, era, key).once(method, **params)["error"]

    for key, uri in (
        ("all", "legacy://none"),
        ("all", "modern://none"),
        ("all", "other://none"),
        ("all", "cordis://none/note://both"),
        ("old", "cordis://modern/note://both"),
        ("old", "modern://own"),
        ("part", "legacy://own"),
        ("less", "legacy://own"),
    ):
        data = {"kind": "not_found", "uri": uri}
        expected = {"code": code, "message": "Resource not found", "data": data}
        assert error(key, "resources/read", uri=uri) == expected
    for key, name in (("all", "modern__none"), ("old", "modern__plan"), ("part", "legacy__plan")):
        refused = error(key, "prompts/get", name=name)
        assert (refused["code"], refused["message"]) == (-32602, f"There is no prompt {name!r}")
    assert Client(gateway, era, "part").uris() == Client(gateway, era, "less").uris() == []


def test_reads_are_recorded_as_calls_and_are_no_methods(gateway):
    Client(gateway, "modern", "old").read("legacy://own")
    gateway.wait_until(
        lambda: any(
            (line.get("method"), line.get("caller")) == ("mcp:resources/read", "old")
            for line in gateway.log_lines()
        )
    )
    audit = gateway.data_dir / "audit"
    gateway.wait_until(
        lambda: any(b'"mcp:resources/read"' in file.read_bytes() for file in audit.glob("*.jsonl"))
    )
    assert "mcp:resources/read" in gateway.http.get("/metrics").text
    assert "mcp:" not in json.dumps(Client(gateway, "modern").result("tools/list"))
    assert "mcp:" not in json.dumps(gateway.capability("legacy"))
    assert gateway.call("mcp:resources/read", {"uri": "a"}, plugin="legacy").status_code == 404


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("server", ERAS)
def test_lists_and_notices_are_each_users_own(gateway, era, server):
    ada, lin = (Client(gateway, era, user=user) for user in ("ada", "lin"))
    both, own, private = f"cordis://{server}/note://both", f"{server}://own", f"{server}://{era}"
    with ada.notices(both, own) as hers, lin.notices(both, own) as his:
        ada.call(f"{server}__add", uri=private)
        assert next(hers) == ("list_changed", None)
        ada.call(f"{server}__touch", uri="note://both")
        assert next(hers) == ("updated", both)
        lin.call(f"{server}__touch", uri=own)
        assert next(his) == ("updated", own)
    assert private in ada.uris() and private not in lin.uris()
    assert "error" in lin.once("resources/read", uri=private)
    gateway.wait_until(lambda: ada.call(f"{server}__seen")["subscribed"] == [])


def test_a_resource_that_came_with_no_notice_can_be_read_at_once(gateway):
    client = Client(gateway, "modern", user="kim")
    client.uris()
    client.call("legacy__add", uri="note://new", quietly=True)
    assert client.read("note://new") == "legacy: added"


def test_users_who_share_a_clients_session_keep_their_own_subscriptions(gateway):
    app, uri = Client(gateway, "legacy"), "legacy://own"
    ada, lin = ({"cordis/context": {"user_id": user}} for user in ("ada", "lin"))
    touch = {"name": "legacy__touch", "arguments": {"uri": uri}}

    def subscribed(user):
        said = app.result("tools/call", **touch, _meta=user)["content"][0]["text"]
        return json.loads(said)["subscribed"]

    for user in (ada, lin):
        app.result("resources/subscribe", uri=uri, _meta=user)
    app.result("resources/unsubscribe", uri=uri, _meta=lin)
    gateway.wait_until(lambda: not subscribed(lin))
    assert subscribed(ada) == [uri]
    with messages_of(gateway, "GET", headers=app.headers) as notices:
        subscribed(ada)
        assert next(notices)["params"] == {"uri": uri}
    app.result("resources/unsubscribe", uri=uri, _meta=ada)


@pytest.mark.parametrize("server", ERAS)
def test_a_subscription_is_shared_and_outlives_its_server(gateway, server):
    first, second = (Client(gateway, era, user="kim") for era in ERAS)
    uri = f"{server}://own"
    with first.notices(uri) as staying:
        with second.notices(uri) as leaving:
            first.call(f"{server}__touch", uri=uri)
            assert next(staying) == next(leaving) == ("updated", uri)
        assert first.result("tools/call", name=f"{server}__exit")["isError"]
        assert next(staying) == ("updated", uri)  # it may have changed meanwhile
        assert first.call(f"{server}__touch", uri=uri)["subscribed"] == [uri]
        assert next(staying) == ("updated", uri)


def test_a_server_with_no_tools_and_one_that_is_narrowed(start_gateway):
    entries = [
        entry("bare", "legacy", "no-tools"),
        entry("single", "modern", include=["seen", "mcp:prompts"]),
    ]
    gateway = start_gateway(config(*entries), key=KEYS["all"])
    client = Client(gateway, "modern")
    assert client.uris() == ["note://both", "note://only/bare", "bare://own"]
    assert len(client.result("prompts/list")["prompts"]) == 6
    assert "Ask bare nicely." in client.result("server/discover")["instructions"]
    assert gateway.call(plugin="single").status_code == 200
    assert gateway.cli("check").returncode == 0
    with client.notices("bare://own") as notices:
        moved = entry("bare", "legacy", "no-tools", env={"NEW": "1"})
        gateway.reload(config(moved, entry("more", "legacy")))
        assert {next(notices), next(notices)} == {("list_changed", None), ("updated", "bare://own")}


def test_the_bridge_subscribes_again_after_a_restart(start_gateway):
    gateway = start_gateway(config(entry("desk", "legacy")), key=KEYS["all"])
    command = [*CORDIS, "mcp", "--url", gateway.url]
    env = environment() | {"CORDIS_API_KEY": KEYS["all"]}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, env=env, **pipes) as bridge:
        heard = map(json.loads, bridge.stdout)

        def send(method, **params):
            print(json.dumps(legacy(method, **params)), file=bridge.stdin, flush=True)

        send("initialize", protocolVersion=mcp.LEGACY[0], capabilities={"elicitation": {}})
        next(heard)
        send("resources/subscribe", uri="desk://own")
        assert next(heard)["result"] == {}
        gateway.stop()
        again = config(entry("desk", "legacy"), server={"port": gateway.port})
        gateway = start_gateway(again, key=KEYS["all"])
        assert next(one for one in heard if one["params"])["params"] == {"uri": "desk://own"}
        Client(gateway, "modern").call("desk__touch", uri="desk://own")
        assert next(one for one in heard if one["params"])["params"] == {"uri": "desk://own"}
        send("tools/call", name="desk__confirm")
        assert next(one for one in heard if "id" in one)["method"] == mcp.ELICIT
        bridge.stdin.close()  # the client has gone, so nobody will answer
        assert "cancel" in next(heard)["result"]["content"][0]["text"]
    assert bridge.returncode == 0
