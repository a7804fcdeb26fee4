"""Runtime overrides: changed by PATCH, kept in the registry."""

import contextlib
import dataclasses
import logging
from collections.abc import AsyncIterator
from typing import Any

import msgspec

from cordis_harness.app.reload import Reloader
from cordis_harness.catalog.catalog import Catalog
from cordis_harness.config.patch import as_json, patched
from cordis_harness.config.plugin import Tuning
from cordis_harness.core.events import AdminAction, Events
from cordis_harness.core.failure import Delivery, Failure
from cordis_harness.core.principal import Caller
from cordis_harness.registry.store import Store, UnconfirmedError
from cordis_protocol.findings import ConfigError, Finding, dotted, raise_faults

log = logging.getLogger("cordis.gateway")

_PREFIX = "overrides/"


@dataclasses.dataclass
class Overrides:
    reloader: Reloader
    catalog: Catalog
    store: Store
    events: Events

    @contextlib.asynccontextmanager
    async def following_the_store(self) -> AsyncIterator[None]:
        self.store.subscribe(_PREFIX, self._load)
        await self.store.start()
        try:
            yield
        finally:
            await self.store.close()

    async def patch(self, caller: Caller, name: str, patch: Any) -> None:
        succeeded = False
        try:
            async with self.reloader.lock:
                await self.store.update(_PREFIX + name, lambda old: self._changed(name, old, patch))
            succeeded = True
        except UnconfirmedError as error:
            log.error("the registry did not confirm a write: %s", error)
            message = "The registry did not answer, and may have stored the change; send it again"
            raise Failure("unavailable", message, delivery=Delivery.UNKNOWN) from None
        except OSError as error:
            log.error("the registry could not be written: %s", error)
            raise Failure("unavailable", "The registry cannot be written; try again") from None
        finally:
            self.events.emit(AdminAction(caller, "patch", name, succeeded))

    def _changed(self, name: str, stored: Any, patch: Any) -> Any:
        now = self.reloader.current_draft()
        if name not in now.plugins:
            raise ConfigError(f"there is no longer a plugin {name!r}")
        tuning = _tuning(name, stored or {})
        if isinstance(patch, dict) and patch.get("scaling") and not tuning.scaling:
            # Scaling is overridden as a whole, so a change to one field starts from the file's.
            tuning = msgspec.structs.replace(tuning, scaling=now.plugins[name][0].config.scaling)
        tuning = patched(tuning, patch)
        if tuning.scaling and not now.plugins[name][1].supplier and patch.get("scaling"):
            raise ConfigError("scaling: the gateway scales only the plugins that it runs")
        after = dataclasses.replace(now, overrides={**now.overrides, name: tuning})
        new_remarks = set(after.remarks(name)) - set(now.remarks(name))
        raise_faults(
            Finding(f"{dotted(r.place)}: {r.message}", is_fault=r.is_fault) for r in new_remarks
        )
        return as_json(tuning) or None

    def _load(self, entries: dict[str, Any]) -> None:
        self.catalog.set_overrides({n: _tuning(n, value) for n, value in entries.items()})


def _tuning(name: str, stored: Any) -> Tuning:
    try:
        return msgspec.convert(stored, Tuning)
    except msgspec.ValidationError as error:
        log.error("the stored overrides of %s are not used: %s", name, error)
        return Tuning()
