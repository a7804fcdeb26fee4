"""`cordis serve`."""

import os

from cordis_harness.app.serve import serve as run_gateway
from cordis_harness.cli.common import DEFAULT_CONFIG, ConfigOption
from cordis_harness.config.harness import Config
from cordis_runtime import serving, tuning


def serve(config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Run the gateway. SIGHUP reloads its files; SIGTERM drains and stops it."""
    tuning.reuse_freed_memory()
    serving.run(run_gateway(Config(config), os.environ))
