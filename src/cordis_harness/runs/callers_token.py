"""The caller's access token, which a run keeps only for plugins that exchange it."""

import contextlib
import time
from collections.abc import Iterable, Iterator

from cordis_harness.backends.accounts import Accounts
from cordis_harness.catalog.catalog import Catalog
from cordis_harness.catalog.dispatcher import Dispatcher
from cordis_harness.core.call import Call, Name
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import GATEWAY, Caller
from cordis_harness.core.step import ENDED, TOOK, Step
from cordis_harness.pipelines.registry import bound_of
from cordis_harness.runs.reach import Reach


def token_to_keep(caller: Caller, reach: Reach, catalog: Catalog) -> str | None:
    token = caller.access_token
    return token if token and _exchanging((name for name, _ in reach.names), catalog) else None


async def exchange_ahead(call: Call, dispatch: Dispatcher, catalog: Catalog) -> None:
    """Gets the tokens that the rest of a resumed run needs, so that it cannot stop for want of one
    after another write. Raises Failure.
    """
    if not call.caller.access_token:
        return
    assert call.step
    left = _plugins_left(call.request.name, call.step, call, dispatch)
    for plugin, accounts in _exchanging(left, catalog).items():
        if int(call.caller.claims["exp"]) <= time.time():
            message = f"The run cannot go on: {plugin} needs its caller's token, which has expired"
            raise Failure("auth_required", message, suggestion="call again with a new token")
        await accounts.of(call)


def _plugins_left(name: Name, step: Step, call: Call, dispatch: Dispatcher) -> Iterator[str]:
    with contextlib.suppress(Failure):  # the run will meet it too
        target = dispatch.find(name, GATEWAY, call)
        if target.kind != "pipeline":
            yield target.plugin
            return
        for node in bound_of(target).pipeline.nodes.values():
            child = step.child(node.id)
            if child.recall(ENDED) is None and child.recall(TOOK) is None:
                yield from _plugins_left(node.capability, child, call, dispatch)


def _exchanging(plugins: Iterable[str], catalog: Catalog) -> dict[str, Accounts]:
    return {
        name: accounts
        for name in plugins
        if name in catalog.plugins
        and (accounts := catalog.plugins[name].pool.accounts)
        and accounts.settings.type == "token_exchange"
    }
