"""`cordis serve`. It does without Typer, which would stay in the gateway's memory with pydantic."""

import argparse
import os
from pathlib import Path

from cordis_harness.app.serve import serve as run_gateway
from cordis_harness.config.harness import Config
from cordis_runtime import serving, tuning


def serve(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "cordis serve",
        description="Run the gateway. SIGHUP reloads its files; SIGTERM drains and stops it.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--config",
        "-c",
        type=Path,
        default=os.environ.get("CORDIS_CONFIG") or "harness.yaml",
        help="The gateway's configuration. Default: CORDIS_CONFIG, or else harness.yaml.",
    )
    path = parser.parse_args(arguments).config
    tuning.reuse_freed_memory()
    serving.run(run_gateway(Config(path), os.environ))
