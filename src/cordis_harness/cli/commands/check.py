"""`cordis check`."""

import asyncio
import logging
import os

import typer

from cordis_harness.app.check import check as findings_of
from cordis_harness.cli.common import DEFAULT_CONFIG, ConfigOption, print_lines
from cordis_harness.config.harness import Config
from cordis_protocol.findings import ConfigError


def check(config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Check the config, contracts and pipelines. Exits 1 on any fault."""
    logging.disable(logging.WARNING)  # the findings say it once
    try:
        findings = asyncio.run(findings_of(Config(config), os.environ))
    except ConfigError as error:
        findings = error.findings
    for finding in findings:
        print_lines(f"{'error' if finding.is_fault else 'note'}: {finding}")
    if any(finding.is_fault for finding in findings):
        raise typer.Exit(1)
    print(f"{config} is valid")
