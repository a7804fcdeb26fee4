"""Metrics, logs, traces and the dashboard, wired into a gateway."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator

from cordis_harness.api.dashboard import DashboardRoutes
from cordis_harness.api.pages import add_page
from cordis_harness.app.draft import Draft
from cordis_harness.app.gateway import Commit, Gateway
from cordis_harness.auth.access import Access
from cordis_harness.config.telemetry import TracingSettings
from cordis_harness.core.events import BreakerChanged, CatalogChanged, ContractViolated, Refused
from cordis_harness.core.principal import Caller
from cordis_harness.dashboard import ASSETS
from cordis_harness.telemetry.recorder import Recorder
from cordis_protocol.findings import Finding
from cordis_runtime import spans
from cordis_runtime.http import Request, Response


def install(gateway: Gateway) -> None:
    gateway.reviews.append(_review)
    if gateway.log_writer is None:
        return
    catalog, events = gateway.catalog, gateway.events
    recorder = Recorder(gateway.log_writer)
    catalog.builder.layers.append(recorder.layer)
    events.subscribe(Refused, recorder.on_refused)
    events.subscribe(ContractViolated, recorder.on_violation)
    events.subscribe(BreakerChanged, recorder.on_breaker)
    events.subscribe(
        CatalogChanged, lambda _: recorder.forget_all_but(catalog.index.targets, catalog.plugins)
    )

    async def scrape(request: Request, caller: Caller) -> Response:
        from cordis_harness.telemetry import metrics  # its library would slow the start

        plugins = list(catalog.plugins.values())
        text = await metrics.exposition(recorder, plugins, gateway.front.in_flight)
        return Response(200, text, [("content-type", metrics.CONTENT_TYPE)])

    gateway.router.add("GET", "/metrics", Access.METRICS, scrape)
    DashboardRoutes(catalog, recorder, gateway.readiness).add_to(gateway.router)
    add_page(gateway.router, "ui", ASSETS)
    settings = _Settings(gateway, recorder)
    gateway.preparers.append(settings.prepare)
    gateway.lifespans.append(settings.sending_the_last_spans)


def _review(draft: Draft) -> Iterator[Finding]:
    if draft.config.settings.tracing.endpoint and not spans.can_export():
        yield draft.config.file.finding(("tracing", "endpoint"), spans.NEEDS_EXTRA)


class _Settings:
    """Puts `log` and `tracing` into effect, at the start and on each reload."""

    def __init__(self, gateway: Gateway, recorder: Recorder) -> None:
        self._environ = gateway.environ
        self._recorder = recorder
        self._tracing: TracingSettings | None = None

    def prepare(self, draft: Draft) -> Commit:
        settings, recorder = draft.config.settings, self._recorder

        def commit() -> None:
            recorder.logs_payloads = settings.log.payloads
            if (tracing := settings.tracing) != self._tracing:
                if recorder.spans:
                    asyncio.get_running_loop().run_in_executor(None, recorder.spans.close)
                self._tracing, recorder.sample_ratio = tracing, tracing.sample_ratio
                recorder.spans = spans.new_sender(
                    tracing.service_name, self._environ, tracing.url, tracing.headers
                )

        return commit

    @contextlib.asynccontextmanager
    async def sending_the_last_spans(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            if self._recorder.spans:
                await asyncio.to_thread(self._recorder.spans.close)
