"""TLS on the gateway, and mutual TLS to plugins."""

import json
from pathlib import Path

import httpx
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.certificates import Authority
from tests.support.gateway import kind
from tests.support.processes import cordis


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


def test_the_gateway_serves_tls_and_nothing_else(start_gateway, fake_plugin, authority):
    cert, key = authority.issue("gateway", rsa.generate_private_key(65537, 2048))
    in_older_format = serialization.load_pem_private_key(
        Path(key).read_bytes(), None
    ).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    Path(key).write_bytes(in_older_format)
    config = {"server": {"tls_cert": cert, "tls_key": key}, "plugins": [fake_plugin().entry()]}
    gateway = start_gateway(config, verify=authority.client_context())
    assert gateway.result("work", {"n": 1}) == {"n": 1}
    with pytest.raises(httpx.TransportError):
        httpx.get(f"http://127.0.0.1:{gateway.port}/health", trust_env=False)
    assert gateway.cli("plugins", "reload", env={"CORDIS_CA_CERT": authority.cert}).returncode == 0
    assert "certificate" in gateway.cli("plugins", "list").stderr


@pytest.mark.parametrize("fault", ["missing", "garbage", "swapped", "mismatched", "encrypted"])
def test_a_bad_certificate_or_key_is_named(tmp_path, authority, fault):
    cert, key = authority.issue("gateway")
    if fault == "missing":
        Path(cert).unlink()
    elif fault == "garbage":
        Path(cert).write_text("not a certificate")
    elif fault == "swapped":
        cert, key = key, cert
    elif fault == "mismatched":
        key = authority.issue("other")[1]
    else:
        locked = serialization.load_pem_private_key(Path(key).read_bytes(), None).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(b"passphrase"),
        )
        Path(key).write_bytes(locked)
    config = {"server": {"port": 0, "tls_cert": cert, "tls_key": key}}
    (tmp_path / "harness.yaml").write_text(json.dumps(config))
    for command in ("check", "serve"):
        result = cordis(command, cwd=tmp_path)
        said = result.stdout + result.stderr
        assert result.returncode == 1 and "harness.yaml:1: server.tls_" in said, said
        assert "Traceback" not in said and "listening" not in said


def test_mutual_tls_to_a_plugin(start_gateway, fake_plugin, authority, tmp_path):
    plugin = fake_plugin(tls=authority.server_context(wants_client_cert=True))
    stranger = Authority(tmp_path, "stranger")

    def entry(name, trusted, issuer=None):
        own = (
            dict(zip(("client_cert", "client_key"), issuer.issue(name), strict=True))
            if issuer
            else {}
        )
        return plugin.entry(name, ca_cert=trusted.cert, **own)

    gateway = start_gateway(
        entry("right", authority, authority),
        entry("anonymous", authority),
        entry("impostor", authority, stranger),
        entry("untrusted", stranger, authority),
    )
    gateway.wait_for("right")
    assert gateway.result(plugin="right", params={"n": 1}) == {"n": 1}
    for name in ("anonymous", "impostor", "untrusted"):
        assert kind(gateway.call(plugin=name)) == "unavailable"
        gateway.wait_until(lambda name=name: gateway.capability(name)["last_health_check"])
        assert "certificate" in gateway.capability(name)["reason"], name
    assert len(plugin.hits) == 1
