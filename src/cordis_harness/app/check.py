"""Looks at a configuration as a gateway would, without serving it or writing anything."""

import asyncio
import contextlib
import dataclasses
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping

from cordis_harness.app.credentials import borrowed_broker
from cordis_harness.app.discovery import open_discovery
from cordis_harness.app.draft import Draft
from cordis_harness.app.pipelines import PipelineLoader
from cordis_harness.app.pools import new_pool
from cordis_harness.app.review import review
from cordis_harness.auth.keys import Keys
from cordis_harness.backends.mcp.sharing import sharing_advice
from cordis_harness.catalog.pool import Pool
from cordis_harness.catalog.replica import Status
from cordis_harness.config.harness import Config, PluginSource
from cordis_harness.config.policy import without
from cordis_harness.discovery.probes import NotUpYet
from cordis_harness.discovery.survey import Sighting, survey
from cordis_harness.lock.file import lock_path, read_lock
from cordis_protocol.contract import Contract
from cordis_protocol.findings import ConfigError, Finding, raise_faults
from cordis_protocol.imported import ImportedSchema
from cordis_protocol.schema_lint import likely_slips
from cordis_runtime.yaml_file import read_contract


@contextlib.asynccontextmanager
async def surveyed(
    config: Config, environ: Mapping[str, str], *, runs_all: bool = False
) -> AsyncIterator[Draft]:
    """A draft with each contract that can be had: from files, else from the plugin itself."""
    signing, required = Keys.throwaway().signing, config.settings.governance.require
    sources, faults = {}, []
    for name, source in config.plugins.items():
        try:
            sources[name] = source if runs_all else _without_running(source)
        except ConfigError as error:
            faults += error.findings
    raise_faults(faults)
    pools: dict[str, Pool] = {}
    async with borrowed_broker(config, environ) as broker, contextlib.AsyncExitStack() as closing:
        closing.push_async_callback(lambda: asyncio.gather(*(p.close() for p in pools.values())))
        for name, source in sources.items():
            pool = pools[name] = new_pool(
                source, config, environ, signing, lambda: required, broker, waits_long=True
            )
            if not pool.replicas and not pool.supplier:
                pool.stop_joining()
        await asyncio.gather(*(pool.joined.wait() for pool in pools.values()))
        while any(map(_is_being_described, pools.values())):
            await asyncio.sleep(0.02)
        yield Draft(config, {n: (config.plugins[n], pool) for n, pool in pools.items()}, {})


async def discovered(config: Config, environ: Mapping[str, str]) -> list[Sighting]:
    if not (settings := config.settings.discovery):
        return []
    try:
        return await survey(*open_discovery(config, settings, environ, lambda _: False))
    except (ConfigError, OSError) as error:
        return [Sighting("*", NotUpYet(f"{settings.type} discovery is not usable: {error}"))]


async def check(config: Config, environ: Mapping[str, str]) -> list[Finding]:
    async with surveyed(config, environ) as draft:
        findings = [
            finding
            for name, (_, pool) in draft.plugins.items()
            for finding in _plugin_findings(config, name, pool)
        ]
        for name, (_, pool) in draft.plugins.items():
            if pool.accounts and (problem := await pool.accounts.problem()):
                note = config.plugin_finding(name, "credentials", message=problem, is_fault=False)
                findings.append(note)
        findings += review(draft, PipelineLoader(), environ)
    try:
        read_lock(lock_path(config))
    except ConfigError as error:
        findings += error.findings
    return list(dict.fromkeys(findings))


def _is_being_described(pool: Pool) -> bool:
    """A large document or listing takes longer than a gateway would hold calls for it."""
    return not pool.source.config.is_native and any(
        replica.checked_at is None or (replica.contract is None and replica.backend.is_describing)
        for replica in pool.replicas.values()
    )


def _without_running(source: PluginSource) -> PluginSource:
    """A local plugin is started only if no file holds its contract."""
    plugin = source.config
    if not (plugin.is_native and plugin.path):
        return source
    file = (plugin.path.parent if plugin.path.is_file() else plugin.path) / "plugin.yaml"
    contract = source.contract or (read_contract(file) if file.exists() else None)
    if contract is None:
        return source
    if (plugin.protocol or contract.spec.protocol or "jsonrpc") == "jsonrpc":
        contract.require_fit_for_jsonrpc()
    return dataclasses.replace(source, config=without(plugin, "path", "command"), contract=contract)


def _plugin_findings(config: Config, name: str, pool: Pool) -> Iterator[Finding]:
    def finding(message: str, *, is_fault: bool = False) -> Finding:
        return config.plugin_finding(name, message=f"{name} {message}", is_fault=is_fault)

    replicas = list(pool.replicas.values())
    status, reason = pool.status()
    if status is Status.REJECTED:
        yield finding(f"is rejected: {reason}", is_fault=True)
    elif status is Status.UNHEALTHY and (replicas or pool.supplier):
        unchecked = "" if pool.contracts else ", so its contract was not checked"
        yield finding(f"is down{unchecked}: {reason}")
    elif rejected := [r.reason for r in replicas if r.status is Status.REJECTED]:
        yield finding(f"has a replica that is rejected: {rejected[0]}", is_fault=True)
    for note in replicas[0].backend.notes if replicas else ():
        yield finding(f"leaves something out: {note}")
    plugin = pool.source.config
    is_undecided = plugin.protocol == "mcp" and plugin.session is None
    if is_undecided and (advice := sharing_advice(plugin.command, plugin.env)):
        yield finding(advice)
    if pool.contracts:
        yield from map(finding, _schema_remarks(pool.contracts[0]))


def _schema_remarks(contract: Contract) -> Iterator[str]:
    """Many imported schemas may share one mistake, so that is told once.

    A document's are found only here, as a gateway compiles just those that are used. An MCP
    server's are among its backend's notes.
    """
    places: defaultdict[str, list[str]] = defaultdict(list)  # by note
    for method in contract.methods.values():
        for field, schema in (("input_schema", method.input), ("output_schema", method.output)):
            place = f"{field} of {method.name}"
            if isinstance(schema, ImportedSchema):
                for note in schema.notes if contract.spec.protocol == "openapi" else ():
                    places[note].append(place)
            else:
                yield from (
                    f"has a likely slip in {place}: {s}" for s in likely_slips(schema.source)
                )
    for note, (first, *others) in places.items():
        more = f" and {len(others)} more" if others else ""
        yield f"has a slip in {first}{more}, and is served without it: {note}"
