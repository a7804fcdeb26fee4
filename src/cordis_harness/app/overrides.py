"""Runtime overrides: changed by PATCH, kept in the registry."""

import contextlib
import dataclasses
import logging
from collections.abc import AsyncIterator
from typing import Any

import msgspec

from cordis_harness.app.gateway import Gateway
from cordis_harness.config.patch import as_json, patched
from cordis_harness.config.plugin import Tuning
from cordis_harness.core.caller import Caller
from cordis_harness.core.events import AdminAction
from cordis_harness.core.failure import Failure
from cordis_protocol.findings import ConfigError, Finding, raise_faults
from cordis_protocol.yaml_file import dotted

log = logging.getLogger("cordis.gateway")

_PREFIX = "overrides/"


class Overrides:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    @contextlib.asynccontextmanager
    async def following_the_store(self) -> AsyncIterator[None]:
        await self._gateway.store.open(self._load)
        try:
            yield
        finally:
            await self._gateway.store.close()

    async def patch(self, caller: Caller, name: str, patch: Any) -> None:
        gateway = self._gateway
        succeeded = False
        try:
            async with gateway.changing:
                tuning = patched(gateway.catalog.overrides.get(name, Tuning()), patch)
                self._review(name, tuning)
                await gateway.store.put(_PREFIX + name, as_json(tuning) or None)
            succeeded = True
        except OSError:
            log.exception("the registry could not be written")
            raise Failure(
                "unavailable", "Nothing was changed: the registry cannot be written"
            ) from None
        finally:
            gateway.events.emit(AdminAction(caller, "patch", name, succeeded))

    def _review(self, name: str, tuning: Tuning) -> None:
        gateway = self._gateway
        pools = {n: gateway.catalog.plugins[n].pool for n in gateway.config.plugins}
        now = gateway.draft(gateway.config, pools)
        if name not in now.plugins:
            raise ConfigError(f"there is no longer a plugin {name!r}")
        after = dataclasses.replace(now, overrides={**now.overrides, name: tuning})
        new_remarks = set(after.remarks(name)) - set(now.remarks(name))
        raise_faults(
            Finding(f"{dotted(r.place)}: {r.message}", is_fault=r.is_fault) for r in new_remarks
        )

    def _load(self, entries: dict[str, Any]) -> None:
        overrides = {}
        for key, value in entries.items():
            try:
                if key.startswith(_PREFIX):
                    overrides[key.removeprefix(_PREFIX)] = msgspec.convert(value, Tuning)
            except msgspec.ValidationError as error:
                log.error("the registry entry %s is not used: %s", key, error)
        self._gateway.catalog.set_overrides(overrides)
