"""`cordis compliance`."""

import asyncio
import logging
import os
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import typer

from cordis_harness.app.check import discovered, surveyed
from cordis_harness.audit.records import Record
from cordis_harness.catalog.pool import Pool
from cordis_harness.catalog.replica import Status
from cordis_harness.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption
from cordis_harness.cli.reports import Format, FormatOption, print_report
from cordis_harness.config.governance import GovernanceSettings, Requirements
from cordis_harness.config.harness import Config
from cordis_harness.discovery.probes import NotUpYet
from cordis_harness.discovery.survey import Found, Sighting
from cordis_harness.policies.compliance import audit_fields, shortfalls
from cordis_protocol.contract import Contract
from cordis_protocol.findings import ConfigError

_BASIS = "declared by the plugin, not verified"
_TABLE = {
    "plugin": "PLUGIN",
    "method": "METHOD",
    "status": "STATUS",
    "data_retention": "RETENTION",
    "encryption": "ENCRYPTION",
    "compliance_certificates": "CERTIFICATES",
    "problems": "PROBLEMS",
}
_COLUMNS = (*_TABLE, "version", "audit_fields", "audit_fields_not_recorded", "basis")


def compliance(
    config: ConfigOption = DEFAULT_CONFIG,
    form: FormatOption = Format.TABLE,
    as_json: JsonOption = False,
) -> None:
    """Report what each plugin declares about its data.

    Exits 1 if a plugin is rejected, or is not known to meet `governance.require`.
    """
    logging.disable(logging.WARNING)  # the report says it once
    loaded = Config(config)
    required = loaded.settings.governance.require
    # Surveyed with nothing required, so that a plugin that falls short still shows its fields.
    loaded.settings = msgspec.structs.replace(loaded.settings, governance=GovernanceSettings())
    rows = asyncio.run(_survey(loaded, required))
    form = Format.JSON if as_json else form
    print_report(rows, form, _COLUMNS, _TABLE)
    if form is Format.TABLE:
        print("\nThese are the plugins' own declarations. Cordis has not verified them.")
    statuses = {row["status"] for row in rows}
    if "rejected" in statuses or (required != Requirements() and statuses - {"meets"}):
        raise typer.Exit(1)


async def _survey(config: Config, required: Requirements) -> list[dict[str, Any]]:
    async with surveyed(config, os.environ) as draft:
        sightings = [
            Sighting(name, found)
            for name, (_, pool) in draft.plugins.items()
            for found in _contracts(pool)
        ]
    sightings += await discovered(config, os.environ)
    rows = (
        dict.fromkeys(_COLUMNS) | row | {"plugin": name, "basis": _BASIS}
        for name, found in sightings
        for row in _rows(found, required)
    )
    return list({repr(row): row for row in rows}.values())  # replicas mostly agree


def _contracts(pool: Pool) -> Sequence[Found]:
    """Or else why there are none."""
    status, reason = pool.status()
    problem = ConfigError if status is Status.REJECTED else NotUpYet
    return pool.contracts or [problem(reason or "it did not answer")]


def _rows(contract: Found, required: Requirements) -> Iterator[dict[str, Any]]:
    if not isinstance(contract, Contract):
        status = "rejected" if isinstance(contract, ConfigError) else "unknown"
        yield {"status": status, "problems": [f"its contract is not known: {contract}"]}
        return
    for method in contract.methods.values():
        problems, asked = list(shortfalls(method, required)), audit_fields(method)
        spec = method.spec
        if required != Requirements():
            status = "falls short" if problems else "meets"
        else:
            declares = method.retention or spec.compliance_certificates or asked
            status = "declared" if declares else "undeclared"
        yield {
            "method": method.name,
            "status": status,
            "data_retention": method.retention and method.retention.duration,
            "encryption": method.retention and method.retention.encryption,
            "compliance_certificates": list(spec.compliance_certificates),
            "problems": problems,
            "version": spec.version,
            "audit_fields": asked,
            "audit_fields_not_recorded": [
                name for name in asked if name not in Record.__struct_fields__
            ],
        }
