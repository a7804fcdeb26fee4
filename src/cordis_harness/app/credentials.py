"""Reviews plugins' `credentials`, and gives commands the use of them without a gateway."""

import contextlib
from collections.abc import AsyncIterator, Iterator, Mapping

from cordis_harness.auth.keys import Keys
from cordis_harness.config.credentials import CredentialSettings
from cordis_harness.config.governance import TO_KEEP_STATE, is_protected_url
from cordis_harness.config.harness import Config
from cordis_harness.core.principal import LOCAL
from cordis_harness.credentials.broker import Broker
from cordis_harness.database.changes import Changes
from cordis_harness.database.database import Database
from cordis_protocol.findings import ConfigError, Finding
from cordis_protocol.names import did_you_mean
from cordis_runtime.http import is_loopback


def review_credentials(config: Config) -> Iterator[Finding]:
    yield from _review_shared_names(config)
    for name, source in config.plugins.items():
        if own := source.config.credentials:
            for key, message, is_fault in _remarks(config, own):
                yield config.plugin_finding(
                    name, "credentials", key, message=message, is_fault=is_fault
                )


def _review_shared_names(config: Config) -> Iterator[Finding]:
    """Or taking out the old key, at the end of a rotation, would part a name from its state."""
    keys = config.settings.auth.keys if config.settings.auth else ()
    used = (source.config.credentials for source in config.plugins.values())
    has_connections = any(own and own.type == "per_user" for own in used)
    first = {key.name: key.first_key_hash for key in reversed(keys) if key.first_key_hash}
    seen = set()
    for index, key in enumerate(keys):
        place = ("auth", "keys", index)
        if key.first_key_hash not in (None, first.get(key.name)):
            yield config.file.finding(
                place, "an earlier key of this name has another `first_key_hash`"
            )
        elif key.name in seen and key.name not in first:
            message = (
                "several keys have this name. So that it keeps its runs and connections when one "
                f"is taken out, give one of them {TO_KEEP_STATE}"
            )
            yield config.file.finding(place, message, is_fault=has_connections)
        seen.add(key.name)


def _remarks(config: Config, own: CredentialSettings) -> Iterator[tuple[str, str, bool]]:
    auth, server = config.settings.auth, config.settings.server
    issuers = auth.oidc if auth else ()
    if own.type == "token_exchange" and not issuers:
        yield "type", "`token_exchange` needs callers who sign in; see `auth.oidc`", True
    elif own.type == "token_exchange" and not (own.issuer or own.token_url):
        if len(issuers) > 1 or not is_protected_url(issuers[0].issuer):
            yield "type", "say where tokens are exchanged, with `issuer` or `token_url`", True
    elif own.type == "per_user" and server.public_url is None and not is_loopback(server.host):
        yield "type", "without `server.public_url`, users get no link to connect by", False
    elif own.type == "per_user" and not is_protected_url(server.public_url or "http://localhost"):
        yield "type", "`server.public_url` is not https, so users' tokens travel in clear", False
    names = [key.name for key in auth.keys] if auth else [LOCAL.name, "admin"]
    if own.list_as and own.list_as not in names:
        yield "list_as", f"`auth.keys` has no such name{did_you_mean(own.list_as, names)}", True


@contextlib.asynccontextmanager
async def borrowed_broker(config: Config, environ: Mapping[str, str]) -> AsyncIterator[Broker]:
    """It uses the gateway's database only if that exists, and its master key is at hand."""
    keys, has_key = Keys.throwaway(), False
    if any(source.config.credentials for source in config.plugins.values()):
        with contextlib.suppress(ConfigError):
            keys, has_key = Keys.of_master(config.data_dir, environ), True
    database = Database(config.settings.database, config.data_dir, keys.derive)
    persistent = has_key and database.may_have_data
    broker = Broker(lambda: config, database, Changes(database), keys.derive, persistent=persistent)
    async with contextlib.aclosing(database), contextlib.aclosing(broker):
        yield broker
