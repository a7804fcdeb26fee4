"""JWTs from an issuer that serves its discovery document over TLS."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from tests.support.audit_log import audit_records
from tests.support.certificates import Authority
from tests.support.fake_plugin import FakePlugin
from tests.support.gateway import Gateway, kind

SECRET = "a symmetric key that is published by mistake"


class Issuer:
    def __init__(self, authority):
        self.keys = {"first": ("RS256", rsa.generate_private_key(65537, 2048))}
        self.is_up = True
        issuer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200 if issuer.is_up else 503)
                self.end_headers()
                self.wfile.write(json.dumps(issuer.documents()[self.path]).encode())

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.socket = authority.server_context().wrap_socket(self.server.socket, True)
        self.url = f"https://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def documents(self):
        public = {kid: (alg, key.public_key()) for kid, (alg, key) in self.keys.items()}
        keys = [
            jwt.get_algorithm_by_name(alg).to_jwk(key, as_dict=True) | {"kid": kid}
            for kid, (alg, key) in (public | {"shared": ("HS256", SECRET)}).items()
        ]
        return {
            "/.well-known/openid-configuration": {"jwks_uri": f"{self.url}/keys"},
            "/keys": {"keys": keys},
        }

    def headers(self, kid="first", signer=None, **claims):
        usual = {"iss": self.url, "aud": "cordis", "sub": "alice", "exp": time.time() + 600}
        claims = {name: value for name, value in (usual | claims).items() if value is not None}
        algorithm, key = signer or self.keys[kid]
        token = jwt.PyJWS().encode(json.dumps(claims).encode(), key, algorithm, {"kid": kid})
        return {"authorization": f"Bearer {token}"}


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def issuer(authority):
    issuer = Issuer(authority)
    yield issuer
    issuer.server.shutdown()
    issuer.server.server_close()


@pytest.fixture(scope="module")
def gateway(issuer, authority, tmp_path_factory):
    plugin = FakePlugin()
    oidc = {
        "issuer": issuer.url,
        "audience": "cordis",
        "ca_cert": authority.cert,
        "allow": ["common"],
        "grants": [
            {"claim": "scope", "value": "pay", "allow": ["billing"]},
            {"claim": "realm.roles", "value": "ops", "admin": True},
        ],
    }
    unreachable = {**oidc, "issuer": "untrusted", "name": "other", "ca_cert": None}
    config = {
        "auth": {"oidc": [oidc, unreachable | {"jwks_url": f"{issuer.url}/keys"}]},
        "plugins": [plugin.entry("common"), plugin.entry("billing")],
    }
    gateway = Gateway(tmp_path_factory.mktemp("oidc"), config)
    yield gateway
    gateway.stop()
    plugin.stop()


@pytest.mark.parametrize(
    ("claims", "statuses"),
    [
        ({}, [200, 403, 403]),
        ({"scope": "openid pay"}, [200, 200, 403]),
        ({"scope": "payroll", "realm": {"roles": "devops"}}, [200, 403, 403]),
        ({"realm": {"roles": ["ops"]}, "aud": ["other", "cordis"]}, [200, 403, 200]),
    ],
)
def test_claims_decide_the_rights(gateway, issuer, claims, statuses):
    headers = issuer.headers(**claims)
    responses = [gateway.call(plugin=name, headers=headers) for name in ("common", "billing")]
    responses.append(gateway.http.get("/metrics", headers=headers))
    assert [response.status_code for response in responses] == statuses
    [record] = audit_records(gateway.data_dir, trace_id=responses[0].json()["meta"]["trace_id"])
    assert record["caller"] == "oidc:alice"


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"exp": 1}, "has expired"),
        ({"exp": None}, "lacks `exp`"),
        ({"exp": float("inf")}, "is not valid"),
        ({"exp": []}, "is not valid"),
        ({"nbf": 2**40}, "not valid yet"),
        ({"aud": "other"}, "another audience"),
        ({"aud": None}, "lacks `exp` or `aud`"),
        ({"iss": "https://other.example"}, "known issuer"),
        ({"iss": ["x"]}, "known issuer"),
        ({"sub": None}, "no usable `sub`"),
        ({"sub": "a\nb"}, "no usable `sub`"),
        ({"signer": ("none", None)}, "is not valid"),
        ({"signer": ("HS256", SECRET)}, "is not valid"),
        ({"signer": ("HS256", SECRET), "kid": "shared"}, "not signed with one of"),
        ({"signer": ("RS256", rsa.generate_private_key(65537, 2048))}, "is not valid"),
    ],
)
def test_a_bad_token_is_refused_with_the_reason(gateway, issuer, options, reason):
    response = gateway.call(plugin="common", headers=issuer.headers(**options))
    assert kind(response) == "unauthenticated" and reason in response.json()["error"]["message"]


def test_a_token_that_was_accepted_still_expires(gateway, issuer):
    def call():
        return gateway.call(plugin="common", headers=headers).status_code

    for _ in range(10):  # again, if this machine is too slow to use it in time
        headers = issuer.headers(exp=int(time.time()) - 28)
        if call() == 200:
            break
    else:
        pytest.fail("it was never accepted")
    gateway.wait_until(lambda: call() == 401, timeout=20)


def test_an_issuer_with_an_untrusted_certificate_admits_no_one(gateway, issuer):
    response = gateway.call(plugin="common", headers=issuer.headers(iss="untrusted"))
    assert kind(response) == "unavailable"
    gateway.wait_until(lambda: "CERTIFICATE_VERIFY_FAILED" in gateway.output)


def test_a_new_key_is_picked_up_and_outlasts_an_outage_and_a_reload(gateway, issuer):
    issuer.keys["second"] = ("ES256", ec.generate_private_key(ec.SECP256R1()))
    headers = issuer.headers("second", realm={"roles": ["ops"]})
    gateway.wait_until(lambda: gateway.call(plugin="common", headers=headers).status_code == 200)
    issuer.is_up = False
    try:
        assert gateway.http.post("/api/v1/reload", headers=headers).status_code == 200
        assert gateway.call(plugin="common", headers=headers).status_code == 200
    finally:
        issuer.is_up = True
