"""Logs faults that show only once a contract has arrived, or that lie in a runtime override."""

import logging

from cordis_harness.app.gateway import Gateway
from cordis_harness.core.events import CatalogChanged
from cordis_protocol.findings import dotted

log = logging.getLogger("cordis.gateway")


def install(gateway: Gateway) -> None:
    reviewed: dict[str, object] = {}

    def review(_: CatalogChanged) -> None:
        plugins = gateway.catalog.plugins
        changed = [n for n, p in plugins.items() if p.targets and reviewed.get(n) != p.built_from]
        draft = gateway.current_draft()
        for name in changed:
            for remark in draft.remarks(name) if name in draft.plugins else ():
                if remark.is_fault:
                    log.error(
                        "a setting or runtime override has no effect: %s: %s",
                        dotted(remark.place),
                        remark.message,
                        extra={"fields": {"plugin": name}},
                    )
        reviewed.clear()
        reviewed.update({name: plugin.built_from for name, plugin in plugins.items()})

    gateway.events.subscribe(CatalogChanged, review)
