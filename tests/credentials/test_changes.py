"""What becomes of connections and secrets when an issuer changes or fails."""

import asyncio
import contextlib
import gc
import json
import time
from types import SimpleNamespace

import pytest

from cordis_harness.auth.callers import new_buckets
from cordis_harness.auth.oidc import Issuers
from cordis_harness.config.governance import OidcIssuer
from cordis_harness.config.harness import Config
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import Caller, Principal, name_in
from cordis_harness.credentials.broker import Broker
from cordis_harness.credentials.oauth import Token, Unreachable
from cordis_harness.database.changes import Changes
from cordis_harness.database.database import Database
from tests.credentials.test_discovery import OWN, Raw, entry, site, token_requests  # noqa: F401

ANN = Principal("app", "ann")
CALL = SimpleNamespace(request=SimpleNamespace(principal=ANN))


@pytest.fixture
async def accounts_with(site, tmp_path):  # noqa: F811
    """Gives the plugin's accounts under these `credentials`, as after a reload."""

    def derive(purpose):
        return b"k" * 32

    def made(credentials):
        (tmp_path / "harness.yaml").write_text(json.dumps({"plugins": [entry(site, credentials)]}))
        made.config = Config(tmp_path / "harness.yaml", {})
        return broker.accounts_for(made.config.plugins["up"])

    database = Database(None, tmp_path, derive)
    broker = Broker(lambda: made.config, database, Changes(database), derive)
    made.site = site
    yield made
    await broker.aclose()
    await database.aclose()


def per_user(url, secret="s3cret-value"):
    addresses = {"token_url": url, "authorization_url": url}
    return {"type": "per_user", "client_id": "cordis", "client_secret": secret, **addresses}


async def connect_expired(accounts):
    client = accounts.provider.client(await accounts.authorization_server())
    await accounts.connect(ANN.identity, Token("old-token", "a-refresh-token", 0, 0), client)


async def test_a_new_issuers_secret_never_goes_to_the_old_one(accounts_with):
    url = accounts_with.site.url
    await connect_expired(accounts_with(per_user(f"{url}/token")))
    with pytest.raises(Failure) as raised:
        await accounts_with(per_user(f"{url}/other", "the-others-secret")).of(CALL)
    assert raised.value.kind == "auth_required"
    assert token_requests(accounts_with.site) == []

    rotated = accounts_with(per_user(f"{url}/token", "a-new-secret") | {"client_auth": "post"})
    assert (await rotated.of(CALL)).token == "a-token"
    assert token_requests(accounts_with.site)[0]["client_secret"] == ["a-new-secret"]


async def test_a_failed_first_refresh_is_not_tried_again_by_each_call(accounts_with, monkeypatch):
    monkeypatch.setattr("cordis_harness.credentials.renewal._PAUSE_AFTER_FAILURE_S", 600)
    monkeypatch.setattr("cordis_harness.credentials.renewal.log.disabled", True)  # holds frames
    accounts_with.site.pages["/token"] = Raw(503)
    await connect_expired(accounts := accounts_with(per_user(f"{accounts_with.site.url}/token")))
    for _ in range(5):
        with contextlib.suppress(Failure):
            await accounts.of(CALL)
        await asyncio.sleep(0)
        gc.collect()  # the pause must not hang on garbage
    assert len(token_requests(accounts_with.site)) == 1


async def test_all_who_wait_share_one_failed_discovery(accounts_with):
    pages, seen = accounts_with.site.pages, accounts_with.site.seen
    path = "/.well-known/oauth-authorization-server/t1"
    metadata, pages[path] = pages[path], Raw(503)
    provider = accounts_with(OWN | {"issuer": metadata["issuer"]}).provider
    found = await asyncio.gather(*(provider.server(None) for _ in range(9)), return_exceptions=True)
    assert {type(one) for one in found} == {Unreachable}
    assert len(seen) == 1
    pages[path] = metadata
    assert (await provider.server(None)).token_url == metadata["token_endpoint"]


async def test_exchanged_tokens_do_not_long_outlast_their_callers(accounts_with):
    url = accounts_with.site.url
    accounts = accounts_with(OWN | {"type": "token_exchange", "token_url": f"{url}/token"})

    def call_with(token, left_s):
        caller = Caller("oidc:ann", claims={"iss": url, "exp": time.time() + left_s})
        caller.access_token = token
        return SimpleNamespace(caller=caller)

    calls = [call_with("dead", -3600), call_with("live", 60), call_with("newer", 60)]
    for call in calls:
        await accounts.of(call)
    assert [bool(accounts.at_hand(call)) for call in calls] == [False, True, True]


def test_a_subject_of_another_issuer_under_the_same_name_is_someone_else():
    def identity_at(url):
        issuers = Issuers([OidcIssuer(issuer=url, allow=("*",))], ("a",), new_buckets(), None)
        return issuers.caller_with({"iss": url, "sub": "1"}).principal({}).identity

    first, second = identity_at("https://a.test"), identity_at("https://b.test")
    assert identity_at("https://a.test") == first != second
    assert name_in(first) == name_in(second) == "oidc:1"
