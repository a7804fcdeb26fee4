"""Pipelines in this process, over methods that are plain functions, on the loop's clock."""

import asyncio
import dataclasses
import inspect
import json

from cordis_harness.catalog.index import Index
from cordis_harness.core.call import Reply
from cordis_harness.core.events import Events
from cordis_harness.core.failure import Blame, Delivery, Failure
from cordis_harness.core.principal import Caller
from cordis_harness.core.target import IntakeRules, Target
from cordis_harness.pipelines.model import Pipeline
from cordis_harness.pipelines.registry import PipelineSet
from cordis_harness.pipelines.run import RunContext, checker_of, service_of
from cordis_protocol.contract import Method, MethodSpec
from cordis_protocol.findings import ConfigError, raise_faults
from tests.support.in_process import FixedTargets, make_call


def node(id, capability="echo", mapping=None, **settings):
    return {"id": id, "capability": capability, "input_mapping": mapping, **settings}


def edges(*pairs):
    return [{"from": first, "to": second} for first, second in pairs]


def statuses(outcome):
    return {name: entry["status"] for name, entry in outcome.nodes.items()}


def object_of(*required, **properties):
    typed = {k: {"type": v} if isinstance(v, str) else v for k, v in properties.items()}
    return {"type": "object", "properties": typed, "required": list(required)}


def broken(params):
    raise Failure("plugin_error", "it broke", blame=Blame.PLUGIN, delivery=Delivery.UNKNOWN)


async def sleep(params):
    await asyncio.sleep(params["s"])
    return params


class Bench:
    def __init__(self, directory):
        self.calls = []
        self.events = Events()
        self._directory = directory
        self._targets = []
        self._pipelines = {}
        self._served = FixedTargets()
        self.method("echo")
        self.method("sleep", sleep)
        self.method("broken", broken)

    def method(self, name, answer=lambda params: params, *, takes=None, gives=None, writes=False):
        schemas = {"input_schema": takes or {"type": "object"}, "output_schema": gives or {}}
        method = Method(MethodSpec(name=name, **schemas))

        async def service(call):
            self.calls.append(call)
            try:
                async with asyncio.timeout_at(call.deadline):
                    value = answer(call.request.params)
                    value = await value if inspect.isawaitable(value) else value
                    return value if isinstance(value, Reply) else Reply(value)
            except TimeoutError:
                raise Failure("timeout", "late", delivery=Delivery.UNKNOWN) from None

        self._targets.append(
            Target(name, method, service, not writes, intake=IntakeRules(timeout_s=30))
        )

    def define(self, *nodes, id="main", text=None, **settings):
        path = self._directory / f"{id}.yaml"
        path.write_text(text or json.dumps({"nodes": nodes, **settings}, indent=1))
        self._pipelines[id] = Pipeline(path)

    def bind(self, **options):
        return PipelineSet(self._pipelines, **options).bind(Index(self._targets), {})

    def findings(self, *nodes, **settings):
        try:
            self.define(*nodes, **settings)
        except ConfigError as error:
            return error.findings
        return [finding for bound in self.bind().values() for finding in bound.findings]

    async def run(self, *nodes, given=None, context=None, progress=None, **settings):
        """The Reply, or the Failure."""
        if nodes:
            self.define(*nodes, **settings)
        served, shared = [], RunContext(self._served.shared, self.events, lambda user: f"#{user}")
        for bound in self.bind().values():
            raise_faults(bound.findings)
            service = service_of(bound, checker_of(bound, shared), shared)
            served.append(dataclasses.replace(bound.target, service=service))
        self._served.serve([*self._targets, *served])
        call = make_call(given, caller=Caller("app", ["main"]), context=context, progress=progress)
        return (await self._served.dispatcher.call(call)).result
