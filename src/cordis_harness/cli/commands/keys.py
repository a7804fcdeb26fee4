"""`cordis keys`: API keys, the master key, and rotation of the signing keys."""

import getpass
import os
import sys
from typing import Annotated

import typer

from cordis_harness.auth.keys import Keys, new_api_key, new_master_key
from cordis_harness.auth.signing import Signing, store_generation
from cordis_harness.cli.common import DEFAULT_CONFIG, ConfigOption, new_app, print_lines
from cordis_harness.cli.remote import Remote, UrlOption
from cordis_harness.config.governance import ApiKey
from cordis_harness.config.harness import ConfigFile
from cordis_protocol import json_codec
from cordis_protocol.findings import ConfigError

app = new_app("Make API keys, and rotate the signing keys.")


@app.command()
def new(name: Annotated[str, typer.Argument(help="Who will call with it.")]) -> None:
    """Print a new API key, and on standard error the config entry that holds its hash."""
    key = new_api_key()
    digest = _digest(name, key)
    print(key, flush=True)
    entry = f'- {{name: {json_codec.encode(name).decode()}, key_hash: "{digest}"}}'
    print_lines(f"The key is not kept anywhere. Under auth.keys, add:\n  {entry}", to_stderr=True)


@app.command("hash")
def hash_given() -> None:
    """Print the `key_hash` of the key on standard input."""
    typed = getpass.getpass("Key: ").encode() if sys.stdin.isatty() else sys.stdin.buffer.read()
    print(_digest("any", typed.decode("utf-8-sig", "replace")))


@app.command()
def master() -> None:
    """Print a new master key, for the CORDIS_MASTER_KEY of several gateways."""
    print(new_master_key())


@app.command()
def rotate(
    ready: Annotated[
        bool, typer.Option("--ready", help="Plugins that run elsewhere have their next secrets.")
    ] = False,
    url: UrlOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Move to the next generation of token-signing keys, and reload the gateway."""
    file = ConfigFile(config)
    signing = Keys.load(file, os.environ).signing
    upcoming = signing.generation + 1
    if file.settings.governance.tokens.generation:
        message = f"it is set here, so change it to {upcoming} and reload each gateway"
        raise ConfigError(file.file.finding(("governance", "tokens", "generation"), message))
    if signing.algorithm == "HS256" and os.environ.get("CORDIS_JWT_SECRET"):
        raise ConfigError("CORDIS_JWT_SECRET is set, and it is yours to change")
    if (elsewhere := _holders_elsewhere(file, signing)) and not ready:
        raise ConfigError(
            f"these would refuse the new tokens: {', '.join(elsewhere)}. Give each the output of "
            "`cordis secret NAME --next` as CORDIS_JWT_SECRET_NEXT, then run this with --ready"
        )
    store_generation(file, upcoming)
    try:
        Remote(url, config).expect("POST", "/api/v1/reload")
    except typer.Exit:
        store_generation(file, signing.generation)
        raise ConfigError("the gateway did not reload, so nothing was rotated") from None
    except ConfigError as error:
        stored = f"generation {upcoming} is stored, and is used from the next start or reload"
        raise ConfigError(*error.findings, stored) from None
    print(f"tokens are now signed with generation {upcoming}")


def _holders_elsewhere(file: ConfigFile, signing: Signing) -> list[str]:
    """The plugins that hold a secret which would change, and that the gateway cannot restart."""
    if signing.algorithm != "HS256":
        return []
    names = [
        plugin.name
        for plugin in file.settings.plugins
        if (plugin.is_native if plugin.send_token is None else plugin.send_token)
        and not (plugin.is_native and (plugin.path or plugin.command))
        and plugin.jwt_secret is None
    ]
    return [*names, "any discovered plugin"] if file.settings.discovery else names


def _digest(name: str, key: str) -> str:
    try:
        return ApiKey(name=name, key=key).digest
    except ValueError as error:
        raise ConfigError(str(error)) from None
