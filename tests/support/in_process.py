"""The gateway's own call path with no sockets, for the fake clock."""

import asyncio
import dataclasses
import random
from pathlib import Path
from types import SimpleNamespace

import msgspec

from cordis_harness.app.layers import layers, stacked
from cordis_harness.backends.base import Backend, Health
from cordis_harness.backends.mcp import elicitation
from cordis_harness.catalog.autoscale import Autoscaler
from cordis_harness.catalog.catalog import Catalog
from cordis_harness.catalog.dispatcher import Dispatcher
from cordis_harness.catalog.layers import PluginLayers
from cordis_harness.catalog.pool import Pool
from cordis_harness.catalog.targets import TargetFactory
from cordis_harness.config.harness import PluginSource
from cordis_harness.config.plugin import PluginConfig
from cordis_harness.core.call import Call, CallRequest, Name, Reply
from cordis_harness.core.events import Events
from cordis_harness.core.principal import Caller
from cordis_harness.policies import intake
from cordis_harness.policies.cache import ResultCache
from cordis_harness.policies.fallback import FallbackContext
from cordis_protocol.contract import Contract, ContractSpec
from tests.support.virtual_time import now


def make_call(
    params=None, *, name="main", caller=None, context=None, started=None, breaker_key=None, **state
):
    caller, context = caller or Caller("app"), context or {}
    request = CallRequest(
        Name("target", name), params or {}, caller.principal(context), context, ("http",)
    )
    call = Call(request, caller, now() if started is None else started, **state)
    call.amend(breaker_key=breaker_key)
    return call


class FixedTargets:
    """A dispatcher over plain services, which have the intake layer and no other."""

    def __init__(self, *targets):
        events = Events()
        self._catalog = Catalog(events, None, self._with_intake, now)
        self.dispatcher = Dispatcher(self._catalog, events)
        self.shared = FallbackContext(self.dispatcher, ResultCache(), now)
        self.serve(targets)

    def serve(self, targets):
        self._catalog.set_pipelines(targets)

    def _with_intake(self, target):
        return dataclasses.replace(target, service=intake.layer(target, target.service, now))


class ScriptedBackend(Backend):
    """A replica that takes `delay_s`, then answers with its URL or raises `failure()`."""

    protocol = "jsonrpc"

    def __init__(self, url, contract):
        self.url, self.contract = url, contract
        self.delay_s, self.failure, self.hits, self.cancelled = 0.01, None, 0, 0
        self.is_frozen = False

    async def describe(self):
        return self.contract

    async def health(self):
        await asyncio.sleep(1e6 if self.is_frozen else 0)
        return Health()

    async def call(self, method, call, credentials, time_left_s):
        self.hits += 1
        try:
            await asyncio.sleep(1e6 if self.is_frozen else self.delay_s)
        except asyncio.CancelledError:
            self.cancelled += 1
            raise
        if self.failure:
            raise self.failure()
        return Reply(self.url)

    async def close(self):
        pass


class Stack:
    """One plugin named `main`, behind every policy. `await` it to have its replicas ready."""

    def __init__(self, replicas=1, contract=None, **settings):
        events, seeded = Events(), random.Random(0).random
        config = msgspec.convert({"name": "main", "send_token": False, **settings}, PluginConfig)
        source = PluginSource(config, Path())
        contract = contract or Contract(
            ContractSpec(name="m", input_schema={"type": "object"}, output_schema={})
        )
        factory = TargetFactory(events, None, now, seeded)
        self.catalog = Catalog(events, factory, lambda target: stacked(target, self._layers), now)
        self.dispatcher = Dispatcher(self.catalog, events)
        policies = PluginLayers(
            events, FallbackContext(self.dispatcher, ResultCache(), now), now, seeded
        )
        no_telemetry = SimpleNamespace(layer=lambda target, inner: inner)
        self._layers = layers(no_telemetry, None, Autoscaler(self.catalog), policies)
        pool = Pool(source, lambda url: ScriptedBackend(url, contract), lambda _: None, 1)
        self.backends = [pool.add(f"r{number}").backend for number in range(replicas)]
        self.catalog.update({"main": (source, pool)})
        self.plugin = self.catalog.plugins["main"]

    def __await__(self):
        yield from asyncio.sleep(0.1).__await__()
        return self

    async def call(self, params=None, **bounds):
        """The Reply, or the Failure."""
        call = self.last_call = make_call(params)
        intake.apply_bounds(call, bounds)
        return (await self.dispatcher.call(call)).result


def serve_round(call, dialogue, work):
    """A round of a legacy MCP server's request, which `work` stands in for."""
    source = PluginSource(PluginConfig(name="desk", command=("desk",)), Path())
    return elicitation.serve_round(call, dialogue, work, source, asyncio.get_running_loop())
