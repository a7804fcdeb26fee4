"""Access and the record, wired into a gateway."""

from cordis_harness.app.draft import Draft
from cordis_harness.app.gateway import Commit, Gateway
from cordis_harness.governance.access import Gate


def install(gateway: Gateway) -> None:
    def prepare(draft: Draft) -> Commit:
        gate = Gate(draft.config)
        return lambda: setattr(gateway.front, "gate", gate)

    gateway.preparers.append(prepare)
