"""JWTs from an issuer that serves its discovery document over TLS."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from cordis_harness.auth.keys import Keys
from tests.support.audit_log import audit_records
from tests.support.certificates import Authority
from tests.support.fake_plugin import FakePlugin
from tests.support.gateway import Gateway, kind

AUTHENTIK = {"acr": "goauthentik.io/providers/oauth2/default", "auth_time": 1}
SECRET = "a symmetric key that is published by mistake"


class Issuer:
    def __init__(self, authority):
        self.keys = {"first": ("RS256", rsa.generate_private_key(65537, 2048))}
        self.is_up = True
        issuer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                document = issuer.documents().get(self.path)
                self.send_response(503 if not issuer.is_up else 200 if document else 404)
                self.end_headers()
                self.wfile.write(json.dumps(document).encode())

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
        keys.append(keys[0] | {"kid": "strict", "alg": "RS256"})
        metadata = {"issuer": f"{self.url}/oauth", "jwks_uri": f"{self.url}/keys"}
        return {
            "/.well-known/oauth-authorization-server/oauth": metadata,
            "/.well-known/oauth-authorization-server/mixed-up": metadata,
            "/.well-known/openid-configuration": {"jwks_uri": f"{self.url}/keys"},
            "/keys": {"keys": keys},
        }

    def headers(self, kid="first", signer=None, header=None, **claims):
        usual = {"iss": self.url, "aud": "cordis", "sub": "alice", "exp": time.time() + 600}
        claims = {name: value for name, value in (usual | claims).items() if value is not None}
        algorithm, key = signer or self.keys[kid]
        header = {"kid": kid, **(header or {})}
        token = jwt.PyJWS().encode(json.dumps(claims).encode(), key, algorithm, header)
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
def plugin():
    plugin = FakePlugin(context_token_fields=["tenant", "locale", "user_id"])
    yield plugin
    plugin.stop()


@pytest.fixture(scope="module")
def gateway(issuer, authority, plugin, tmp_path_factory):
    oidc = {
        "issuer": issuer.url,
        "audience": ["cordis", "tools"],
        "ca_cert": authority.cert,
        "allow": ["common*"],
        "grants": [
            {"claim": "scope", "value": "pay", "allow": ["billing"]},
            {"claim": "realm.roles", "value": "ops", "admin": True},
            {"claim": "scope", "value": "serve", "acts_for_users": True},
            {"claim": "levels", "value": "0", "deny": ["billing"]},
        ],
    }
    unreachable = {**oidc, "issuer": "untrusted", "name": "other", "ca_cert": None}
    others = [
        oidc | {"issuer": f"{issuer.url}/{name}", "name": name} for name in ("oauth", "mixed-up")
    ]
    others[0]["deny"] = ["billing"]
    rule = "'staff' in $.caller.claims.groups && $.params.owner == $.caller.user"
    config = {
        "auth": {"oidc": [oidc, unreachable | {"jwks_url": f"{issuer.url}/keys"}, *others]},
        "plugins": [
            plugin.entry("common"),
            plugin.entry("billing"),
            plugin.entry("common-own", require=rule),
        ],
    }
    gateway = Gateway(tmp_path_factory.mktemp("oidc"), config)
    yield gateway
    gateway.stop()


@pytest.mark.parametrize(
    ("claims", "statuses"),
    [
        ({}, [200, 403, 403]),
        ({"scope": "openid pay"}, [200, 200, 403]),
        ({"scope": "payroll", "realm": {"roles": "devops"}}, [200, 403, 403]),
        ({"realm": {"roles": ["ops"]}, "aud": ["other", "cordis"]}, [200, 403, 200]),
        ({"scope": "pay", "levels": [0, 1], "aud": "tools"}, [200, 403, 403]),
        ({"header": {"typ": "application/AT+JWT"}, "nonce": "n"}, [200, 403, 403]),
        ({"typ": "Bearer", "nonce": "n", "azp": "cordis"}, [200, 403, 403]),
        ({"scp": "read", "nonce": "n"}, [200, 403, 403]),
        ({"token_use": "access", "auth_time": 1}, [200, 403, 403]),
        ({"scope": "pay", "auth_time": 1, "azp": "cordis"}, [200, 200, 403]),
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
        ({"nonce": "n", "roles": ["a"]}, "is an ID token"),
        ({"at_hash": "h", "scope": "pay"}, "is an ID token"),
        ({"typ": "ID"}, "is an ID token"),
        ({"token_use": "id"}, "is an ID token"),
        ({"azp": "cordis"}, "is an ID token"),
        (AUTHENTIK, "is an ID token"),
        (AUTHENTIK | {"uid": "from a mapping", "scope": "pay"}, "is an ID token"),
        ({"auth_time": 1}, "is an ID token"),
        ({"header": {"typ": "logout+jwt"}}, "is a logout"),
        ({"events": {"http://schemas.openid.net/event/backchannel-logout": {}}}, "is a logout"),
        ({"header": {"typ": "at+jwt"}, "typ": "Refresh"}, "another kind of token"),
        ({"header": {"typ": "oauth-id-jag+jwt"}}, "another kind of token"),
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


@pytest.mark.parametrize("flow", [{}, {"nonce": "n"}, {"nonce": "n", "c_hash": "h"}])
def test_authentiks_access_tokens_pass(gateway, issuer, flow):
    headers = issuer.headers(**AUTHENTIK, **flow, azp="cordis", uid="u" * 40)
    assert gateway.call(plugin="common", headers=headers).status_code == 200


def test_a_key_with_no_alg_takes_any_of_its_kind_and_one_with_it_only_that(gateway, issuer):
    def status(kid, algorithm):
        headers = issuer.headers(kid, (algorithm, issuer.keys["first"][1]))
        return gateway.call(plugin="common", headers=headers).status_code

    assert [status("first", algorithm) for algorithm in ("RS512", "PS256")] == [200, 200]
    assert [status("strict", algorithm) for algorithm in ("RS256", "PS256")] == [200, 401]


def test_rfc_8414_metadata_serves_if_it_names_its_issuer(gateway, issuer):
    headers = issuer.headers(iss=f"{issuer.url}/oauth", scope="pay")
    assert gateway.call(plugin="common", headers=headers).status_code == 200
    assert kind(gateway.call(plugin="billing", headers=headers)) == "forbidden"  # the issuer's deny
    mixed_up = gateway.call(plugin="common", headers=issuer.headers(iss=f"{issuer.url}/mixed-up"))
    assert kind(mixed_up) == "unavailable"
    gateway.wait_until(lambda: "names another `issuer`" in gateway.output)


@pytest.mark.parametrize(
    ("claims", "context", "signed"),
    [
        (
            {"tenant": "t1"},
            {"tenant": "t2", "user_id": "bob", "locale": "de"},
            ["t1", "alice", "de"],
        ),
        ({"tenant": "t1", "user_id": "bob"}, {}, ["t1", "alice", None]),
        ({}, {"tenant": "t2"}, ["t2", "alice", None]),
        (
            {"tenant": "t1", "scope": "serve"},
            {"tenant": "t2", "user_id": "bob"},
            ["t1", "bob", None],
        ),
        ({"scope": "serve"}, {}, [None, None, None]),
    ],
)
def test_a_claim_outranks_the_context(gateway, issuer, plugin, claims, context, signed):
    response = gateway.call(plugin="common", context=context, headers=issuer.headers(**claims))
    token = jwt.decode(plugin.hits[-1].token, options={"verify_signature": False})
    assert [token.get(field) for field in ("tenant", "user_id", "locale")] == signed
    [record] = audit_records(gateway.data_dir, trace_id=response.json()["meta"]["trace_id"])
    user_hash = signed[1] and Keys.of_master(gateway.data_dir, {}).hash_user(signed[1])
    assert record["user_id_hash"] == token.get("user_id_hash") == user_hash


@pytest.mark.parametrize(
    ("groups", "owner", "status"),
    [(["staff"], "alice", 200), (["staff"], "bob", 403), ([], "alice", 403), (None, "alice", 403)],
)
def test_a_rule_reads_the_token(gateway, issuer, groups, owner, status):
    asked = {"plugin": "common-own", "params": {"owner": owner}, "context": {"user_id": owner}}
    assert gateway.call(**asked, headers=issuer.headers(groups=groups)).status_code == status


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
