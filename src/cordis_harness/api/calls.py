"""`POST /v1/plugins/call`."""

import asyncio
from typing import Any

from cordis_harness.api import answers
from cordis_harness.api.envelope import Envelope
from cordis_harness.catalog.catalog import Catalog
from cordis_harness.core.call import Call
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import Caller
from cordis_harness.core.target import Target
from cordis_protocol import json_codec, large_json
from cordis_runtime.http import JSON_HEADERS, Request, Response

_ENVELOPE = Envelope("http", "params", "plugin", "method", "target")


class CallRoute:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    async def handle(self, request: Request, caller: Caller) -> Response:
        call, fields = await _ENVELOPE.read(request, caller)
        try:
            target = self._target(fields, caller)
        except Failure:
            target = await self._once_started(call, fields)
        call.asked_method = fields.get("method")
        _ENVELOPE.fit(call, fields, target)
        return await answer(target, call)

    async def _once_started(self, call: Call, fields: dict[str, Any]) -> Target:
        plugin = fields.get("plugin") or (fields.get("target") or "").partition("/")[0]
        try:
            async with asyncio.timeout(min(call.deadline - call.started, 1e6)):
                return await self._catalog.when_found(
                    lambda: self._target(fields, call.caller), plugin
                )
        except TimeoutError:
            raise Failure("timeout", "The deadline passed while plugins were starting") from None

    def _target(self, fields: dict[str, Any], caller: Caller) -> Target:
        if name := fields.get("target"):
            if fields.get("plugin") or fields.get("method"):
                raise Failure("invalid_request", "Give `target`, or `plugin` and `method`")
            return self._catalog.index.resolve(name, caller)
        return self._catalog.index.find(fields.get("plugin"), fields.get("method"), caller)


async def answer(target: Target, call: Call) -> Response:
    try:
        reply = await target.service(call)
    except Failure as failure:
        return answers.failure_response(failure, answers.failure_body(call, failure))
    body = json_codec.encode(answers.reply_body(call, reply))
    if len(body) >= large_json.LARGE:
        await large_json.let_others_run()
        del reply  # freeing it takes as long again, and so will freeing the params
        await large_json.let_others_run()
    return Response(200, body, JSON_HEADERS)
