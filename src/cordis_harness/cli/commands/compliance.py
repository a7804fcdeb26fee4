"""`cordis compliance`."""

import asyncio
import logging
import os
from collections.abc import Iterator
from typing import Any

import msgspec
import typer

from cordis_harness.app.check import surveyed
from cordis_harness.audit.records import Record
from cordis_harness.catalog.pool import Pool
from cordis_harness.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, print_lines
from cordis_harness.cli.reports import Format, FormatOption, print_report
from cordis_harness.config.governance import GovernanceSettings, Requirements
from cordis_harness.config.harness import Config
from cordis_harness.policies.compliance import audit_fields, shortfalls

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

    Exits 1 unless every plugin is known to meet `governance.require`.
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
    if loaded.settings.discovery:
        note = "note: discovered plugins are not listed; the gateway holds them to the same rules"
        print_lines(note, to_stderr=True)
    if required != Requirements() and any(row["status"] != "meets" for row in rows):
        raise typer.Exit(1)


async def _survey(config: Config, required: Requirements) -> list[dict[str, Any]]:
    async with surveyed(config, os.environ) as draft:
        return [
            dict.fromkeys(_COLUMNS) | row | {"plugin": name, "basis": _BASIS}
            for name, (_, pool) in draft.plugins.items()
            for row in _rows(pool, required)
        ]


def _rows(pool: Pool, required: Requirements) -> Iterator[dict[str, Any]]:
    if not pool.contracts:
        reasons = [pool.rejection, pool.problem, *(r.reason for r in pool.replicas.values())]
        reason = next(filter(None, reasons), "it did not answer")
        yield {"status": "unknown", "problems": [f"its contract is not known: {reason}"]}
    for contract in pool.contracts:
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
