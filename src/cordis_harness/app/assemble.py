"""Puts a gateway together from its features."""

from collections.abc import Mapping

from cordis_harness.api.calls import CallRoute
from cordis_harness.api.operator import OperatorRoutes
from cordis_harness.app import fleet, governance, late_review, models, pipelines, telemetry
from cordis_harness.app.gateway import Gateway
from cordis_harness.app.overrides import Overrides
from cordis_harness.auth.access import Access
from cordis_harness.config.harness import Config
from cordis_runtime.logs import LogWriter


def assemble(config: Config, environ: Mapping[str, str], log_writer: LogWriter | None) -> Gateway:
    gateway = Gateway(config, environ, log_writer)
    # Layers nest in this order: telemetry also sees a call that the audit log refuses.
    for feature in (telemetry, governance, pipelines, models, late_review):
        feature.install(gateway)

    overrides = Overrides(gateway)
    gateway.lifespans.append(overrides.following_the_store)
    fleet.install(gateway)

    def unready_reason() -> str | None:
        return next(filter(None, (reason() for reason in gateway.readiness)), None)

    gateway.router.add("POST", "/v1/plugins/call", Access.CALL, CallRoute(gateway.catalog).handle)
    OperatorRoutes(gateway.catalog, gateway.reload, overrides.patch, unready_reason).add_to(
        gateway.router
    )
    return gateway
