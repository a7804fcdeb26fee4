"""Runtime overrides: changed by PATCH, kept in the registry."""

import contextlib
import dataclasses
import logging
from collections.abc import AsyncIterator
from typing import Any

import msgspec

from cordis_harness.app.draft import Draft
from cordis_harness.app.idle_overrides import idle_overrides
from cordis_harness.app.reload import Reloader
from cordis_harness.catalog.catalog import Catalog
from cordis_harness.catalog.review import Remark
from cordis_harness.config.patch import Override, as_json, patched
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

    async def patch(self, caller: Caller, name: str, patch: Any) -> list[str]:
        """Gives warnings about what it has set."""
        succeeded = False
        warnings: list[str] = []
        try:
            async with self.reloader.lock:
                await self.store.update(
                    _PREFIX + name, lambda old: self._changed(name, old, patch, warnings)
                )
            succeeded = True
            return warnings
        except UnconfirmedError as error:
            log.error("the registry did not confirm a write: %s", error)
            message = "The registry did not answer, and may have stored the change; send it again"
            raise Failure("unavailable", message, delivery=Delivery.UNKNOWN) from None
        except OSError as error:
            log.error("the registry could not be written: %s", error)
            raise Failure("unavailable", "The registry cannot be written; try again") from None
        finally:
            self.events.emit(AdminAction(caller, "patch", name, succeeded))

    def _changed(self, name: str, stored: Any, patch: Any, warnings: list[str]) -> Any:
        """Only what the patch itself brings is held against it."""
        now = self.reloader.current_draft()
        if name not in now.plugins:
            raise ConfigError(f"there is no longer a plugin {name!r}")
        source, pool = now.plugins[name]
        override = patched(_override(name, stored or {}), patch, source.config)
        if override.scaling and not pool.supplier and patch.get("scaling"):
            raise ConfigError("scaling: the gateway scales only the plugins that it runs")
        after = dataclasses.replace(now, overrides={**now.overrides, name: override})
        known = set(self._remarks(now, name))
        findings = [
            Finding(f"{dotted(remark.place)}: {remark.message}", is_fault=remark.is_fault)
            for remark in self._remarks(after, name)
            if remark not in known
        ]
        raise_faults(findings)
        warnings[:] = map(str, findings)
        return as_json(override) or None

    def _remarks(self, draft: Draft, name: str) -> list[Remark]:
        """Of two remarks on one place, the review's fault says it better."""
        policies = dataclasses.replace(
            self.catalog.plugins[name].policies, override=draft.overrides.get(name, Override())
        )
        remarks = list(draft.remarks(name))
        faulted = {remark.place for remark in remarks if remark.is_fault}
        idle = idle_overrides(name, policies, self.catalog.index)
        return remarks + [remark for remark in idle if remark.place not in faulted]

    def _load(self, entries: dict[str, Any]) -> None:
        self.catalog.set_overrides({n: _override(n, value) for n, value in entries.items()})


def _override(name: str, stored: Any) -> Override:
    try:
        override = msgspec.convert(stored, Override)
        override.scaling_over(None)  # checks its fields
        return override
    except (msgspec.ValidationError, TypeError) as error:
        log.error("the stored overrides of %s are not used: %s", name, error)
        return Override()
