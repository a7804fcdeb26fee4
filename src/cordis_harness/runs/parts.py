"""What runs use of the gateway."""

from collections.abc import Callable
from dataclasses import dataclass, field

from cordis_harness.catalog.catalog import Catalog
from cordis_harness.catalog.dispatcher import Dispatcher
from cordis_harness.config.runs import RunSettings
from cordis_harness.core.events import Events
from cordis_harness.core.principal import Caller, Principal
from cordis_harness.pipelines.registry import Registry
from cordis_harness.runs.storage import Storage
from cordis_runtime import memory


@dataclass
class Parts:
    storage: Storage
    dispatch: Dispatcher
    catalog: Catalog
    pipelines: Registry
    events: Events
    budget: memory.Budget
    caller_of: Callable[[Principal], Caller]
    audit_blockage: Callable[[], str | None]
    settings: RunSettings = field(default_factory=RunSettings)
