"""Gateways that store runs, with a plugin that reads and one that writes."""

import json
import threading
from collections import defaultdict

from tests.support.fake_plugin import Raw, rpc_error
from tests.support.processes import eventually

ASYNC = {"prefer": "respond-async"}
ENV = {"CORDIS_MASTER_KEY": "cordis-master-1:" + "5" * 64}
KEYS = [
    {"name": "app", "key": "app-key-of-the-tests"},
    {"name": "other", "key": "other-key-of-the-tests"},
    {"name": "ann", "key": "ann-key-of-the-tests", "approver": True},
    {"name": "bob", "key": "bob-key-of-the-tests", "approver": True, "allow": []},
    {"name": "root", "key": "root-key-of-the-tests", "admin": True},
]


def key_of(name):
    return {"authorization": f"Bearer {name}-key-of-the-tests"}


def node(name, plugin="writer", after=None, **settings):
    """It sends its own id as `tag`."""
    mapping = {"tag": name} | ({"after": f"$.{after}.output.tag"} if after else {})
    return {"id": name, "capability": plugin, "input_mapping": mapping, **settings}


class Site:
    """Both plugins echo. A call whose `tag` is held waits, and one that is in `refused` fails."""

    def __init__(self, start_gateway, fake_plugin, directory, database):
        self._start, self.directory, self.database = start_gateway, directory, database
        self._held = defaultdict(threading.Event)
        self.refused = set()
        schema = {"type": "object", "properties": {"tag": {"type": "string"}, "amount": {}}}
        self.reader = fake_plugin(self._answer, name="read", idempotent=True, input_schema=schema)
        self.writer = fake_plugin(self._answer, name="write", input_schema=schema)
        self.config = {
            "auth": {"keys": KEYS},
            "plugins": [
                self.reader.entry("reader", timeout_ms=60_000),
                self.writer.entry("writer", timeout_ms=60_000),
            ],
            **({"database": database} if database else {}),
        }

    def set(self, plugin, **settings):
        next(p for p in self.config["plugins"] if p["name"] == plugin).update(settings)

    def pipeline(self, name, nodes, **settings):
        (self.directory / f"{name}.yaml").write_text(json.dumps({"nodes": nodes, **settings}))
        self.config["pipelines"] = [str(self.directory / "*.yaml")]

    def start(self, name="a", **env):
        directory = self.directory / name
        return self._start(self.config, directory=directory, env=ENV | env, key=KEYS[0]["key"])

    def hold(self, *tags):
        for tag in tags:
            self._held[tag].clear()

    def release(self, *tags):
        for tag in tags:
            self._held[tag].set()

    @property
    def tags(self):
        return sorted(hit.params.get("tag") for hit in self.reader.hits + self.writer.hits)

    def wait_for(self, *tags):
        eventually(lambda: set(tags) <= set(self.tags))

    def _answer(self, params) -> dict | Raw:
        tag = params.get("tag")
        if tag in self._held:
            self._held[tag].wait(60)
        return rpc_error(1, "no") if tag in self.refused else params


def submit(gateway, target, params=None, headers=ASYNC, **fields):
    """The id of the run."""
    response = gateway.call(params=params, target=target, headers=headers, **fields)
    assert response.status_code == 202, response.text
    return response.json()["run"]["id"]


def reached(gateway, run, *statuses, who="app"):
    """The run's body, once it has one of the statuses; by default, once it has ended."""

    def read():
        body = gateway.http.get(f"/v1/runs/{run}?wait_ms=100", headers=key_of(who)).json()
        is_there = body["run"]["status"] in (statuses or ("succeeded", "failed", "cancelled"))
        assert is_there or body["run"]["status"] in ("running", "waiting"), body
        return is_there and body

    return eventually(read, timeout=45)


def decide(gateway, run, action="approve", who="ann", **body):
    return gateway.http.post(f"/v1/runs/{run}/{action}", headers=key_of(who), json=body or None)
