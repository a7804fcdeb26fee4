"""Servers with resources, prompts and questions, and a bare client of either era."""

import contextlib
import json
import sys

from cordis_protocol import mcp, sse
from tests.support.upstreams import PEERS
from tests.support.workshop import legacy, messages_of

ERAS = ["legacy", "modern"]
KEYS = {
    name: f"key-of-{name}-0123456789abcdefghijklmnop" for name in ("all", "old", "part", "less")
}
RIGHTS = {
    "all": {"admin": True},
    "old": {"allow": ["legacy"]},
    "part": {"allow": ["legacy/*i*"]},
    "less": {"deny": ["legacy/exit", "modern"]},
}
ACCEPT = {"action": "accept", "content": {"sure": True}}


def entry(name, era, *flags, **settings):
    command = [sys.executable, "-S", str(PEERS / "desk_server.py"), era, name, *flags]
    return {"name": name, "protocol": "mcp", "command": command, **settings}


def config(*entries, **settings):
    keys = [{"name": name, "key": key, **RIGHTS[name]} for name, key in KEYS.items()]
    plugins = list(entries) or [entry(era, era) for era in ERAS]
    return {"plugins": plugins, "auth": {"keys": keys}, **settings}


class Client:
    def __init__(self, gateway, era, key="all", user=None, modes=(), headers=None):
        self.gateway, self.is_modern, self.asked = gateway, era == "modern", []
        self.capabilities = mcp.capabilities_for(modes)
        self.headers = {"accept": mcp.ACCEPT, "authorization": f"Bearer {KEYS[key]}"}
        self.headers |= headers or {}
        if user:
            self.headers[mcp.CONTEXT_HEADER] = json.dumps({"user_id": user})
        if not self.is_modern:
            hello = {"protocolVersion": mcp.LEGACY[0], "capabilities": self.capabilities}
            greeted = self.post(legacy("initialize", **hello))
            self.headers[mcp.SESSION_HEADER] = greeted.headers[mcp.SESSION_HEADER]

    def post(self, message):
        return self.gateway.http.post("/mcp", json=message, headers=self.headers)

    def request(self, method, **params):
        headers = dict(self.headers)
        if self.is_modern:
            meta = {mcp.META_VERSION: mcp.MODERN, mcp.META_CLIENT_CAPABILITIES: self.capabilities}
            params["_meta"] = meta | params.get("_meta", {})
            headers |= {mcp.VERSION_HEADER: mcp.MODERN, mcp.METHOD_HEADER: method}
            if method in mcp.ALL_NAMED_BY:
                headers[mcp.NAME_HEADER] = mcp.encode_header(params[mcp.ALL_NAMED_BY[method]])
        return {"json": legacy(method, **params), "headers": headers}

    def once(self, method, answer=lambda question: ACCEPT, **params):
        """The message that answers one request."""
        with self.gateway.http.stream("POST", "/mcp", **self.request(method, **params)) as response:
            if response.headers["content-type"] != sse.CONTENT_TYPE:
                return json.loads(response.read())
            parser = sse.Parser(1 << 20)
            for event in (one for chunk in response.iter_bytes() for one in parser.feed(chunk)):
                message = json.loads(event.data)
                if "method" not in message:
                    return message
                self.asked.append(message["params"])
                reply = {"jsonrpc": "2.0", "id": message["id"], "result": answer(message)}
                assert self.post(reply).status_code == 202
        return None

    def result(self, method, answer=lambda question: ACCEPT, **params):
        """Through every round."""
        while True:
            message = self.once(method, answer, **params)
            assert "result" in message, message
            if not (questions := message["result"].get("inputRequests")):
                return message["result"]
            self.asked += [question["params"] for question in questions.values()]
            params["inputResponses"] = {key: answer(one) for key, one in questions.items()}
            params["requestState"] = message["result"]["requestState"]

    def call(self, name, answer=lambda question: ACCEPT, **arguments):
        result = self.result("tools/call", answer, name=name, arguments=arguments)
        assert not result["isError"], result
        return json.loads(result["content"][0]["text"])

    def read(self, uri):
        [one] = self.result("resources/read", uri=uri)["contents"]
        assert one["uri"] == uri
        return one["text"]

    def uris(self):
        return [one["uri"] for one in self.result("resources/list")["resources"]]

    @contextlib.contextmanager
    def notices(self, *uris):
        """Each as its method's last word and its URI or id."""
        if self.is_modern:
            wanted = {"resourcesListChanged": True, "resourceSubscriptions": uris}
            request = self.request("subscriptions/listen", notifications=wanted)
            stream = messages_of(self.gateway, "POST", **request)
        else:
            for uri in uris:
                self.result("resources/subscribe", uri=uri)
            stream = messages_of(self.gateway, "GET", headers=self.headers)
        with stream as messages:
            if self.is_modern:
                honoured = next(messages)["params"]["notifications"]
                assert honoured.get("resourceSubscriptions", []) == list(uris)
            yield (
                (
                    m["method"].rpartition("/")[2],
                    m["params"].get("uri", m["params"].get("elicitationId")),
                )
                for m in messages
            )
        for uri in () if self.is_modern else uris:
            self.result("resources/unsubscribe", uri=uri)
