"""`cordis keys`: API keys, the master key, and rotation of the signing keys."""

import getpass
import math
import os
import sys
from typing import Annotated, Any
from urllib.parse import quote, urlencode

import typer

from cordis_harness.auth.keys import KEY_PREFIX, Keys, new_api_key, new_master_key
from cordis_harness.auth.signing import Signing, store_generation
from cordis_harness.cli.common import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    new_app,
    print_json,
    print_lines,
    print_table,
)
from cordis_harness.cli.remote import Remote, UrlOption, print_error
from cordis_harness.config.governance import ApiKey
from cordis_harness.config.harness import ConfigFile
from cordis_protocol import json_codec
from cordis_protocol.findings import ConfigError

app = new_app("Add, list and revoke API keys, and rotate the signing keys.")


_PATH = "/api/v1/keys"
_Name = Annotated[str, typer.Argument(help="Who will call with it.")]


@app.command()
def add(
    name: _Name,
    allow: Annotated[
        list[str] | None, typer.Option(help="A pattern that it may call; repeat it. Default: all.")
    ] = None,
    deny: Annotated[
        list[str] | None, typer.Option(help="A pattern that it may never call; repeat it.")
    ] = None,
    expires: Annotated[
        str | None, typer.Option(help="As 2027-03-01 or 2027-03-01T18:00:00Z.")
    ] = None,
    rate_limit: Annotated[float | None, typer.Option(help="Calls a second.")] = None,
    burst: Annotated[int | None, typer.Option(help="Calls at once, with --rate-limit.")] = None,
    max_result_chars: Annotated[int | None, typer.Option(help="Cut what a model reads.")] = None,
    admin: Annotated[bool, typer.Option("--admin", help="It has admin rights.")] = False,
    approver: Annotated[bool, typer.Option("--approver", help="It may approve calls.")] = False,
    metrics: Annotated[bool, typer.Option("--metrics", help="It may read /metrics.")] = False,
    acts_for_users: Annotated[bool, typer.Option(help="Whether it may name any user.")] = True,
    additional: Annotated[
        bool, typer.Option("--additional", help="A further key for a name that has one.")
    ] = False,
    as_json: JsonOption = False,
    url: UrlOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Add a key to the running gateways, and print it. It is never shown again."""
    if not (rate_limit is None or math.isfinite(rate_limit)) or (burst and rate_limit is None):
        raise ConfigError("--rate-limit takes a number, and --burst needs it")
    settings = {
        "name": name,
        "allow": allow or None,
        "deny": deny or None,
        "expires": expires,
        "rate_limit": rate_limit if burst is None else {"per_second": rate_limit, "burst": burst},
        "max_result_chars": max_result_chars,
        "admin": admin,
        "approver": approver,
        "metrics": metrics,
        "acts_for_users": acts_for_users,
        "additional": additional,
    }
    given = {field: value for field, value in settings.items() if value is not None}
    status, added = Remote(url, config).json("POST", _PATH, given)
    if status != 201:
        print_error(added)
        raise typer.Exit(1)
    if as_json:
        print_json(added)
        return
    print(added["key"], flush=True)
    lines = [f"added {added['id']} for {name}. The key is not shown again."]
    lines += [f"warning: {warning}" for warning in added["warnings"]]
    print_lines("\n".join(lines), to_stderr=True)


@app.command("list")
def list_keys(
    as_json: JsonOption = False, url: UrlOption = None, config: ConfigOption = DEFAULT_CONFIG
) -> None:
    """Show the keys that were added, and their rights."""
    keys = Remote(url, config).expect("GET", _PATH)["keys"]
    if as_json:
        print_json(keys)
        return
    heads = ("NAME", "ID", "STATUS", "ALLOW", "DENY", "ALSO", "EXPIRES", "ADDED BY")
    print_table(heads, map(_row, keys))


@app.command()
def revoke(
    name: Annotated[str, typer.Argument(help="A name, for all its keys, or one key's id.")],
    as_json: JsonOption = False,
    url: UrlOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Stop a key that was added, on every gateway. A name's last takes its connections along."""
    if name.startswith(KEY_PREFIX) and len(name) == len(new_api_key()):
        raise ConfigError("that is a key itself; give its name or id, from `cordis keys list`")
    answer = Remote(url, config).expect("DELETE", f"{_PATH}/{quote(name, safe='')}")
    if as_json:
        print_json(answer)
    else:
        print_lines("\n".join(f"revoked {k['id']} of {k['name']}" for k in answer["revoked"]))


@app.command()
def disconnect(
    caller: Annotated[str, typer.Argument(help="A key's name, or a user's such as oidc:ann.")],
    user: Annotated[
        str | None, typer.Option(help="Only this `user_id` of an application. Default: all.")
    ] = None,
    plugin: Annotated[str | None, typer.Option(help="Only at this plugin. Default: all.")] = None,
    as_json: JsonOption = False,
    url: UrlOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Remove the accounts that a caller has connected, as for someone who has left."""
    whose = {"caller": caller, "user_id": user, "plugin": plugin}
    query = urlencode({key: value for key, value in whose.items() if value is not None})
    answer = Remote(url, config).expect("DELETE", f"/api/v1/connections?{query}")
    if as_json:
        print_json(answer)
    elif not answer["deleted"]:  # a misspelt name must not look like a success
        raise ConfigError("there is no such connection; name a user who signs in like oidc:ann")
    else:
        print_lines("\n".join(f"removed {n} at {at}" for at, n in answer["deleted"].items()))


@app.command()
def new(name: _Name) -> None:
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


def _row(key: dict[str, Any]) -> list[str]:
    allow, deny = key.get("allow", ()), key.get("deny", ())
    if allow is None:
        allow = () if key["metrics"] and not key["admin"] else ("*",)
    roles = [role for role in ("admin", "approver", "metrics") if key.get(role)]
    roles += ["no-acts-for-users"] if key.get("acts_for_users") is False else []
    lists = [" ".join(words) for words in (allow, deny, roles)]
    return [
        key["name"],
        key["id"],
        key["status"],
        *lists,
        key.get("expires") or "",
        key["added_by"],
    ]


def _holders_elsewhere(file: ConfigFile, signing: Signing) -> list[str]:
    """The plugins that hold a secret which would change, and that the gateway cannot restart."""
    if signing.algorithm != "HS256":
        return []
    names = [
        plugin.name
        for plugin in file.settings.plugins
        if (plugin.is_native if plugin.send_token is None else plugin.send_token)
        and not (plugin.is_native and plugin.is_local)
        and plugin.jwt_secret is None
    ]
    return [*names, "any discovered plugin"] if file.settings.discovery else names


def _digest(name: str, key: str) -> str:
    try:
        return ApiKey(name=name, key=key).digest
    except ValueError as error:
        raise ConfigError(str(error)) from None
