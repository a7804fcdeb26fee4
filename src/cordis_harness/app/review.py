"""Finds the faults of a configuration, at the start, on a reload and for `cordis check`."""

from collections.abc import Iterator, Mapping

from cordis_harness.app.credentials import review_credentials
from cordis_harness.app.discovery import review_discovery
from cordis_harness.app.draft import Draft
from cordis_harness.app.pipelines import PipelineLoader
from cordis_harness.app.rights import review_rights
from cordis_harness.config.governance import AuthSettings
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import GATEWAY
from cordis_protocol.findings import Finding
from cordis_runtime import spans


def review(draft: Draft, loader: PipelineLoader, environ: Mapping[str, str]) -> Iterator[Finding]:
    config = draft.config
    yield from draft.findings()
    if config.settings.tracing.endpoint and not spans.can_export():
        yield config.file.finding(("tracing", "endpoint"), spans.NEEDS_EXTRA)
    yield from _review_access(draft)
    yield from review_rights(draft, loader)
    yield from review_credentials(config)
    yield from _review_own_calls(draft)
    yield from loader.review(draft)
    yield from _review_scaling(draft)
    yield from review_discovery(config, environ)


def _review_access(draft: Draft) -> Iterator[Finding]:
    settings, finding = draft.config.settings, draft.config.file.finding
    auth = settings.auth or AuthSettings()
    for section, field, what in (
        ("keys", "digest", "key"),
        ("oidc", "issuer", "`issuer`"),
        ("oidc", "name", "`name`"),
    ):
        seen = set()
        for index, entry in enumerate(getattr(auth, section)):
            if getattr(entry, field) in seen:
                yield finding(("auth", section, index), f"an earlier entry has the same {what}")
            seen.add(getattr(entry, field))
    for index, issuer in enumerate(auth.oidc):
        if issuer.ca_cert and not issuer.ca_cert.is_file():
            yield finding(("auth", "oidc", index, "ca_cert"), f"there is no file {issuer.ca_cert}")
    if settings.auth and not (auth.keys or auth.oidc):
        yield finding(("auth",), "with no keys and no issuer, no one can call", is_fault=False)
    if settings.auth is None and "*" in settings.server.cors_allowed_origins:
        message = "with `*` and no `auth`, any web page opened on this machine can call the tools"
        yield finding(("server", "cors_allowed_origins"), message, is_fault=False)


def _review_own_calls(draft: Draft) -> Iterator[Finding]:
    """The methods that the gateway calls for itself."""
    settings, finding = draft.config.settings, draft.config.file.finding
    named = {("audit", "anchor"): settings.audit.anchor, ("runs", "notify"): settings.runs.notify}
    for place, wanted in named.items():
        if wanted is None:
            continue
        try:
            draft.index.find(wanted.plugin, wanted.method, GATEWAY)
        except Failure as failure:
            may_appear = wanted.plugin not in draft.plugins and bool(
                settings.discovery or settings.pipelines
            )
            message = "; ".join(filter(None, (failure.message, failure.data.get("suggestion"))))
            yield finding(place, message, is_fault=not may_appear)


def _review_scaling(draft: Draft) -> Iterator[Finding]:
    for name, source in draft.config.plugins.items():
        plugin = source.config
        if plugin.scaling and not (plugin.is_local or plugin.image):
            message = "this has no effect: only a plugin with a `path` or an `image` is scaled"
            yield draft.config.plugin_finding(name, "scaling", message=message, is_fault=False)
