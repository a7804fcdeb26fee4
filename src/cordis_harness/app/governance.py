"""Access, the audit log and `governance.require`, wired into a gateway."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cordis_harness.app.draft import Draft
from cordis_harness.app.gateway import Commit, Gateway
from cordis_harness.audit.anchor import Anchorer
from cordis_harness.audit.recorder import Recorder
from cordis_harness.audit.upkeep import Upkeep
from cordis_harness.audit.writer import Writer
from cordis_harness.auth.access import Access, Gate
from cordis_harness.auth.callers import new_buckets, rate_limit_layer
from cordis_harness.config.governance import AuthSettings
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import GATEWAY, Caller
from cordis_harness.policies import compliance
from cordis_protocol.findings import Finding
from cordis_runtime.http import Request, Response, json_response

if TYPE_CHECKING:
    from cordis_harness.auth.oidc import Issuers


def install(gateway: Gateway) -> None:
    async def public_keys(request: Request, caller: Caller) -> Response:
        return json_response(gateway.keys.signing.jwks)

    _install_gate(gateway)
    if gateway.log_writer and gateway.config.settings.audit.enabled:
        _install_audit(gateway)
    gateway.catalog.builder.layers.append(rate_limit_layer)
    gateway.router.add("GET", "/.well-known/jwks.json", Access.OPEN, public_keys)
    gateway.vetters.append(
        lambda _, contract: compliance.vet(contract, gateway.config.settings.governance.require)
    )
    gateway.reviews += [_review_access, lambda draft: _review_audit(draft, gateway)]


def _install_gate(gateway: Gateway) -> None:
    bucket_of = new_buckets()
    serving: Issuers | None = None

    def prepare(draft: Draft) -> Commit:
        auth, issuers = draft.config.settings.auth, None
        if auth and auth.oidc:
            from cordis_harness.auth.oidc import Issuers  # it is slow to import

            issuers = Issuers(auth.oidc, bucket_of, serving)
        gate = Gate(draft.config, bucket_of, issuers)

        def commit() -> None:
            nonlocal serving
            gateway.front.gate, serving = gate, issuers

        return commit

    gateway.preparers.append(prepare)


def _install_audit(gateway: Gateway) -> None:
    writer = Writer(gateway.config.data_dir / "audit", gateway.keys.audit_key())
    recorder = Recorder(writer, gateway.config.settings.audit, gateway.keys.hash_user)
    upkeep = Upkeep(writer, lambda: recorder.settings, recorder.write_counts)
    anchorer = Anchorer(writer, upkeep, gateway.catalog, lambda: recorder.settings.anchor)
    recorder.subscribe(gateway.events)
    gateway.catalog.builder.layers.append(recorder.layer)
    gateway.lifespans += [upkeep.running, anchorer.running]
    gateway.readiness.append(recorder.blockage)
    gateway.preparers.append(
        lambda draft: lambda: setattr(recorder, "settings", draft.config.settings.audit)
    )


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


def _review_audit(draft: Draft, gateway: Gateway) -> Iterator[Finding]:
    settings, finding = draft.config.settings, draft.config.file.finding
    if settings.audit.enabled != gateway.config.settings.audit.enabled:
        yield finding(("audit", "enabled"), "this takes a restart to change")
    if anchor := settings.audit.anchor:
        try:
            draft.index.find(anchor.plugin, anchor.method, GATEWAY)
        except Failure as failure:
            may_appear = anchor.plugin not in draft.plugins and bool(
                settings.discovery or settings.pipelines
            )
            message = "; ".join(filter(None, (failure.message, failure.data.get("suggestion"))))
            yield finding(("audit", "anchor"), message, is_fault=not may_appear)
