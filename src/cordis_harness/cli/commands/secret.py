"""`cordis secret`."""

import os
from typing import Annotated

import typer

from cordis_harness.auth.keys import Keys
from cordis_harness.cli.common import DEFAULT_CONFIG, ConfigOption, print_lines
from cordis_harness.config.harness import ConfigFile
from cordis_harness.config.plugin import PLUGIN_NAME, PluginConfig
from cordis_protocol.findings import ConfigError
from cordis_protocol.names import did_you_mean


def secret(
    name: Annotated[str, typer.Argument(help="The plugin's name.")],
    config: ConfigOption = DEFAULT_CONFIG,
    upcoming: Annotated[
        bool, typer.Option("--next", help="The secret after the next rotation.")
    ] = False,
) -> None:
    """Print a plugin's secret, for its CORDIS_JWT_SECRET."""
    file = ConfigFile(config)
    plugins = {plugin.name: plugin for plugin in file.settings.plugins}
    if name not in plugins and not (file.settings.discovery and PLUGIN_NAME.fullmatch(name)):
        raise ConfigError(f"{config} has no plugin {name!r}{did_you_mean(name, plugins)}")
    plugin = plugins.get(name) or PluginConfig(name=name)
    signing = Keys.load(file, os.environ).signing
    if not signing.uses_secret(plugin):
        note = f"note: with EdDSA, {name} needs CORDIS_JWKS_URL and CORDIS_PLUGIN_NAME instead"
        print_lines(note, to_stderr=True)
    print((signing.next() if upcoming else signing).secret(plugin))
