"""Bad `credentials` are refused with their line, and good ones leave no secret in a manifest."""

import json
import subprocess
import sys

import pytest

from cordis_harness.app.credentials import review_credentials
from cordis_harness.config.harness import Config
from cordis_protocol.findings import ConfigError, raise_faults
from tests.fleet.rendering import Rendered

MCP = "protocol: mcp\n    endpoint: https://vendor.test/mcp"
API = "protocol: openapi\n    endpoint: https://vendor.test"
COMMAND = "protocol: mcp\n    command: [server]"
CLIENT = "client_id: a, client_secret: s3cret-value"


@pytest.mark.parametrize(
    ("plugin", "credentials", "said"),
    [
        ("endpoint: https://vendor.test", "type: per_user", "needs `protocol: mcp` or `openapi`"),
        (MCP, "type: oauth", "oauth"),
        (MCP, "type: per_user, scope: [a]", "did you mean 'scopes'"),
        (MCP, "type: per_user, issuer: 'https://id.test/.well-known/openid'", "leave out the"),
        (MCP, "type: client_credentials, client_id: a", "needs `client_id` and `client_secret`"),
        (MCP, f"type: token_exchange, {CLIENT}", "needs callers who sign in"),
        (MCP, "type: per_user, client_secret: s3cret-value", "`client_id` is missing"),
        (MCP, "type: per_user, issuer: 'http://id.test'", "is an https URL"),
        (MCP, "type: per_user, issuer: 'https://a:s3cret-value@id.test'", "with no login"),
        (MCP, f"type: per_user, {CLIENT}, token_url: 'https://id.test'", "go together"),
        (MCP, "type: per_user, header: Mcp-Session-Id", "cannot carry a token"),
        (MCP, "type: per_user, env: TOKEN", "is for a `command`"),
        (MCP, "type: per_user, list_as: nobody", "`auth.keys` has no such name"),
        (MCP, "type: per_user, ca_cert: absent.pem", "absent.pem"),
        (f"{MCP}\n    session: shared", "type: per_user", "would serve another"),
        (MCP.replace("//", "//a:b@"), "type: per_user", "a login in the endpoint"),
        (API, "type: per_user, list_as: local", "needs `protocol: mcp`"),
        (COMMAND, "type: per_user", "env: VARIABLE"),
        (COMMAND, f"type: client_credentials, {CLIENT}, env: TOKEN", "needs `type: per_user`"),
        (f"{COMMAND}\n    session: shared", "type: per_user, env: TOKEN", "would serve another"),
    ],
)
def test_bad_credentials_are_refused_with_their_line(tmp_path, plugin, credentials, said):
    file = tmp_path / "harness.yaml"
    file.write_text(f"plugins:\n  - name: up\n    credentials: {{{credentials}}}\n    {plugin}\n")
    with pytest.raises(ConfigError) as raised:
        raise_faults(review_credentials(Config(file, {})))
    (finding,) = raised.value.findings
    assert (finding.file, finding.line in (2, 3)) == (file, True)
    assert said in finding.message
    assert "s3cret-value" not in str(raised.value)


def test_values_are_read_as_they_are_pasted(tmp_path):
    pasted = 'type: per_user, client_id: a, client_secret: "${SECRET}", scopes: repo gist'
    file = tmp_path / "harness.yaml"
    file.write_text(f"plugins:\n  - name: up\n    credentials: {{{pasted}}}\n    {API}\n")
    own = Config(file, {"SECRET": "s3cret-value\n"}).plugins["up"].config.credentials
    assert (own.client_secret, own.scopes) == ("s3cret-value", ("repo", "gist"))


def test_client_secrets_go_to_the_kubernetes_secret(tmp_path):
    client = {"client_id": "a", "client_secret": "s3cret-value"}
    plugin = {"name": "up", "protocol": "mcp", "endpoint": "https://vendor.test/mcp"}
    config = {
        "auth": {"oidc": [{"issuer": "https://id.test", "allow": ["*"], **client}]},
        "plugins": [plugin | {"credentials": {"type": "client_credentials", **client}}],
    }
    rendered = Rendered(tmp_path, config)
    assert "s3cret-value" not in rendered.text + rendered.said
    assert sum(name.endswith("_CLIENT_SECRET") for name in rendered.env("StatefulSet")) == 2


def test_a_gateway_without_credentials_imports_no_library_for_them():
    code = "import sys, json, cordis_harness.app.serve; print(json.dumps([*sys.modules]))"
    modules = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    assert not {"authlib", "sqlalchemy"} & set(modules)
