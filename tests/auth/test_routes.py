"""Every route, with every kind of key."""

import pytest

from cordis_harness.app import gateway as app
from cordis_harness.config.harness import Config
from cordis_runtime.logs import LogWriter
from tests.support.fake_plugin import FakePlugin
from tests.support.gateway import Gateway

KEYS = (None, "wrong", "limited", "scraper", "admin")
# The status for each of KEYS; None is the route's own answer.
ANYONE = (None, None, None, None, None)
CALLERS = (401, 401, None, None, None)
CALLERS_WHO_MAY = (401, 401, None, 403, None)
SCRAPERS = (401, 401, 403, None, None)
ADMINS = (401, 401, 403, 403, None)

PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
ROUTES = {  # who gets in, what they are answered, and the body to send
    "GET /health": (ANYONE, 200, None),
    "GET /ready": (ANYONE, 200, None),
    "GET /.well-known/jwks.json": (ANYONE, 200, None),
    "GET /.well-known/oauth-protected-resource": (ANYONE, 404, None),
    "GET /.well-known/oauth-protected-resource/mcp": (ANYONE, 404, None),
    "POST /v1/plugins/call": (CALLERS_WHO_MAY, 200, {"plugin": "fake"}),
    "POST /api/v1/pipelines/{id}/run": (CALLERS_WHO_MAY, 200, {}),
    "GET /api/v1/pipelines": (CALLERS, 200, None),
    "GET /api/v1/capabilities": (CALLERS, 200, None),
    "GET /health/plugins": (CALLERS, 200, None),
    "GET /v1/tools": (CALLERS, 200, None),
    "POST /v1/tools/execute": (CALLERS, 200, {"tool_calls": []}),
    "GET /openapi.json": (CALLERS, 200, None),
    "POST /v1/tools/{name}/call": ((401, 401, None, 404, None), 200, {}),
    "GET /docs": (ANYONE, 200, None),
    "GET /docs/": (ANYONE, 308, None),
    "GET /docs/{file}": (ANYONE, 200, None),
    "POST /mcp": (CALLERS, 200, PING),
    "GET /mcp": (CALLERS, 405, None),
    "DELETE /mcp": (CALLERS, 405, None),
    "POST /mcp/": (CALLERS, 200, PING),
    "GET /mcp/": (CALLERS, 405, None),
    "DELETE /mcp/": (CALLERS, 405, None),
    "GET /v1/runs": (CALLERS, 200, None),
    "GET /v1/runs/{id}": (CALLERS, 404, None),
    "DELETE /v1/runs/{id}": (CALLERS, 404, None),
    "POST /v1/runs/{id}/approve": (CALLERS, 404, None),
    "POST /v1/runs/{id}/reject": (CALLERS, 404, None),
    "GET /v1/connections": (CALLERS, 200, None),
    "DELETE /v1/connections": (CALLERS, 200, None),
    "GET /v1/connections/{plugin}": (CALLERS, 404, None),
    "PUT /v1/connections/{plugin}": (CALLERS, 404, {}),
    "DELETE /v1/connections/{plugin}": (CALLERS, 404, None),
    "POST /v1/connections/{plugin}/confirm": (CALLERS, 404, {}),
    "GET /connect/{plugin}": (ANYONE, 400, None),
    "GET /connect/{plugin}/callback": (ANYONE, 303, None),
    "POST /connect/{plugin}/callback": (ANYONE, 303, None),
    "GET /sign-in/callback": (ANYONE, 303, None),
    "POST /sign-in/callback": (ANYONE, 303, None),
    "GET /connect/{plugin}/client.json": (ANYONE, 404, None),
    "GET /sign-in/client.json": (ANYONE, 404, None),
    "GET /sign-in/refused": (ANYONE, 403, None),
    "GET /ui": (ANYONE, 200, None),
    "GET /ui/": (ANYONE, 308, None),
    "GET /ui/{file}": (ANYONE, 200, None),
    "GET /metrics": (SCRAPERS, 200, None),
    "GET /api/v1/capabilities/{id}/config": (ADMINS, 200, None),
    "PATCH /api/v1/capabilities/{id}/config": (ADMINS, 200, {}),
    "POST /api/v1/reload": (ADMINS, 200, None),
    "GET /api/v1/keys": (ADMINS, 200, None),
    "POST /api/v1/keys": (ADMINS, 400, {}),
    "DELETE /api/v1/keys/{name}": (ADMINS, 404, None),
    "DELETE /api/v1/connections": (ADMINS, 400, None),
    "GET /api/v1/dashboard/state": (ADMINS, 200, None),
    "GET /api/v1/dashboard/run": (CALLERS, 404, None),
    "GET /api/v1/dashboard/traffic": (ADMINS, 200, None),
    "GET /api/v1/dashboard/errors": (ADMINS, 200, None),
    "GET /api/v1/dashboard/pipeline": (ADMINS, 200, None),
    "GET /api/v1/dashboard/traces": (ADMINS, 200, None),
    "GET /api/v1/dashboard/trace": (ADMINS, 200, None),
    "GET /api/v1/dashboard/audited": (ADMINS, 200, None),
    "GET /api/v1/dashboard/circuits": (ADMINS, 200, None),
    "GET /api/v1/dashboard/callers": (ADMINS, 200, None),
    "GET /api/v1/dashboard/drift": (ADMINS, 200, None),
    "GET /api/v1/dashboard/changes": (ADMINS, 200, None),
    "GET /api/v1/dashboard/targets": (ADMINS, 200, None),
    "GET /api/v1/dashboard/contract": (ADMINS, 200, None),
}


def request_line(route, plugin):
    method, path = route.split()
    queries = {
        "pipeline": "?id=flow",
        "contract": f"?plugin={plugin}",
        "audited": f"?id={'a' * 32}",
    }
    path += queries.get(path.rpartition("/")[2], "")
    name = "flow" if "pipelines" in path else plugin
    return method, path.format(id=name, plugin=plugin, name=f"{plugin}__work", file="index.html")


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    plugin, directory = FakePlugin(), tmp_path_factory.mktemp("routes")
    (directory / "flow.yaml").write_text("nodes: [{id: only, capability: fake}]")
    keys = [
        {"name": "limited", "key": "limited", "allow": ["fake", "flow"]},
        {"name": "scraper", "key": "scraper", "metrics": True},
        {"name": "admin", "key": "admin", "admin": True},
    ]
    config = {"auth": {"keys": keys}, "plugins": [plugin.entry()], "pipelines": ["flow.yaml"]}
    gateway = Gateway(directory, config)
    yield gateway
    gateway.stop()
    plugin.stop()


async def test_the_table_holds_every_route(tmp_path):
    (tmp_path / "harness.yaml").write_text("plugins: []")
    routes = app.Gateway(Config(tmp_path / "harness.yaml"), {}, LogWriter()).router.routes
    assert {f"{route.method} {route.path}" for route in routes} == set(ROUTES)


@pytest.mark.parametrize("route", ROUTES)
def test_who_gets_in(gateway, route):
    refusals, usual, body = ROUTES[route]
    method, path = request_line(route, "fake")

    def status(key):
        headers = {"authorization": f"Bearer {key}"} if key else {}
        with gateway.http.stream(method, path, json=body, headers=headers) as response:
            return response.status_code

    assert [status(key) for key in KEYS] == [refusal or usual for refusal in refusals]
