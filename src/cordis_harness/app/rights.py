"""Reviews who may call what: keys, issuers, their patterns, `require` and `approval`."""

import asyncio
import itertools
import logging
import re
import time
from collections.abc import Callable, Iterator

from cordis_harness.app.draft import Draft, not_served
from cordis_harness.app.pipelines import PipelineLoader
from cordis_harness.auth import rules
from cordis_harness.auth.patterns import review_patterns
from cordis_harness.catalog.catalog import Catalog
from cordis_harness.catalog.index import Index
from cordis_harness.catalog.targets import unknown_method
from cordis_harness.config.governance import ADMIN_WITH_DENY
from cordis_harness.config.harness import Config
from cordis_harness.core.events import CatalogChanged, Events
from cordis_harness.core.target import Target
from cordis_protocol.findings import Finding, Place
from cordis_runtime.yaml_file import YamlFile

log = logging.getLogger("cordis.auth")


def review_rights(draft: Draft, loader: PipelineLoader) -> Iterator[Finding]:
    loaded = loader.load(draft.config)[0]
    pipelines = loaded.pipelines
    if draft.config.settings.auth:
        named = (
            Target(name, unknown_method(name), not_served, kind="pipeline") for name in pipelines
        )
        features = (
            Target(name, method, not_served, kind="feature")
            for name, (_, pool) in draft.plugins.items()
            for contract in pool.contracts
            for method in contract.features.values()
        )
        yield from review_patterns(
            draft.config, Index(itertools.chain(draft.index.targets, named, features))
        )
    yield from _review_sign_in(draft.config)
    for key in ("require", "approval"):
        yield from _review_plugin_rules(draft, key)
        for pipeline in pipelines.values():
            yield from _rule_faults(pipeline.file, (key,), rules.pipeline_problem(pipeline, key))


def _review_plugin_rules(draft: Draft, key: str) -> Iterator[Finding]:
    config = draft.config
    for index, plugin in enumerate(config.settings.plugins):
        known = [t.method for t in draft.index.of_plugin(plugin.name) if t.kind == "method"]
        problems = dict(
            rules.plugin_problems(plugin, {method.name: [method] for method in known}, key)
        )
        for name in (None, *plugin.methods):
            place = ("plugins", index, *rules.place_of(name, key))
            yield from _rule_faults(config.file, place, problems.get(name))


def _rule_faults(file: YamlFile, place: Place, problem: str | None) -> Iterator[Finding]:
    if file.is_blank(place):  # YAML reads it as null, which would switch the rule off
        yield file.finding(place, rules.EMPTY)
    elif problem:
        if "${" in (written := file.written(place)):  # what a variable held may be a secret
            problem = re.sub(r"'([^']*)'", lambda q: q[0] if q[1] in written else "'…'", problem)
        yield file.finding(place, problem)


def _review_sign_in(config: Config) -> Iterator[Finding]:
    auth, finding = config.settings.auth, config.file.finding
    for index, key in enumerate(auth.keys if auth else ()):
        place: Place
        if config.file.is_blank(place := ("auth", "keys", index, "allow")):  # null allows all
            yield finding(place, 'this is empty; write [] for nothing, or ["*"] for everything')
        if key.admin and key.deny:
            yield finding(("auth", "keys", index, "admin"), ADMIN_WITH_DENY, is_fault=False)
        if key.expires_at is not None and key.expires_at <= time.time():
            yield finding(
                ("auth", "keys", index, "expires"), "this key has expired", is_fault=False
            )
    for index, issuer in enumerate(auth.oidc if auth else ()):
        for n, grant in enumerate(issuer.grants):
            if grant.admin and (grant.deny or issuer.deny):
                place = ("auth", "oidc", index, "grants", n, "admin")
                yield finding(place, ADMIN_WITH_DENY, is_fault=False)
        if not (issuer.audience or config.settings.server.public_url):
            yield finding(
                ("auth", "oidc", index), "give its tokens' `audience`, or `server.public_url`"
            )


class PatternWatch:
    """Logs each pattern that matches nothing, once. Most show only when contracts have come."""

    def __init__(self, config: Callable[[], Config], catalog: Catalog, events: Events) -> None:
        self._config, self._catalog = config, catalog
        self._logged: set[Finding] = set()
        events.subscribe(CatalogChanged, self._log_soon)

    def _log_soon(self, _: CatalogChanged) -> None:
        """A reload changes the plugins a moment before the pipelines."""
        asyncio.get_running_loop().call_soon(self._log)

    def _log(self) -> None:
        if not self._catalog.joining:
            findings = list(review_patterns(self._config(), self._catalog.index))
            for finding in (finding for finding in findings if finding not in self._logged):
                log.warning("%s", finding)
            self._logged = set(findings)
