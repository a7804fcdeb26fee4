"""`cordis plugins list` and `cordis plugins reload`."""

from cordis_harness.cli.common import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    new_app,
    print_json,
    print_table,
)
from cordis_harness.cli.remote import Remote, UrlOption
from cordis_protocol.names import shorten

app = new_app("List or reload a running gateway's plugins.")


@app.command("list")
def list_plugins(
    as_json: JsonOption = False, url: UrlOption = None, config: ConfigOption = DEFAULT_CONFIG
) -> None:
    """Show each plugin's status and methods."""
    plugins = Remote(url, config).expect("GET", "/api/v1/capabilities")
    if as_json:
        print_json(plugins)
        return
    rows = [
        (
            plugin["name"],
            plugin["status"],
            _serving(plugin["replicas"]),
            shorten(", ".join(plugin["methods"]), 60),
            plugin["reason"] or "",
        )
        for plugin in plugins
    ]
    print_table(("PLUGIN", "STATUS", "REPLICAS", "METHODS", "REASON"), rows)


@app.command()
def reload(
    as_json: JsonOption = False, url: UrlOption = None, config: ConfigOption = DEFAULT_CONFIG
) -> None:
    """Have the gateway read its files again. A fault changes nothing, and exits 1."""
    answer = Remote(url, config).expect("POST", "/api/v1/reload")
    if as_json:
        print_json(answer)
    else:
        print(f"reloaded {len(answer['plugins'])} plugin(s)")


def _serving(replicas: list[dict[str, str]]) -> str:
    return f"{sum(r['status'] in ('READY', 'DEGRADED') for r in replicas)}/{len(replicas)}"
