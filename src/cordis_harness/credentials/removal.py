"""What follows a deletion: this gateway drops the tokens, and their issuers revoke them."""

import asyncio
import contextlib
import logging
from collections.abc import Iterator

from cordis_harness.catalog.catalog import Catalog
from cordis_harness.core.failure import Failure
from cordis_harness.credentials.broker import Broker, accounts_at
from cordis_harness.credentials.oauth import OAuthError
from cordis_harness.credentials.store import Deleted
from cordis_harness.database.errors import DatabaseError

log = logging.getLogger("cordis.credentials")

_AT_ONCE = 4
_WAIT_S = 5  # for the issuers, as a late revocation may also void a user's next connection


async def finish(broker: Broker, catalog: Catalog, deleted: list[Deleted]) -> None:
    if not deleted:
        return
    left, told = iter(deleted), set[tuple[str, str]]()
    revoking = [broker.finish(_revoke_each(catalog, left, told)) for _ in range(_AT_ONCE)]
    with contextlib.suppress(DatabaseError):  # then nothing is served from memory for long
        await broker.catch_up()
    await asyncio.wait(revoking, timeout=_WAIT_S)


async def _revoke_each(
    catalog: Catalog, deleted: Iterator[Deleted], told: set[tuple[str, str]]
) -> None:
    for plugin, connection in deleted:
        if not (connection and connection.client):  # a secret that was pasted in
            continue
        try:
            accounts = accounts_at(catalog, plugin)
            client = await accounts.client_of(connection)
            if client and client.revocation_url:
                await accounts.provider.http.revoke(client, connection.token)
        except (Failure, OAuthError) as error:
            if (plugin, str(error)) not in told:  # every user may meet the same problem
                told.add((plugin, str(error)))
                message = "a deleted connection is not revoked at its issuer: %s"
                log.warning(message, error, extra={"fields": {"plugin": plugin}})
